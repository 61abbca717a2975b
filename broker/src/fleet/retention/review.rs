//! Starts and ends retention, once the rest of a transaction has been decided.

use std::{collections::BTreeSet, mem};

use super::{
    awaited::{awaiting_works, update_awaited},
    successors::ClusterContents,
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::issue_tombstone},
    model::{changes::RecordKey, fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Key, WithheldChange},
};

/// Takes back this change's tombstones where a successor is awaited, and issues those that have
/// waited enough.
pub(crate) fn review_retained(tx: &mut Tx) {
    let departing = mem::take(&mut tx.departing);
    if departing.is_empty() && tx.retained.is_empty() {
        return;
    }
    let mut moved = BTreeSet::new();
    for key in &departing {
        if let Some(retained) = as_retained(tx, key) {
            tx.put_assignment(key, Some(retained));
        }
        // A hold may have retained it already.
        if tx.retained.contains(key) {
            moved.insert(key.work_key());
        }
    }
    // A move that is sent somewhere else goes on.
    for key in changed_assignments(tx) {
        let old = tx.before().assignments.get(key);
        if old.is_some_and(|old| old.arriving) && !tx.holds(&key.work_key(), &key.cluster.name) {
            moved.insert(key.work_key());
        }
    }
    moved.extend(awaiting_works(tx));
    for work in &moved {
        mark_arrivals(tx, work);
        update_awaited(tx, work);
    }
    for cluster in clusters_to_review(tx) {
        release_retained(tx, &cluster);
    }
}

fn changed_assignments(tx: &Tx) -> impl Iterator<Item = &AssignmentKey> {
    tx.changes()
        .records
        .iter()
        .filter_map(|record| match record {
            RecordKey::Assignment(key) => Some(key),
            _ => None,
        })
}

/// A departing copy as it was before its tombstone, if the cluster is known to have had it.
fn as_retained(tx: &Tx, key: &AssignmentKey) -> Option<Assignment> {
    let old = tx.before().assignments.get(key)?;
    let tombstone = tx.assignments.get(key).filter(|it| it.has_tombstone())?;
    if old.digest().is_none() || old.report.is_none() || old.divergence.is_some() {
        return None;
    }
    let mut retained = Assignment {
        retained: true,
        arriving: false,
        suspend: tombstone.suspend,
        running_removal_spec: tombstone.running_removal_spec.clone(),
        rendering: None,
        progress: None,
        withheld: old.withheld.clone().filter(|it| it.directive.is_some()),
        ..Assignment::clone(old)
    };
    if tombstone.suspend != old.suspend || retained.soak.take().is_some() {
        retained.reissue_at(tombstone.sequence);
    }
    Some(retained)
}

/// Marks the clusters that this change has given a Work to, or another share of its replicas.
fn mark_arrivals(tx: &mut Tx, key: &Key) {
    let fleet = Fleet::clone(tx);
    let Some(work) = fleet.works.get(key) else {
        return;
    };
    for (at, assignment) in fleet.work_assignments(key) {
        let old = tx.before().assignments.get(at);
        let is_new = old.is_none_or(|old| old.is_leaving() || old.shares != assignment.shares);
        if is_new && !assignment.is_leaving() && !work.has_arrived(assignment) {
            let marked = Assignment {
                arriving: true,
                ..Assignment::clone(assignment)
            };
            tx.put_assignment(at, Some(marked));
        }
    }
}

/// Those on which this change may have ended a wait. A report alone ends none on its own cluster.
fn clusters_to_review(tx: &Tx) -> BTreeSet<Key> {
    let before = tx.before();
    let mut clusters = BTreeSet::new();
    for key in changed_assignments(tx) {
        let state = |fleet: &Fleet| {
            let assignment = fleet.assignments.get(key)?;
            Some((
                assignment.sequence,
                assignment.retained,
                assignment.withheld_change(),
                assignment.is_current(),
                assignment.render_state().map(mem::discriminant),
            ))
        };
        if state(before) != state(tx) {
            clusters.insert(key.cluster.clone());
        }
    }
    for work in tx.touched_works() {
        let content = |fleet: &Fleet| fleet.works.get(work).map(|work| work.latest.digest);
        let move_has_ended = before.is_moving(work) && !tx.is_moving(work);
        if move_has_ended || content(before) != content(tx) {
            clusters.extend(tx.work_assignments(work).map(|(at, _)| at.cluster.clone()));
        }
        // Other Works' copies may have waited to hand it their objects.
        if before.seeks_clusters(work) && !tx.seeks_clusters(work) {
            let retained = tx.retained.iter().map(|at| &at.cluster);
            clusters.extend(
                retained
                    .filter(|it| it.workspace == work.workspace)
                    .cloned(),
            );
        }
    }
    clusters
}

/// One that goes may be all that another waited for.
fn release_retained(tx: &mut Tx, cluster: &Key) {
    loop {
        let releasable = releasable_on(tx, cluster);
        if releasable.is_empty() {
            return;
        }
        for key in releasable {
            let work = tx.works[&key.work_key()].clone();
            issue_tombstone(tx, &key, &work, Reissue::None);
        }
    }
}

/// The retained copies on a cluster that wait for nothing any more.
fn releasable_on(fleet: &Fleet, cluster: &Key) -> Vec<AssignmentKey> {
    if fleet.retained_on(cluster).next().is_none() {
        return Vec::new();
    }
    let contents = ClusterContents::of(fleet, cluster);
    fleet
        .retained_on(cluster)
        .filter(|key| fleet.assignments[*key].withheld_change() != Some(WithheldChange::Removal))
        .filter(|key| contents.successor(key).is_none())
        .cloned()
        .collect()
}
