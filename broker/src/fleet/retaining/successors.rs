//! Works out what a retained copy waits for.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{names::Name, text::some_of};

use crate::fleet::{
    Fleet,
    records::{AssignmentKey, ContentSummary, Desired, Fingerprint, Fingerprints, Key, Revision},
};

pub(super) enum Successor<'a> {
    /// A Work that wants some of its objects, and has yet to be given to the cluster.
    Heir(&'a Name),
    /// The same Work, on the clusters that it has moved to.
    Copies,
    /// A Work that depends on it, and is itself retained there.
    Dependent(&'a Name),
}

/// The other Works of one cluster, as they bear on its retained copies.
pub(super) struct ClusterContents<'a> {
    fleet: &'a Fleet,
    /// The objects of the revisions that the cluster has been given.
    given: Fingerprints,
    /// Those that it has yet to be given, unscoped, with the Works that want them.
    awaited: BTreeMap<Fingerprint, Vec<&'a Name>>,
    /// By Work: the retained copies that depend on it.
    dependents: BTreeMap<&'a str, Vec<&'a Name>>,
}

impl<'a> ClusterContents<'a> {
    pub(super) fn of(fleet: &'a Fleet, cluster: &Key) -> Self {
        let mut found = Self {
            fleet,
            given: Fingerprints::new(),
            awaited: BTreeMap::new(),
            dependents: BTreeMap::new(),
        };
        let first = AssignmentKey {
            cluster: cluster.clone(),
            work: Name::default(),
        };
        for (key, assignment) in fleet
            .assignments
            .range(first..)
            .take_while(|(key, _)| key.cluster == *cluster)
        {
            let Some(work) = fleet.works.get(&key.work_key()) else {
                continue;
            };
            if assignment.retained {
                for dependency in outline(fleet, key)
                    .iter()
                    .flat_map(|outline| &outline.removal_spec.0.depends_on)
                {
                    found
                        .dependents
                        .entry(dependency)
                        .or_default()
                        .push(&key.work);
                }
            }
            if assignment.is_leaving() {
                continue;
            }
            let given = match assignment.order {
                Desired::Run { revision, .. } => objects(fleet, cluster, work.revision(revision)),
                Desired::Remove { .. } | Desired::Wait { .. } => Fingerprints::new(),
            };
            if !assignment.is_current() {
                for object in objects(fleet, cluster, Some(&work.latest)).difference(&given) {
                    found
                        .awaited
                        .entry(object.unscoped())
                        .or_default()
                        .push(&key.work);
                }
            }
            found.given.extend(given);
        }
        found
    }

    /// None once the retained copy may go.
    pub(super) fn successor(&self, key: &AssignmentKey) -> Option<Successor<'a>> {
        if let Some(heir) = self.heir(key) {
            return Some(Successor::Heir(heir));
        }
        let awaited = if self.fleet.arrivals_of(&key.work_key()).next().is_some() {
            Successor::Copies
        } else {
            Successor::Dependent(self.dependent(key)?)
        };
        (!self.is_in_the_way(key)).then_some(awaited)
    }

    fn heir(&self, key: &AssignmentKey) -> Option<&'a Name> {
        let deletable = &outline(self.fleet, key)?.inventory.deletable;
        let at_risk = deletable
            .on(self.fleet, &key.cluster)
            .unwrap_or_else(|| deletable.as_written());
        // The tombstone itself releases what one apply has moved.
        let history = &self.fleet.works.get(&key.work_key())?.history;
        let moves = self
            .fleet
            .moving(key, self.fleet.assignments.get(key)?, history);
        let told: BTreeSet<_> = moves.map(|it| &it.heir).collect();
        let mut heirs = at_risk
            .iter()
            .filter_map(|object| self.awaited.get(&object.unscoped()))
            .flatten()
            .copied();
        heirs.find(|heir| !told.contains(heir))
    }

    fn dependent(&self, key: &AssignmentKey) -> Option<&'a Name> {
        // Two that depend on each other, in different revisions, must not wait for ever.
        let is_mutual = |other: &Name| {
            self.dependents
                .get(&**other)
                .is_some_and(|theirs| theirs.contains(&&key.work))
        };
        self.dependents
            .get(&*key.work)?
            .iter()
            .copied()
            .find(|other| !is_mutual(other))
    }

    /// Whether a Work that the cluster has been given wants some of the same objects, and would conflict.
    fn is_in_the_way(&self, key: &AssignmentKey) -> bool {
        let held = outline(self.fleet, key)
            .and_then(|outline| outline.inventory.on(self.fleet, &key.cluster));
        held.is_some_and(|held| !held.is_disjoint(&self.given))
    }
}

/// Of the revision that an assignment is at.
fn outline<'a>(fleet: &'a Fleet, key: &AssignmentKey) -> Option<&'a ContentSummary> {
    let revision = fleet.assignments.get(key)?.revision()?;
    fleet
        .works
        .get(&key.work_key())?
        .revision(revision)?
        .summary
        .as_deref()
}

fn objects(fleet: &Fleet, cluster: &Key, revision: Option<&Revision>) -> Fingerprints {
    let Some(outline) = revision.and_then(|revision| revision.summary.as_ref()) else {
        return Fingerprints::new();
    };
    outline
        .inventory
        .on(fleet, cluster)
        .unwrap_or_else(|| outline.inventory.as_written())
}

impl Fleet {
    pub(in crate::fleet) fn describe_retention(&self, key: &AssignmentKey) -> String {
        let until = match ClusterContents::of(self, &key.cluster).successor(key) {
            Some(Successor::Heir(heir)) => {
                format!("Work {heir:?}, which wants some of its objects, gets there")
            }
            Some(Successor::Dependent(dependent)) => {
                format!("Work {dependent:?}, which depends on it, goes")
            }
            Some(Successor::Copies) | None => {
                format!(
                    "it is Healthy on {}",
                    some_of(self.arrivals_of(&key.work_key()))
                )
            }
        };
        format!(
            "the placement no longer chooses this cluster; the Work keeps running there until {until}"
        )
    }
}
