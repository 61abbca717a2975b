//! The steps of a pass. Each gathers what its decision needs, calls it, and carries out what it
//! returns.

use std::sync::Arc;

use towline_common::model::{
    names::Name,
    spec::removal::RemovalTerms,
    states::{AssignmentState, HELD},
};
use towline_proto::v1::CheckResult;

use super::{
    Reconciler,
    apis::ApiWait,
    gather,
    queue::{Removal, Request},
};
use crate::{
    executor::decide::{
        apply::step::Action,
        pass::{
            Pass,
            apply::{decide_apply, health::CHECK_PODS_BACKOFF},
            prune::{decide_prune, disposition, untracked},
            request::Planned,
            revision::{Readiness, readiness},
            snapshot::{PruneScope, PruneSnapshot},
            status::{StatusOverride, work_status},
        },
        state::desired::{Desired, account},
    },
    work::WorkKey,
};

impl Reconciler {
    /// Makes the latest directive the active revision, or says what holds it back.
    pub(super) fn advance_revision(&mut self, pass: &mut Pass) -> Option<StatusOverride> {
        let blocked = match readiness(&self.desired, &self.state.progress) {
            Readiness::Ready => self.held_status(),
            Readiness::After(dependencies) => self
                .held_status()
                .or_else(|| self.unmet_dependency(dependencies, pass)),
            Readiness::Blocked(status) => Some(status),
        };
        if blocked.is_none() {
            if !self.state.progress.has_content_of(&self.desired)
                && let Ok(terms) = RemovalTerms::of(&self.desired.directive)
            {
                self.activate(&terms);
            } else {
                self.state.renumber(&self.desired.directive);
            }
        }
        let plan = self.state.plan();
        self.subscriptions.account = match account(&self.desired.directive, plan.as_deref()) {
            Ok(account) => account,
            // The directive is then held back, and the active revision goes on under its own.
            Err(_) => plan.and_then(|plan| plan.account.clone()),
        };
        blocked
    }

    fn unmet_dependency(&self, names: &[Name], pass: &mut Pass) -> Option<StatusOverride> {
        let registry = self.work.executor.registry.lock();
        let dependencies = &self.desired.directive.dependencies;
        for name in names {
            let awaited = dependencies.iter().find(|it| *it.name == **name);
            let key = WorkKey {
                name: name.clone(),
                ..self.work.owner.work.clone()
            };
            if let Some(why) = registry.unmet(&key, awaited) {
                pass.waits_on_registry = true;
                let message = format!("it waits for Work {name:?}, which {why}");
                return Some(StatusOverride::new(
                    AssignmentState::Pending,
                    "WaitingForDependency",
                    message,
                ));
            }
        }
        None
    }

    fn activate(&mut self, terms: &RemovalTerms) {
        self.state
            .activate(&self.desired, terms, |id| self.requests.is_busy(id));
        self.begin_revision();
    }

    /// For when the active revision has been replaced.
    pub(super) fn begin_revision(&mut self) {
        self.subscriptions.begin_revision();
        self.requests.begin_revision();
        if let Some(requests) = &mut self.record_requests {
            requests.begin_revision();
        }
        self.api_wait = ApiWait::NotBegun;
        self.throttle.begin_revision();
        self.require_save();
    }

    /// Nothing is deleted until the progress, as it is now, has been saved.
    pub(super) fn require_save(&mut self) {
        if let Some(version) = self.work.publish(&self.state.progress) {
            self.version_to_save = version;
        }
    }

    /// Returns whether every object has been applied.
    pub(super) fn apply(&mut self, pass: &mut Pass) -> bool {
        let Some(plan) = self.state.plan() else {
            return true;
        };
        let mut gatherer =
            gather::Gatherer::new(&self.work, &self.state, &mut self.subscriptions, pass);
        let snapshot =
            gatherer.apply_snapshot(&plan, &self.desired, self.is_stopped, self.version_to_save);
        let destinations = gatherer.into_destinations();
        let decision = decide_apply(&snapshot, &mut self.state, pass);
        if decision.must_save {
            self.require_save();
        }
        for Planned {
            request,
            source,
            attempt,
        } in decision.requests
        {
            if request.action == Action::CheckPods && !self.work.executor.limiter.may_explain() {
                self.postpone_pod_check(request.index, pass);
            } else if let Some(destination) = destinations[source].clone() {
                self.requests
                    .push(Request::Apply(request), destination, attempt);
            }
        }
        decision.is_applied
    }

    /// The agent's budget for reads that only add to a status is spent.
    fn postpone_pod_check(&mut self, index: usize, pass: &mut Pass) {
        if let Some(check) = &mut self.state.objects[index].extra_state_mut().pods {
            check.retry_at = pass.now + CHECK_PODS_BACKOFF.half_jitter(check.attempts + 3);
            pass.requeue(check.retry_at);
        }
    }

