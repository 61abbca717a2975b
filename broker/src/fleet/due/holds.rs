//! Gives clusters what was withheld from them, once a hold may have ended.

use std::collections::BTreeSet;

use towline_common::model::clock::Time;

use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{changes::RecordKey, event::Event, fleet::Fleet, tx::Tx},
    placement::assign::assign,
    records::{Assignment, AssignmentKey, Cluster, FreezeKey, Key},
};

/// So that a window which opens for the whole fleet keeps no other write waiting long.
const MAX_REVIEWS: usize = 1000;

fn due_reviews(fleet: &Fleet, now: Time) -> impl Iterator<Item = &AssignmentKey> {
    let due = fleet
        .reviews
        .iter()
        .take_while(move |(time, _)| *time <= now);
    due.map(|(_, key)| key)
}

fn ended_freezes(fleet: &Fleet, now: Time) -> impl Iterator<Item = &FreezeKey> {
    let freezes = fleet.freezes.iter();
    freezes
        .filter(move |(_, freeze)| freeze.ends.is_some_and(|end| end <= now))
        .map(|(key, _)| key)
}

/// Whether [`end_due_holds`] has something to do. Windows for which nothing waits cost nothing.
pub(crate) fn has_due_holds(fleet: &Fleet, now: Time) -> bool {
    due_reviews(fleet, now).next().is_some() || ended_freezes(fleet, now).next().is_some()
}

pub(crate) fn end_due_holds(tx: &mut Tx) {
    let fleet = Fleet::clone(tx);
    for key in ended_freezes(&fleet, tx.now) {
        let message = format!("the freeze of {} has run out", fleet.freezes[key].scope);
        tx.record_state(Event::new("Thawed", message).in_workspace(&key.workspace));
        tx.put_freeze(key, None);
    }
    let due = due_reviews(&fleet, tx.now).take(MAX_REVIEWS);
    let clusters: BTreeSet<_> = due.map(|key| &key.cluster).collect();
    for cluster in clusters {
        review_cluster(tx, cluster);
    }
}

/// Of the clusters for which this change may have ended a hold.
pub(super) fn review_holds(tx: &mut Tx) {
    if tx.withheld.is_empty() {
        return;
    }
    let mut clusters = BTreeSet::new();
    let mut thawed = BTreeSet::new();
    for record in &tx.changes().records {
        match record {
            RecordKey::Cluster(key) if may_end_a_hold(tx, key) => {
                clusters.extend(tx.records_of(key))
            }
            RecordKey::Freeze(key) if !tx.freezes.contains_key(key) => {
                thawed.insert(&key.workspace);
            }
            _ => {}
        }
    }
    if !thawed.is_empty() {
        let held = tx.withheld.iter().map(|(work, name)| work.beside(name));
        let is_thawed =
            |it: &Key| thawed.contains(&it.workspace) || thawed.contains(&it.host().workspace);
        clusters.extend(held.filter(is_thawed));
    }
    for cluster in &clusters {
        review_cluster(tx, cluster);
    }
}

fn may_end_a_hold(tx: &Tx, key: &Key) -> bool {
    let (Some(old), Some(new)) = (tx.before().clusters.get(key), tx.clusters.get(key)) else {
        return false;
    };
    let has_returned = |old: &Cluster, new: &Cluster| new.agent.connected && !old.agent.connected;
    old.meta.version != new.meta.version || has_returned(old, new)
}

/// Decides afresh what a cluster is to run of the Works that something was withheld from. What is
/// still held is noted again. They are reviewed together, as they may wait for each other.
pub(crate) fn review_cluster(tx: &mut Tx, cluster: &Key) {
    let mut withheld = tx.copy_assignments_on(cluster);
    withheld.retain(|(_, assignment)| assignment.withheld.is_some());
    for (at, assignment) in &withheld {
        let mut next = Assignment::clone(assignment);
        next.edit_withheld(|withheld| {
            withheld.change = None;
            withheld.review_at = None;
        });
        tx.put_assignment(at, Some(next));
    }
    // Tombstones may wait for the others.
    withheld.sort_by_key(|(_, assignment)| assignment.has_tombstone());
    for (at, _) in &withheld {
        assign_again(tx, at);
    }
}

/// As the placement last decided.
pub(crate) fn assign_again(tx: &mut Tx, key: &AssignmentKey) {
    let work = tx.works.get(&key.work_key()).cloned();
    let (Some(work), Some(old)) = (work, tx.assignments.get(key).cloned()) else {
        return;
    };
    if old.is_leaving() {
        unassign(tx, key, &work, Reissue::None);
    } else if let Some(cluster) = tx.clusters.get(&key.cluster).cloned() {
        assign(tx, key, &work, &cluster, old.shares.clone(), Reissue::None);
    }
}
