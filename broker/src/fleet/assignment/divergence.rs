//! Marks and clears the assignments whose cluster holds something newer than the store knows of.

use std::sync::Arc;

use towline_common::model::states::AssignmentState;

use super::issue::{Notify, issue};
use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Cluster, Desired, Divergence, Key, RenderState},
};

/// Unless it is `Open`, the agent gets a directive that outranks what it holds.
pub(crate) fn set_divergence(tx: &mut Tx, key: &AssignmentKey, divergence: Option<Divergence>) {
    let Some(old) = tx.assignments.get(key) else {
        return;
    };
    let mut next = Assignment::clone(old);
    next.divergence = divergence;
    if let Desired::Wait { was_told } = &mut next.desired {
        *was_told = true;
    }
    if divergence.is_some()
        && let Some(chart) = next.chart.as_mut().map(Arc::make_mut)
    {
        chart.is_in_doubt = true;
        // Its output was made without the values that the lost revision generated.
        if divergence == Some(Divergence::Decided) && next.has_content() {
            next.set_render_state(RenderState::NotYet);
        }
    }
    let notify = match divergence {
        None => Notify::Always,
        Some(_) => Notify::IfChanged,
    };
    issue(tx, key, next, notify);
}

/// The cluster has moved on from what the store last heard of it, so the directive is a change to
/// it again, which holds must stop.
pub(crate) fn forget_report(tx: &mut Tx, key: &AssignmentKey) {
    let Some(old) = tx.assignments.get(key) else {
        return;
    };
    let next = Assignment {
        report: None,
        was_healthy: false,
        ..Assignment::clone(old)
    };
    tx.put_assignment(key, Some(next));
}

/// Somebody has said what a Work is to be, which ends the divergence of the clusters that it is
/// placed on.
pub(crate) fn end_divergence(tx: &mut Tx, work: &Key) {
    if tx.state_counts(work).of(AssignmentState::Diverged) == 0 {
        return;
    }
    let fleet = Fleet::clone(tx);
    for (key, assignment) in fleet.work_assignments(work) {
        if assignment.divergence.is_some() {
            forget_diverged_work(tx, key);
            set_divergence(tx, key, Some(Divergence::Decided));
        }
    }
}

/// An agent that reports `Diverged` has found something newer than its directive. A later sequence
/// would overrule that, so the broker issues none of its own accord.
pub(crate) fn follow_reported_divergence(tx: &mut Tx, key: &AssignmentKey, state: AssignmentState) {
    let holds_lost_revision = || {
        let cluster = tx.clusters.get(&key.cluster);
        cluster.is_some_and(|cluster| cluster.diverged_works.contains_key(&key.work))
    };
    match (state, tx.assignments[key].divergence) {
        (AssignmentState::Diverged, None) => set_divergence(tx, key, Some(Divergence::Open)),
        (AssignmentState::Healthy, Some(Divergence::Open)) if !holds_lost_revision() => {
            set_divergence(tx, key, None)
        }
        _ => {}
    }
}

pub(crate) fn forget_diverged_work(tx: &mut Tx, key: &AssignmentKey) {
    let mut cluster = Cluster::clone(&tx.clusters[&key.cluster]);
    cluster.diverged_works.remove(&key.work);
    tx.put_cluster(&key.cluster, Some(cluster));
}
