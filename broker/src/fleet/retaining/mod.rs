//! Keeps a Work running on a cluster that it has left, until whatever takes its place is there.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use towline_common::{names::Name, text::some_of};

use super::{
    Fleet, RecordKey, Tx,
    assigning::Reissue,
    records::{Assignment, AssignmentKey, Fingerprint, Fingerprints, Key, Outline, Work},
};

/// What a retained copy waits for.
pub(super) enum Successor {
    /// A Work that wants some of its objects, and has yet to be given to the cluster.
    Heir(Name),
    /// The same Work, on the clusters that it has moved to.
    Copies,
    /// A Work that depends on it, and is itself retained there.
    Dependent(Name),
}

impl Assignment {
    fn outline<'a>(&self, work: &'a Work) -> Option<&'a Outline> {
        work.revision(self.revision()?)?.outline.as_deref()
    }
}

impl Fleet {
    fn arrivals_of<'a>(&'a self, work: &'a Key) -> impl Iterator<Item = &'a Name> {
        let entries = self.arrivals.range((work.clone(), Name::default())..);
        entries.take_while(move |(key, _)| key == work).map(|(_, cluster)| cluster)
    }

    fn retained_on<'a>(&'a self, cluster: &'a Key) -> impl Iterator<Item = &'a AssignmentKey> {
        let first = AssignmentKey { cluster: cluster.clone(), work: Name::default() };
        self.retained.range(first..).take_while(move |key| key.cluster == *cluster)
    }

    fn outline_of(&self, key: &AssignmentKey) -> Option<&Outline> {
        self.assignments.get(key)?.outline(self.works.get(&key.work_key())?)
    }

    /// The Works on a cluster that it has, or has not, been given the latest revision of, each with that one's objects.
    fn neighbours(&self, cluster: &Key, is_given: bool) -> impl Iterator<Item = (&Name, Fingerprints)> {
        let others =
            self.assignments_on(cluster).filter(move |(_, it)| !it.is_leaving() && it.is_current() == is_given);
        others.filter_map(|(other, _)| {
            let inventory = &self.works.get(&other.work_key())?.latest.outline.as_ref()?.inventory;
            Some((&other.work, inventory.on(self, &other.cluster).unwrap_or_else(|| inventory.as_written())))
        })
    }

    fn awaited_heir(&self, key: &AssignmentKey) -> Option<Name> {
        let deletable = &self.outline_of(key)?.inventory.deletable;
        let at_risk = deletable.on(self, &key.cluster).unwrap_or_else(|| deletable.as_written());
        let at_risk: Fingerprints = at_risk.into_iter().map(Fingerprint::unscoped).collect();
        // The tombstone itself releases what one apply has moved.
        let history = &self.works.get(&key.work_key())?.history;
        let told: BTreeSet<_> = self.moving(key, &self.assignments[key], history).map(|it| &it.heir).collect();
        let mut waiting = self.neighbours(&key.cluster, false).filter(|(name, _)| !told.contains(name));
        let heir = waiting.find(|(_, wanted)| wanted.iter().any(|object| at_risk.contains(&object.unscoped())));
        heir.map(|(name, _)| name.clone())
    }

    /// Whether a Work that the cluster has been given wants some of the same objects, and would conflict.
    fn is_in_the_way(&self, key: &AssignmentKey) -> bool {
        let held = self.outline_of(key).and_then(|outline| outline.inventory.on(self, &key.cluster));
        held.is_some_and(|held| self.neighbours(&key.cluster, true).any(|(_, wanted)| !wanted.is_disjoint(&held)))
    }

    /// None once the retained copy may go.
    pub(super) fn successor(&self, key: &AssignmentKey) -> Option<Successor> {
        if let Some(heir) = self.awaited_heir(key) {
            return Some(Successor::Heir(heir));
        }
        let depends = |other: &&AssignmentKey| {
            self.outline_of(other).is_some_and(|it| it.terms.0.depends_on.iter().any(|name| *name == *key.work))
        };
        let awaited = if self.arrivals_of(&key.work_key()).next().is_some() {
            Successor::Copies
        } else {
            // Two that depend on each other, in different revisions, must not wait for ever.
            let is_mutual = |other: &&AssignmentKey| {
                self.outline_of(key).is_some_and(|it| it.terms.0.depends_on.iter().any(|name| *name == *other.work))
            };
            let dependent = self.retained_on(&key.cluster).filter(depends).find(|other| !is_mutual(other))?;
            Successor::Dependent(dependent.work.clone())
        };
        (!self.is_in_the_way(key)).then_some(awaited)
    }

