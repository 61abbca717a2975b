//! Notices agents that hold something from a past which the store has lost, and keeps the broker from undoing it.
//!
//! Sequences follow the clock, and each start records the stretch since the last commit, in which the store issued
//! none. A directive from inside such a gap was issued by a store that has since been rewound, however that came about.

// SHIM
pub(crate) use self::HeldWork as Held;

use std::{collections::HashMap, sync::Arc};

use towline_common::model::{bundle::Digest, names::Name, states::AssignmentState, text::some_of};

use super::{
    Fleet, Tx,
    events::Event,
    records::{
        Assignment, AssignmentKey, Cluster, Desired, DivergedWork, Divergence, Key, RestoreHistory,
    },
};

/// An agent that has slept through more starts than this is compared by its own rule alone: the newer sequence wins.
const KEPT_GAPS: usize = 1000;
const MAX_STRAYS: usize = 10_000;

/// What an agent said it holds of one Work.
#[derive(Clone)]
pub(crate) struct HeldWork {
    pub(crate) sequence: u64,
    pub(crate) revision: u32,
    /// None for a tombstone.
    pub(crate) digest: Option<Digest>,
}

/// For a start, and for a broker that finds that the store's log does not go on from what it knew.
pub(crate) fn record_gap(tx: &mut Tx) {
    record_earlier_gap(tx, (tx.before().sequence, tx.sequence));
}

/// `gap` is the sequences of two commits that follow each other.
pub(crate) fn record_earlier_gap(tx: &mut Tx, gap: (u64, u64)) {
    let mut lineage = RestoreHistory::clone(&tx.lineage);
    if let Err(at) = lineage
        .gaps
        .binary_search_by_key(&gap.0, |(start, _)| *start)
    {
        lineage.gaps.insert(at, gap);
    }
    lineage
        .gaps
        .drain(..lineage.gaps.len().saturating_sub(KEPT_GAPS));
    tx.put_lineage(lineage);
}

pub(crate) fn after_restore(tx: &mut Tx) {
    super::brokers::start_alone(tx, Default::default());
    tx.record(Event::new(
        "StoreRestored",
        "restored from a backup; join tokens are void",
    ));
}

impl Fleet {
    fn is_overruled(&self, key: &AssignmentKey, sequence: u64) -> bool {
        let alone = self
            .lineage
            .overruled_works
            .get(&key.cluster.workspace)
            .and_then(|works| works.get(&key.work));
        self.lineage
            .overruled
            .max(alone.copied().unwrap_or_default())
            > sequence
    }

    fn is_lost(&self, sequence: u64) -> bool {
        let gaps = &self.lineage.gaps;
        let around = gaps.get(gaps.partition_point(|(_, end)| *end <= sequence));
        sequence > self.sequence || around.is_some_and(|(start, _)| *start < sequence)
    }
}

impl Tx {
    /// Compares a hello with the store. `host` is the owner's record of the cluster that sent it.
    pub(super) fn compare_held(&mut self, host: &Key, held: &HashMap<Key, HeldWork>) {
        for record in self.records_of(host) {
            self.find_revivals(&record, held);
            self.find_resendings(&record, held);
            let known: Vec<_> = self.clusters[&record]
                .diverged_works
                .keys()
                .cloned()
                .collect();
            let lost = held.iter().filter(|(work, held)| {
                work.workspace == record.workspace && self.is_lost(held.sequence)
            });
            let lost: HashMap<&Name, _> = lost
                .take(MAX_STRAYS)
                .map(|(work, held)| (&work.name, held))
                .collect();
            if lost.is_empty() && known.is_empty() {
                continue;
            }
            self.edit_strays(&record, |cluster| cluster.diverged_works.clear());
            let key = |work: &Name| AssignmentKey {
                cluster: record.clone(),
                work: work.clone(),
            };
            for work in known.iter().filter(|work| !lost.contains_key(work)) {
                self.set_divergence(&key(work), None);
            }
            let diverged_works = lost
                .iter()
                .filter_map(|(work, held)| Some(((*work).clone(), self.judge(&key(work), held)?)));
            let diverged_works: std::collections::BTreeMap<_, _> = diverged_works.collect();
            let newly_lost = some_of(
                diverged_works
                    .keys()
                    .filter(|work| known.binary_search(work).is_err()),
            );
            if !newly_lost.is_empty() {
                let message = format!(
                    "it holds what the store has lost, of {newly_lost}; see `towline recover`"
                );
                self.note(Event::new("ClusterDiverged", message).on_cluster(&record));
            }
            self.edit_strays(&record, |cluster| cluster.diverged_works = diverged_works);
        }
    }

