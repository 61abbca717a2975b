//! Keeps a Work running on a cluster that it has left, until whatever takes its place is there.

#[cfg(test)]
mod tests;

mod awaiting;
mod successors;

use std::{collections::BTreeSet, sync::Arc};

use successors::ClusterContents;
use towline_common::model::names::Name;

use super::{
    Fleet, RecordKey, Tx,
    assigning::Reissue,
    records::{Assignment, AssignmentKey, Key, Work},
};

impl Work {
    /// Whether a copy is as good as it will get: Healthy at the latest revision or, once that has stopped, at its own.
    pub(super) fn has_arrived(&self, assignment: &Assignment) -> bool {
        let has_stopped = self
            .rollout
            .as_ref()
            .is_some_and(|rollout| rollout.stopped().is_some());
        assignment.is_healthy() && (has_stopped || !assignment.is_behind())
    }
}

impl Fleet {
    /// The clusters that a Work is moving to.
    fn arrivals_of<'a>(&'a self, work: &'a Key) -> impl Iterator<Item = &'a Name> {
        let entries = self.arrivals.range((work.clone(), Name::default())..);
        let assigned = entries
            .take_while(move |(key, _)| key == work)
            .map(|(_, cluster)| cluster);
        assigned.chain(
            self.works
                .get(work)
                .into_iter()
                .flat_map(|work| &work.awaited),
        )
    }

    fn retained_on<'a>(&'a self, cluster: &'a Key) -> impl Iterator<Item = &'a AssignmentKey> {
        let first = AssignmentKey {
            cluster: cluster.clone(),
            work: Name::default(),
        };
        self.retained
            .range(first..)
            .take_while(move |key| key.cluster == *cluster)
    }

    /// The retained copies on a cluster that wait for nothing any more.
    fn releasable_on(&self, cluster: &Key) -> Vec<AssignmentKey> {
        if self.retained_on(cluster).next().is_none() {
            return Vec::new();
        }
        let neighbourhood = ClusterContents::of(self, cluster);
        self.retained_on(cluster)
            .filter(|key| neighbourhood.successor(key).is_none())
            .cloned()
            .collect()
    }
}

impl Tx {
    /// Takes back this change's tombstones where a successor is awaited, and issues those that have waited enough.
    pub(super) fn review_retained(&mut self) {
        let departing = std::mem::take(&mut self.departing);
        if departing.is_empty() && self.retained.is_empty() {
            return;
        }
        let mut moved: BTreeSet<_> = departing
            .iter()
            .filter(|key| self.retain(key))
            .map(AssignmentKey::work_key)
            .collect();
        // A move that is sent somewhere else goes on.
        let is_given_up = |key: &&AssignmentKey| {
            self.before()
                .assignments
                .get(*key)
                .is_some_and(|old| old.arriving)
                && !self.holds(&key.work_key(), &key.cluster.name)
        };
        moved.extend(
            self.changed_assignments()
                .filter(is_given_up)
                .map(AssignmentKey::work_key),
        );
        moved.extend(self.awaiting_works());
        for work in &moved {
            self.mark_arrivals(work);
            self.note_awaited(work);
        }
        self.clusters_to_review()
            .iter()
            .for_each(|cluster| self.release_retained(cluster));
    }

    /// One that goes may be all that another waited for.
    fn release_retained(&mut self, cluster: &Key) {
        loop {
            let releasable = self.releasable_on(cluster);
            if releasable.is_empty() {
                return;
            }
            for key in releasable {
                let work = self.works[&key.work_key()].clone();
                self.issue_tombstone(&key, &work, Reissue::None);
            }
        }
    }

    fn changed_assignments(&self) -> impl Iterator<Item = &AssignmentKey> {
        self.changes
            .records
            .iter()
            .filter_map(|record| match record {
                RecordKey::Assignment(key) => Some(key),
                _ => None,
            })
    }

    /// Puts a departing copy back as it was, if the cluster is known to have had it.
    fn retain(&mut self, key: &AssignmentKey) -> bool {
        let Some(old) = self.before().assignments.get(key).cloned() else {
            return false;
        };
        let Some(now) = self.assignments.get(key).filter(|now| now.has_tombstone()) else {
            return false;
        };
        if old.digest().is_none() || old.report.is_none() || old.divergence.is_some() {
            return false;
        }
        let mut retained = Assignment {
            retained: true,
            arriving: false,
            suspend: now.suspend,
            running_removal_spec: now.running_removal_spec.clone(),
            rendering: None,
            progress: None,
            ..(*old).clone()
        };
        if now.suspend != old.suspend {
            retained.reissue_at(now.sequence);
        }
        self.put_assignment(key, Some(retained));
        true
    }

    /// Marks the clusters that this change has given a Work to, or another share of its replicas.
    fn mark_arrivals(&mut self, work: &Key) {
        let Some(record) = self.works.get(work) else {
            return;
        };
        let is_arrival = |(key, now): &(&AssignmentKey, &Arc<Assignment>)| {
            let old = self
                .before()
                .assignments
                .get(*key)
                .filter(|old| !old.is_leaving());
            !now.is_leaving()
                && !record.has_arrived(now)
                && old.is_none_or(|old| old.shares != now.shares)
        };
        let arrivals = self
            .assignments_of(work, Name::default())
            .filter(is_arrival);
        let marked: Vec<_> = arrivals
            .map(|(key, now)| {
                (
                    key.clone(),
                    Assignment {
                        arriving: true,
                        ..(**now).clone()
                    },
                )
            })
            .collect();
        for (key, assignment) in marked {
            self.put_assignment(&key, Some(assignment));
        }
    }

    /// Those on which this change may have ended a wait. A report alone ends none on its own cluster.
    fn clusters_to_review(&self) -> BTreeSet<Key> {
        let course = |fleet: &Fleet, key: &AssignmentKey| {
            fleet
                .assignments
                .get(key)
                .map(|it| (it.sequence, it.retained, it.is_current()))
        };
        let changed = self
            .changed_assignments()
            .filter(|key| course(self.before(), key) != course(self, key));
        let mut clusters: BTreeSet<_> = changed.map(|key| key.cluster.clone()).collect();
        for work in self.touched_works() {
            let is_moving = |fleet: &Fleet| fleet.arrivals_of(work).next().is_some();
            let content = |fleet: &Fleet| fleet.works.get(work).map(|work| work.latest.digest);
            if is_moving(self.before()) && !is_moving(self)
                || content(self.before()) != content(self)
            {
                clusters.extend(
                    self.assignments_of(work, Name::default())
                        .map(|(key, _)| key.cluster.clone()),
                );
            }
        }
        clusters
    }
}
