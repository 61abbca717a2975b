//! The room that plans have taken lately. An estimate that was made before them is lowered by it or,
//! where that cannot be done exactly and it matters, is made again.

use std::collections::{BTreeMap, HashMap, VecDeque};

use towline_common::model::{bundle::Digest, names::Name};
use towline_proto::v1::Room;

use super::{
    knowledge::{Estimate, Knowledge, capacity},
    questions::given,
    shortfall::requests_of,
    situation::Situation,
    sketch::Plan,
};
use crate::{
    fleet::records::Key,
    render::{Demand, Workload},
};

#[derive(Default)]
pub(crate) struct Ledger {
    /// By the owner's record of the cluster.
    takes: HashMap<Key, VecDeque<Take>>,
    /// By entry: the sequence of its commit, once that is known, and its clusters.
    entries: BTreeMap<u64, (Option<u64>, Vec<Key>)>,
    last_entry: u64,
}

/// Pods of one workload that one plan has given to one cluster.
struct Take {
    entry: u64,
    shape: Digest,
    namespace: String,
    pods: u32,
    /// With the room that was left for more of them.
    room: Room,
}

/// The most pods of one sort that lose their room to one pod of another, on whatever node that lands.
fn displaced(by: &Room, of: &Room) -> u64 {
    if by.repels || of.repels {
        return u64::MAX;
    }
    let taken = requests_of(by);
    let needed = requests_of(of);
    let times = needed
        .iter()
        .filter_map(|(name, needed)| Some((taken.get(name)? + needed - 1) / needed));
    times.max().unwrap_or(1).max(1) as u64
}

impl Take {
    fn is_alike(&self, workload: &Workload, room: &Room) -> bool {
        let shares_its_bound =
            self.namespace == workload.id.namespace || !room.bound.contains("quota");
        self.shape == workload.shape
            && self.room.requests == room.requests
            && !room.repels
            && shares_its_bound
    }

    /// Returns false if the estimate can no longer be used.
    fn lower(&self, estimate: &mut Estimate, demand: &Demand) -> bool {
        let is_alone = estimate.rooms.len() == 1;
        let mut threat = 0u64;
        for (key, room) in &mut estimate.rooms {
            let is_alike = demand
                .workload(key)
                .is_some_and(|it| self.is_alike(it, room));
            let lost = displaced(&self.room, room).saturating_mul(self.pods.into());
            let left = u64::from(capacity(room)).saturating_sub(lost) as u32;
            if left < room.fits && !(is_alike && is_alone) {
                return false;
            }
            room.fits = room.fits.min(left);
            room.spare = left - room.fits;
            if !is_alike {
                threat = threat
                    .saturating_add(displaced(room, &self.room).saturating_mul(room.fits.into()));
            }
        }
        // The pods that were given first must still fit if the scheduler sees them last.
        threat <= self.room.spare.into()
    }
}

impl Ledger {
    /// Brings the estimates up to date, and drops those that must be made again. Returns whether there were any.
    pub(crate) fn discount(&self, situation: &Situation<'_>, knowledge: &mut Knowledge) -> bool {
        let Knowledge {
            demands, estimates, ..
        } = knowledge;
        let known = estimates.len();
        estimates.retain(|name, estimate| {
            let demand = demands.get(&(name.clone(), situation.revision));
            let (Ok(estimate), Some(Ok(demand))) = (estimate, demand) else {
                return true;
            };
            let takes = self.takes.get(&situation.key.beside(name).host());
            let sequence = estimate.sequence;
            let entry = std::mem::replace(&mut estimate.entry, self.last_entry);
            let is_unseen = |take: &&Take| {
                take.entry > entry
                    && self.entries[&take.entry]
                        .0
                        .is_none_or(|stored| stored > sequence)
            };
            takes
                .into_iter()
                .flatten()
                .filter(is_unseen)
                .all(|take| take.lower(estimate, demand))
        });
        estimates.len() < known
    }

    /// Notes what a plan takes, before it is stored. Returns its entry.
    pub(crate) fn enter(
        &mut self,
        situation: &Situation<'_>,
        knowledge: &Knowledge,
        plan: &Plan,
    ) -> u64 {
        self.last_entry += 1;
        let entry = self.last_entry;
        let mut hosts = Vec::new();
        for (name, member) in &plan.changes {
            let host = situation.key.beside(name).host();
            let takes = member
                .gains
                .iter()
                .filter_map(|(key, pods)| take(situation, knowledge, name, key, *pods, entry));
            let takes: Vec<_> = takes.collect();
            if !takes.is_empty() {
                self.takes.entry(host.clone()).or_default().extend(takes);
                hosts.push(host);
            }
        }
        self.entries.insert(entry, (None, hosts));
        entry
    }

    /// `sequence` is None if the plan was not stored.
    pub(crate) fn settle(&mut self, entry: u64, sequence: Option<u64>) {
        match (self.entries.get_mut(&entry), sequence) {
            (Some((stored, hosts)), Some(_)) if !hosts.is_empty() => *stored = sequence,
            _ => self.remove(entry),
        }
    }

    /// For a time from which on no estimate in use is older than `sequence`.
    pub(crate) fn forget_through(&mut self, sequence: u64) {
        let old = self
            .entries
            .iter()
            .filter(|(_, (stored, _))| stored.is_some_and(|it| it <= sequence));
        for entry in old.map(|(entry, _)| *entry).collect::<Vec<_>>() {
            self.remove(entry);
        }
    }

    fn remove(&mut self, entry: u64) {
        for host in self
            .entries
            .remove(&entry)
            .into_iter()
            .flat_map(|(_, hosts)| hosts)
        {
            let takes = self.takes.entry(host.clone()).or_default();
            takes.retain(|take| take.entry != entry);
            if takes.is_empty() {
                self.takes.remove(&host);
            }
        }
    }
}

fn take(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    cluster: &Name,
    key: &str,
    pods: u32,
    entry: u64,
) -> Option<Take> {
    let workload = knowledge
        .demand(cluster, situation.revision)?
        .workload(key)?;
    let room = knowledge.room(cluster, key)?;
    let had = given(situation, cluster, workload);
    let spare = capacity(room).saturating_sub(had).saturating_sub(pods);
    (pods > 0).then(|| Take {
        entry,
        shape: workload.shape,
        namespace: workload.id.namespace.clone(),
        pods,
        room: Room {
            spare,
            ..room.clone()
        },
    })
}