    /// Here it is the cluster that has gone back in time: the store issued what it holds, and saw it removed.
    fn find_revivals(&mut self, record: &Key, held: &HashMap<Key, HeldWork>) {
        let running = held
            .iter()
            .filter(|(work, held)| work.workspace == record.workspace && held.digest.is_some());
        let revived = running.filter(|(work, held)| {
            !self.is_lost(held.sequence)
                && !self
                    .assignments
                    .contains_key(&AssignmentKey::new(work, &record.name))
        });
        for (work, held) in revived.take(MAX_STRAYS).collect::<Vec<_>>() {
            self.note_revival(&AssignmentKey::new(work, &record.name), held.sequence);
        }
    }

    /// An agent that no longer holds a Work may have released it in a past that the store has lost.
    fn find_resendings(&mut self, record: &Key, held: &HashMap<Key, HeldWork>) {
        let is_forgotten = |(key, assignment): &(&AssignmentKey, &Arc<Assignment>)| {
            let is_held = held
                .get(&key.work_key())
                .is_some_and(|held| held.digest.is_some());
            assignment.progress.is_some()
                && assignment.digest().is_some()
                && assignment.report.is_some()
                && !is_held
        };
        let fleet = Fleet::clone(self);
        for (key, assignment) in fleet.assignments_on(record).filter(is_forgotten) {
            self.put_assignment(
                key,
                Some(Assignment {
                    resending: true,
                    ..(**assignment).clone()
                }),
            );
        }
    }

    /// An agent that reports `Diverged` has found something newer than its directive. A later sequence would overrule
    /// that, so the broker issues none of its own accord.
    pub(super) fn note_refusal(&mut self, key: &AssignmentKey, state: AssignmentState) {
        let is_stray = || {
            self.clusters
                .get(&key.cluster)
                .is_some_and(|it| it.diverged_works.contains_key(&key.work))
        };
        match (state, self.assignments[key].divergence) {
            (AssignmentState::Diverged, None) => self.set_divergence(key, Some(Divergence::Open)),
            (AssignmentState::Healthy, Some(Divergence::Open)) if !is_stray() => {
                self.set_divergence(key, None)
            }
            _ => {}
        }
    }

    /// Returns what is left for somebody to decide.
    fn judge(&mut self, key: &AssignmentKey, held: &HeldWork) -> Option<DivergedWork> {
        let stray = held.digest.map(|digest| DivergedWork {
            sequence: held.sequence,
            revision: held.revision,
            digest,
        });
        self.take_in(key, held.digest);
        let is_decided = self
            .works
            .get(&key.work_key())
            .is_some_and(|work| work.decided > held.sequence);
        match self
            .assignments
            .get(key)
            .map(|assignment| assignment.digest())
        {
            // The lost tombstone may have released newer objects, which a later sequence would overwrite.
            Some(Some(_))
                if stray.is_none() && !is_decided && !self.is_overruled(key, held.sequence) => {}
            Some(wanted) if stray.is_none() || wanted == held.digest => {
                self.set_divergence(key, None)
            }
            _ if stray.is_some() && self.is_overruled(key, held.sequence) => self.overrule(key),
            Some(_) if is_decided => self.set_divergence(key, Some(Divergence::Decided)),
            _ => {
                self.set_divergence(key, Some(Divergence::Open));
                return stray;
            }
        }
        None
    }

    /// Unless it is `Open`, the agent gets a directive that outranks what it holds.
    pub(super) fn set_divergence(&mut self, key: &AssignmentKey, divergence: Option<Divergence>) {
        if let Some(old) = self.assignments.get(key).cloned() {
            let order = if let Desired::Wait { .. } = old.order {
                Desired::Wait { was_told: true }
            } else {
                old.order
            };
            self.issue(
                key,
                Assignment {
                    divergence,
                    order,
                    ..(*old).clone()
                },
                divergence.is_none(),
            );
        }
    }

    /// Somebody has said what a Work is to be, which ends the divergence of the clusters that it is placed on.
    pub(super) fn end_divergence(&mut self, work: &Key) {
        if self.tally(work).of(AssignmentState::Diverged) == 0 {
            return;
        }
        let fleet = Fleet::clone(self);
        for (key, _) in fleet
            .assignments_of(work, Name::default())
            .filter(|(_, it)| it.divergence.is_some())
        {
            self.forget_stray(key);
            self.set_divergence(key, Some(Divergence::Decided));
        }
    }

    pub(super) fn forget_stray(&mut self, key: &AssignmentKey) {
        self.edit_strays(&key.cluster, |cluster| {
            cluster.diverged_works.retain(|work, _| *work != key.work)
        });
    }

    fn edit_strays(&mut self, key: &Key, edit: impl FnOnce(&mut Cluster)) {
        let mut cluster = (*self.clusters[key]).clone();
        edit(&mut cluster);
        self.put_cluster(key, Some(cluster));
    }
}