    /// Returns whether nothing is left of earlier revisions, but for what pods that stay still use.
    pub(super) fn prune(&mut self, is_applied: bool, pass: &mut Pass) -> bool {
        let desired = self.desired.clone();
        let plan = self.state.plan();
        let Ok(terms) = RemovalTerms::of(&desired.directive).map(Arc::new) else {
            return false;
        };
        let Some(rules) = terms
            .tombstone_rules()
            .or(plan.as_ref().map(|plan| &*plan.rules))
        else {
            return false;
        };
        let scope = PruneScope {
            owner: &self.work.owner,
            desired: &desired,
            is_stopped: self.is_stopped,
            terms: &terms,
            rules,
        };
        let mut has_searched = false;
        // An untracked object may be what keeps the revision from being applied.
        if is_applied || pass.has_shortage() {
            let collections = untracked::collections_to_search(&desired, plan.as_deref());
            let mut gatherer =
                gather::Gatherer::new(&self.work, &self.state, &mut self.subscriptions, pass);
            let listings = gatherer.listings(collections);
            has_searched = untracked::add_candidates(scope, listings, &mut self.state, pass);
        }

        let mut gatherer =
            gather::Gatherer::new(&self.work, &self.state, &mut self.subscriptions, pass);
        let (sources, candidates) = gatherer.observe_candidates();
        let snapshot = PruneSnapshot {
            scope,
            is_applied,
            are_all_found: is_applied && has_searched,
            has_earlier_requests: self.requests.has_earlier_requests(),
            sources,
            candidates,
            // In this order: until the other Works of its batch are here, nothing can be said of
            // new owners.
            preconditions: gatherer.preconditions(self.version_to_save.max(self.version_begun)),
            new_owners: gatherer.new_owners(),
        };
        let destinations = gatherer.into_destinations();
        let decision = decide_prune(&snapshot, &mut self.state, pass);
        // A removal leaves no stamp, so only what is saved tells after a crash that it was made.
        if !decision.requests.is_empty() && self.state.progress.before.is_some() {
            self.note_begun();
            pass.wait_for_save();
            return false;
        }
        for Planned {
            request,
            source,
            attempt,
        } in decision.requests
        {
            let candidate = &self.state.progress.prune_candidates[&request.id];
            let others = gather::other_works(&self.work, &request);
            let removal = Removal {
                was_ours: candidate.was_ours,
                disposition: disposition(scope, &request, candidate, others),
                safeguards: candidate.safeguards(&terms, rules, &request.id),
                terms: terms.clone(),
                plan: plan.clone(),
                id: request.id,
                live: request.live,
            };
            if let Some(destination) = destinations[source].clone() {
                self.requests
                    .push(Request::Remove(Box::new(removal)), destination, attempt);
            }
        }
        if decision.must_save {
            self.require_save();
        }
        decision.is_pruned
    }

    /// `refused` is a directive that is older than the one held. None once the Work has been
    /// forgotten.
    pub(super) fn report(
        &mut self,
        refused: Option<&Desired>,
        blocked: Option<StatusOverride>,
        is_pruned: bool,
        checks: Vec<CheckResult>,
        pass: &mut Pass,
    ) -> Option<()> {
        let desired = &*self.desired;
        let sequence = desired.directive.sequence;
        let is_leaving = desired.directive.tombstone.is_some();
        let progress = &self.state.progress;
        let running = progress.active.as_ref().filter(|it| it.was_healthy);
        let healthy_under_hold = running
            .filter(|_| self.is_held && pass.are_wanted_healthy())
            .map(|active| active.revision);
        let is_interrupted =
            blocked.is_none() && pass.reports.iter().any(|it| it.finding.reason == HELD);
        let mut status = work_status(pass, desired, progress, blocked, is_pruned);
        if is_interrupted
            && status.state != AssignmentState::Failed
            && let Some(interrupted) = self.holds.interrupted(&desired.directive)
        {
            interrupted.apply_to(&mut status);
        }
        status.checks = checks;
        status.last_repair = self.repairs.as_mut().and_then(|log| log.report(pass));
        let is_healthy = status.state == AssignmentState::Healthy && !is_leaving;
        let is_removed = is_leaving && is_pruned && refused.is_none();
        if refused.is_some() {
            let message = "the cluster holds a later revision than the broker, whose store has gone back in time; it stays until the Work is applied again";
            StatusOverride::new(AssignmentState::Diverged, "Diverged", message)
                .apply_to(&mut status);
        }
        let has_failed = status.state == AssignmentState::Failed
            && !pass.is_transient
            && !self.requests.has_queued()
            && self.requests.running.is_empty();
        let is_carried_out = (is_healthy && is_pruned) || is_removed || has_failed;
        let is_sent = self.throttle.admit(sequence, &status, pass);
        let answered = refused.unwrap_or(desired).directive.sequence;
        let key = &self.work.owner.work;
        let report = if is_removed {
            key.removal_report(answered, status)
        } else {
            key.report(answered, status)
        };
        let executor = &self.work.executor;
        // Under the registry's lock, so that no report outlives its Work.
        self.work.with_entry(|entry| {
            let became_healthy = is_healthy && entry.healthy_at != Some(sequence)
                || healthy_under_hold.is_some() && entry.healthy_under_hold.is_none();
            entry.healthy_under_hold = healthy_under_hold;
            let became_removed = is_removed && entry.removed_at != Some(sequence);
            entry.healthy_at = is_healthy.then_some(sequence);
            entry.removed_at = is_removed.then_some(sequence);
            if is_carried_out && Arc::ptr_eq(&entry.desired, &self.desired) {
                entry.traceparent = Box::default();
            }
            if became_healthy || became_removed {
                executor.registry_changed.send_replace(());
            }
            if is_sent {
                executor.report(key, &report);
            }
        })
    }
}
