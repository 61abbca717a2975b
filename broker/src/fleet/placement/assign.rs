//! Gives a Work to a cluster that has been chosen for it.

use std::sync::Arc;

use super::divide::weight_in;
use crate::fleet::{
    assignment::{
        divergence::forget_diverged_work,
        issue::{Reissue, issue},
        withheld_change::set_revision,
    },
    model::tx::Tx,
    records::{
        Allotment, Assignment, AssignmentKey, Cluster, Desired, Divergence, Shares, Step, Work,
    },
    rollout::progress::update_progress,
};

pub(crate) fn assign(
    tx: &mut Tx,
    key: &AssignmentKey,
    work: &Work,
    cluster: &Cluster,
    shares: Shares,
    reissue: Reissue,
) {
    let mut next = as_chosen(tx, key, work, cluster);
    next.shares = shares;
    next.allotment = next.allotment.filter(|_| work.is_scheduled());
    if !work.divides_replicas()
        && let Some(allotment) = next.allotment.as_mut().map(Arc::make_mut)
    {
        allotment.portions.clear();
        allotment.shrinks_to.clear();
        allotment.deferred = None;
    }
    store_chosen(tx, key, next, work, cluster, reissue);
}

/// [`assign`], for the scheduler. Copies that are leaving wait for one that `is_arriving`.
pub(crate) fn allot(
    tx: &mut Tx,
    key: &AssignmentKey,
    work: &Work,
    cluster: &Cluster,
    allotment: Allotment,
    is_arriving: bool,
) {
    let mut next = as_chosen(tx, key, work, cluster);
    next.shares = next
        .shares
        .filter(|_| allotment.portions.is_empty() && work.divides_replicas());
    next.allotment = (allotment != Allotment::default()).then(|| Arc::new(allotment));
    next.arriving |= is_arriving;
    store_chosen(tx, key, next, work, cluster, Reissue::None);
}

fn as_chosen(tx: &mut Tx, key: &AssignmentKey, work: &Work, cluster: &Cluster) -> Assignment {
    match tx.assignments.get(key) {
        Some(old) => without_removal(old),
        None => first_assignment(tx, key, work, cluster),
    }
}

fn store_chosen(
    tx: &mut Tx,
    key: &AssignmentKey,
    mut next: Assignment,
    work: &Work,
    cluster: &Cluster,
    reissue: Reissue,
) {
    next.suspend = work.spec.suspend;
    next.weight = weight_in(work, cluster);
    let mut revision = update_progress(tx, key, &mut next, work, cluster);
    // A rollout keeps the clusters that wait at the last good revision, and gives the others their deadline.
    if work.rollout.is_none()
        && work.schedule.held_back == revision
        && work.revision(work.schedule.revision).is_some()
    {
        revision = Some(work.schedule.revision);
    }
    set_revision(tx, key, &mut next, work, revision);
    // A pin may have taken the cluster off the revision that it was on trial with.
    if next.is_behind()
        && let Some(progress) = &mut next.progress
    {
        progress.step = Step::Waiting;
    }
    issue(tx, key, next, reissue.for_running());
}

/// A copy of an assignment that is no longer leaving, if it was.
fn without_removal(old: &Assignment) -> Assignment {
    let mut next = old.clone();
    if old.retained {
        next.retained = false;
        next.running_removal_spec = None;
    } else if old.has_tombstone() {
        next.desired = Desired::Wait { was_told: true };
        next.running_removal_spec = None;
        if let Some(chart) = next.chart.as_mut().map(Arc::make_mut) {
            let keep_resources = true;
            chart.was_released |= old.desired == Desired::Remove { keep_resources };
            chart.has_been_healthy = false;
            chart.is_in_doubt = true;
        }
    }
    next
}

fn first_assignment(
    tx: &mut Tx,
    key: &AssignmentKey,
    work: &Work,
    cluster: &Cluster,
) -> Assignment {
    let Some(held) = cluster.diverged_works.get(&key.work) else {
        return Assignment::new(tx.sequence, Desired::UNSENT);
    };
    let mut first = Assignment::new(tx.sequence, Desired::Wait { was_told: true });
    if held.sequence >= work.decided {
        first.divergence = Some(Divergence::Open);
    } else {
        first.divergence = Some(Divergence::Decided);
        forget_diverged_work(tx, key);
    }
    first
}
