//! The shares of each divided Work, in the order in which replicas are given and taken. With it, a
//! cluster that comes or goes costs the same however many clusters the Work has.

use imbl::{OrdMap, OrdSet};
use towline_common::model::{crypto::sha256, names::Name};

use crate::fleet::records::{Assignment, AssignmentKey, Key};

pub(crate) type Rank = [u8; 32];

/// Stays the same for a pair of names in every release, and differs between Works so that they do
/// not pile up.
pub(crate) fn tie_break_rank(work: &Key, cluster: &Key) -> Rank {
    let names = [&*work.workspace, &work.name, &cluster.name];
    sha256(names.join("/").as_bytes())
}

/// Clusters that differ only in their rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    /// None in a record of format 1.
    pub(crate) weight: Option<u32>,
    pub(crate) share: u32,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Party {
    pub(crate) rank: Rank,
    pub(crate) cluster: Name,
}

impl Party {
    pub(crate) fn of(at: &AssignmentKey) -> Self {
        Self {
            rank: tie_break_rank(&at.work_key(), &at.cluster),
            cluster: at.cluster.name.clone(),
        }
    }
}

/// Of one number of replicas. No class is empty.
#[derive(Clone, Default)]
pub(crate) struct Division(OrdMap<Class, OrdSet<Party>>);

impl Division {
    pub(crate) fn classes(&self) -> impl Iterator<Item = (&Class, &OrdSet<Party>)> {
        self.0.iter()
    }

    pub(crate) fn insert(&mut self, class: Class, party: Party) {
        self.0.entry(class).or_default().insert(party);
    }

    pub(crate) fn remove(&mut self, class: Class, party: &Party) {
        if let Some(parties) = self.0.get_mut(&class) {
            parties.remove(party);
            if parties.is_empty() {
                self.0.remove(&class);
            }
        }
    }
}

/// By Work and number of replicas.
#[derive(Clone, Default)]
pub(crate) struct Divisions(OrdMap<(Key, u32), Division>);

/// By number of replicas. A copy that is leaving is in no class.
fn classes_of(assignment: Option<&Assignment>) -> impl Iterator<Item = (u32, Class)> {
    let staying = assignment.filter(|it| !it.is_leaving());
    let weight = staying.and_then(|it| it.weight);
    let shares = staying.and_then(|it| it.shares.as_deref());
    let class = move |(&total, &share)| (total, Class { weight, share });
    shares.into_iter().flatten().map(class)
}

impl Divisions {
    pub(crate) fn of(&self, work: &Key, total: u32) -> Option<&Division> {
        self.0.get(&(work.clone(), total))
    }

    /// An assignment has changed from `old` to `new`.
    pub(super) fn shift(
        &mut self,
        at: &AssignmentKey,
        old: Option<&Assignment>,
        new: Option<&Assignment>,
    ) {
        if classes_of(old).eq(classes_of(new)) {
            return;
        }
        let party = Party::of(at);
        for (total, class) in classes_of(old) {
            let key = (at.work_key(), total);
            let division = self.0.entry(key.clone()).or_default();
            division.remove(class, &party);
            if division.0.is_empty() {
                self.0.remove(&key);
            }
        }
        for (total, class) in classes_of(new) {
            let division = self.0.entry((at.work_key(), total)).or_default();
            division.insert(class, party.clone());
        }
    }
}
