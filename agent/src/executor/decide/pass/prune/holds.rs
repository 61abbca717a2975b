//! Finds the prune candidates that wait for the revision that dropped them to be applied, or
//! Healthy.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    manifest::ObjectId,
    spec::{policy::Prune, removal::deletes_others},
};

use crate::executor::decide::{
    object::kinds::is_workload,
    pass::{Pass, Unhealthy, snapshot::PruneSnapshot},
    prune::{candidate::PruneCandidate, wait::Wait},
    state::{progress::Progress, work::WorkState},
};

/// Whether objects of its kind can keep others from being written, or their pods from working.
fn is_restriction(id: &ObjectId) -> bool {
    id.kind.ends_with("NetworkPolicy")
        || id.group == "admissionregistration.k8s.io"
        || id.is("", "ResourceQuota")
        || id.is("", "LimitRange")
}

/// The candidates that wait, each with what it waits for.
pub(super) fn held_by_revision(
    snapshot: &PruneSnapshot<'_>,
    state: &WorkState,
    pass: &Pass,
) -> BTreeMap<Arc<ObjectId>, Wait> {
    let is_being_applied = pass.is_transient && !snapshot.is_applied;
    let candidates = state.progress.prune_candidates.iter();
    let may_wait = candidates
        .filter(|(id, _)| is_being_applied || !may_be_the_fault(snapshot, &state.progress, id));
    if !snapshot.is_applied {
        return may_wait
            .map(|(id, _)| (id.clone(), Wait::NewRevision))
            .collect();
    }
    let Some(unhealthy) = latest_unhealthy(state, pass) else {
        return BTreeMap::new();
    };
    let awaits_health =
        |id: &ObjectId| snapshot.scope.rules.settings(id).policy.prune != Some(Prune::AfterApply);
    let is_held = |id: &ObjectId, candidate: &PruneCandidate| {
        unhealthy.sequence > candidate.wanted_at && awaits_health(id)
    };
    let held: Vec<_> = may_wait
        .clone()
        .filter(|(id, candidate)| is_held(id, candidate))
        .collect();
    // A workload that waits may use what was dropped after it, and a Namespace or CRD may hold any
    // that waits.
    let is_workload_held = held.iter().any(|(id, _)| is_workload(id));
    let waiting = may_wait.filter(|(id, candidate)| {
        is_held(id, candidate)
            || is_workload_held && awaits_health(id)
            || !held.is_empty() && deletes_others(id)
    });
    waiting
        .map(|(id, _)| (id.clone(), Wait::Health(unhealthy.id.clone())))
        .collect()
}

/// A restriction that a failed revision brought may be the very thing that keeps the Work from
/// being Healthy.
fn may_be_the_fault(snapshot: &PruneSnapshot<'_>, progress: &Progress, id: &ObjectId) -> bool {
    if !is_restriction(id) {
        return false;
    }
    let is_rollback = snapshot.scope.desired.directive.rollback.is_some();
    let stamp = snapshot.live(id).and_then(|live| live.stamp.as_ref());
    is_rollback || stamp.is_some_and(|stamp| stamp.sequence > progress.last_healthy_sequence)
}

/// An object, with the sequence at which it was made or last changed.
struct LastWrite {
    id: Arc<ObjectId>,
    sequence: u64,
}

/// The object that was written last of those that are not Healthy. The stamps say which, so this
/// outlasts restarts and any number of revisions.
fn latest_unhealthy(state: &WorkState, pass: &Pass) -> Option<LastWrite> {
    let plan = state.plan()?;
    let last_write = |&Unhealthy { target, report }: &Unhealthy| {
        let id = plan.targets[target].id.clone();
        let examination = pass.reports[report].examination.as_ref();
        let has_old_pods = examination.is_some_and(|it| it.has_old_pods);
        // Its change is still under way, and the pods from before it may need whatever has been
        // dropped since.
        let is_changing = has_old_pods && !state.progress.settled.contains_key(&id);
        let sequence = match state.objects[target].written_at {
            Some(sequence) if !is_changing => sequence,
            _ => u64::MAX,
        };
        LastWrite { id, sequence }
    };
    let written = pass
        .unhealthy
        .iter()
        .filter(|it| !plan.targets[it.target].is_observed());
    // Reversed, so that of equals the first in the order is named.
    written.map(last_write).rev().max_by_key(|it| it.sequence)
}
