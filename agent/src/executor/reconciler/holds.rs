//! Which departing objects still wait for the revision that dropped them.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    manifest::ObjectId,
    spec::{policy::Prune, removal::is_holder, rules::Rules},
};

use super::{
    Pass, Reconciler, Unhealthy,
    pruning::{Places, place_of},
};
use crate::executor::decide::{
    object::kinds::is_workload,
    prune::{candidate::PruneCandidate, wait::Wait},
};

/// Whether objects of its kind can keep others from being written, or their pods from working.
fn is_restriction(id: &ObjectId) -> bool {
    id.kind.ends_with("NetworkPolicy")
        || id.group == "admissionregistration.k8s.io"
        || id.is("", "ResourceQuota")
        || id.is("", "LimitRange")
}

impl Reconciler {
    /// The leftovers that wait, each with what it waits for.
    pub(super) fn holds(
        &self,
        rules: &Rules,
        is_applied: bool,
        sights: &Places,
        pass: &Pass,
    ) -> BTreeMap<Arc<ObjectId>, Wait> {
        let prune_candidates = self.progress.prune_candidates.iter();
        let may_wait = prune_candidates.filter(|(id, candidate)| {
            pass.is_transient && !is_applied || !self.may_be_the_fault(id, candidate, sights)
        });
        if !is_applied {
            return may_wait
                .map(|(id, _)| (id.clone(), Wait::NewRevision))
                .collect();
        }
        let Some((changed_at, unhealthy)) = self.latest_unhealthy(pass) else {
            return BTreeMap::new();
        };
        let awaits_health =
            |id: &ObjectId| rules.settings(id).policy.prune != Some(Prune::AfterApply);
        let is_held = |id: &ObjectId, candidate: &PruneCandidate| {
            changed_at > candidate.wanted_at && awaits_health(id)
        };
        let held: Vec<_> = may_wait
            .clone()
            .filter(|(id, candidate)| is_held(id, candidate))
            .collect();
        // A workload that waits may use what was dropped after it, and a Namespace or CRD may hold any that waits.
        let is_workload_held = held.iter().any(|(id, _)| is_workload(id));
        let waiting = may_wait.filter(|(id, candidate)| {
            is_held(id, candidate)
                || is_workload_held && awaits_health(id)
                || !held.is_empty() && is_holder(id)
        });
        waiting
            .map(|(id, _)| (id.clone(), Wait::Health(unhealthy.clone())))
            .collect()
    }

    /// A restriction that a failed revision brought may be the very thing that keeps the Work from being Healthy.
    fn may_be_the_fault(&self, id: &ObjectId, candidate: &PruneCandidate, sights: &Places) -> bool {
        let is_unproven = || {
            let live = sights
                .get(&place_of(id, candidate))
                .and_then(|sight| sight.get(id));
            live.is_some_and(|live| {
                live.stamp
                    .as_ref()
                    .is_some_and(|it| it.sequence > self.progress.last_healthy_sequence)
            })
        };
        is_restriction(id) && (self.desired.directive.rollback.is_some() || is_unproven())
    }

    /// The object that was made or changed last of those that are not Healthy, with the sequence of that. The stamps
    /// say which, so this outlasts restarts and any number of revisions.
    fn latest_unhealthy(&self, pass: &Pass) -> Option<(u64, Arc<ObjectId>)> {
        let plan = self.plan()?;
        let changed_at = |&Unhealthy { target, line }: &Unhealthy| {
            let id = &plan.targets[target].id;
            let has_old_pods = pass.lines[line]
                .examination
                .as_ref()
                .is_some_and(|found| found.has_old_pods);
            // Its change is still under way, and the pods from before it may need whatever has been dropped since.
            let is_changing = has_old_pods && !self.progress.settled.contains_key(id);
            (
                self.memories[target]
                    .written_at
                    .filter(|_| !is_changing)
                    .unwrap_or(u64::MAX),
                id.clone(),
            )
        };
        let written = pass
            .unhealthy
            .iter()
            .filter(|unhealthy| !plan.targets[unhealthy.target].is_observed());
        written.map(changed_at).rev().max_by_key(|(at, _)| *at)
    }
}