    pub(super) fn describe_retention(&self, key: &AssignmentKey) -> String {
        let until = match self.successor(key) {
            Some(Successor::Heir(heir)) => format!("Work {heir:?}, which wants some of its objects, gets there"),
            Some(Successor::Dependent(dependent)) => format!("Work {dependent:?}, which depends on it, goes"),
            Some(Successor::Copies) | None => {
                format!("it is Healthy on {}", some_of(self.arrivals_of(&key.work_key())))
            }
        };
        format!("the placement no longer chooses this cluster; the Work keeps running there until {until}")
    }
}

impl Tx {
    /// Takes back this change's tombstones where a successor is awaited, and issues those that have waited enough.
    pub(super) fn review_retained(&mut self) {
        let departing = std::mem::take(&mut self.departing);
        if departing.is_empty() && self.retained.is_empty() {
            return;
        }
        let moved: BTreeSet<_> = departing.iter().filter(|key| self.retain(key)).map(AssignmentKey::work_key).collect();
        moved.iter().for_each(|work| self.mark_arrivals(work));
        for cluster in self.clusters_to_review() {
            // One that goes may be all that another waited for.
            loop {
                let Some(key) = self.retained_on(&cluster).find(|key| self.successor(key).is_none()).cloned() else {
                    break;
                };
                let work = self.works[&key.work_key()].clone();
                self.issue_tombstone(&key, &work, Reissue::None);
            }
        }
    }

    /// Puts a departing copy back as it was, if the cluster is known to have had it.
    fn retain(&mut self, key: &AssignmentKey) -> bool {
        let Some(old) = self.before().assignments.get(key).cloned() else { return false };
        let Some(now) = self.assignments.get(key).filter(|now| now.has_tombstone()) else {
            return false;
        };
        if old.digest().is_none() || old.report.is_none() || old.divergence.is_some() {
            return false;
        }
        let retained = Assignment {
            retained: true,
            arriving: false,
            suspend: now.suspend,
            sequence: if now.suspend == old.suspend { old.sequence } else { now.sequence },
            running_terms: now.running_terms.clone(),
            rendering: None,
            trial: None,
            shares: None,
            ..(*old).clone()
        };
        self.put_assignment(key, Some(retained));
        true
    }

    /// Marks the clusters that this change has given a Work to, or another share of its replicas.
    fn mark_arrivals(&mut self, work: &Key) {
        let is_arrival = |(key, now): &(&AssignmentKey, &Arc<Assignment>)| {
            let old = self.before().assignments.get(*key).filter(|old| !old.is_leaving());
            !now.is_leaving() && !now.is_healthy_at_latest() && old.is_none_or(|old| old.shares != now.shares)
        };
        let arrivals = self.assignments_of(work, Name::default()).filter(is_arrival);
        let marked: Vec<_> =
            arrivals.map(|(key, now)| (key.clone(), Assignment { arriving: true, ..(**now).clone() })).collect();
        for (key, assignment) in marked {
            self.put_assignment(&key, Some(assignment));
        }
    }

    /// Those on which this change may have ended a wait.
    fn clusters_to_review(&self) -> BTreeSet<Key> {
        let mut clusters = BTreeSet::new();
        for record in &self.changes.records {
            if let RecordKey::Assignment(key) = record {
                clusters.insert(key.cluster.clone());
            }
        }
        for work in self.touched_works() {
            let has_arrived =
                self.before().arrivals_of(work).next().is_some() && self.arrivals_of(work).next().is_none();
            if has_arrived || self.changes.records.contains(&RecordKey::Work(work.clone())) {
                clusters.extend(self.assignments_of(work, Name::default()).map(|(key, _)| key.cluster.clone()));
            }
        }
        clusters
    }
}
