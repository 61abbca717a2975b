//! Decides which of the objects that have left a Work are deleted or released now, last applied
//! first.

mod blockers;
mod holds;
mod hooks;
mod in_use;
mod kept;
pub(crate) mod untracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::{
    manifest::ObjectId,
    names::Name,
    spec::removal::{Disposition, RemovalContext, deletes_others},
    states::ObjectState,
};

use super::{
    Pass,
    request::{Attempt, Planned, PruneRequest},
    snapshot::{Observation, PruneScope, PruneSnapshot, View, WatchState},
    summary::ObjectReport,
};
use crate::executor::decide::{
    object::{
        finding::{Finding, PRUNING},
        ownership::is_part_of_agent,
    },
    prune::{candidate::PruneCandidate, wait::Wait},
    state::work::WorkState,
};

#[derive(Default)]
pub(crate) struct PruneDecision {
    pub(crate) requests: Vec<Planned<PruneRequest>>,
    /// Nothing is left of earlier revisions, but for what pods that stay still use.
    pub(crate) is_pruned: bool,
    /// `holds_kept` has been set on some candidates. Nothing may be removed until that is saved.
    pub(crate) must_save: bool,
}

/// The decision while it is being made.
struct Pruner<'a> {
    snapshot: &'a PruneSnapshot<'a>,
    state: &'a mut WorkState,
    pass: &'a mut Pass,
    decision: PruneDecision,
}

/// The ids that [`decide_prune`] may look up in the snapshot's `new_owners`. Each costs a lock on
/// the registry, so a workload that stays and is up to date is left out, as is what only such
/// workloads use.
pub(crate) fn new_owner_questions<'a>(
    state: &'a WorkState,
    pass: &Pass,
) -> BTreeSet<&'a Arc<ObjectId>> {
    let candidates = &state.progress.prune_candidates;
    let mut ids = BTreeSet::new();
    if candidates.is_empty() {
        return ids;
    }
    let plan = state.plan();
    let partly_updated = in_use::partly_updated(pass);
    for (id, candidate) in candidates {
        for user in &candidate.users {
            let stays = plan.as_ref().is_some_and(|plan| plan.wants(&user.id));
            // As `kept::is_used_by_released` needs.
            let may_be_released = user.new_owner.is_some() || candidates.contains_key(&user.id);
            if !stays || may_be_released {
                ids.insert(&user.id);
            }
            // As `in_use::held_by_pods` needs.
            if !stays || partly_updated.contains(&user.id) {
                ids.insert(id);
            }
        }
    }
    ids
}

pub(crate) fn decide_prune(
    snapshot: &PruneSnapshot<'_>,
    state: &mut WorkState,
    pass: &mut Pass,
) -> PruneDecision {
    for (id, why) in &state.kept {
        let finding = Finding::new(ObjectState::Kept, "Kept", why);
        pass.reports
            .push(ObjectReport::leaving(id.clone(), finding));
    }
    let lasting_hooks = hooks::held_by_release(snapshot, state);
    let going_first = blockers::find_blockers(snapshot, state, pass);
    let is_search_over = snapshot.are_all_found && !snapshot.has_earlier_requests;
    if state.progress.prune_candidates.is_empty() {
        pass.is_transient |= snapshot.has_earlier_requests;
        return PruneDecision {
            is_pruned: is_search_over,
            ..PruneDecision::default()
        };
    }

    pass.waits_on_registry = true;
    let mut holds = in_use::held_by_pods(snapshot, state, pass);
    holds.extend(holds::held_by_revision(snapshot, state, pass));
    holds.extend(lasting_hooks);
    holds.retain(|id, _| !going_first.contains(id));
    let is_done = |id| holds.get(id).is_some_and(Wait::leaves_work_healthy);
    let is_pruned = is_search_over && state.progress.prune_candidates.keys().all(is_done);

    let decision = PruneDecision {
        is_pruned,
        ..PruneDecision::default()
    };
    let mut pruner = Pruner {
        snapshot,
        state,
        pass,
        decision,
    };
    let mut wait = wait_of_all(snapshot);
    if wait.is_none() && snapshot.is_applied {
        wait = pruner.mark_needed_by_kept();
    }
    pruner.pass.waits_on_save |= wait == Some(Wait::Saving);
    pruner.decide_candidates(wait.as_ref(), &holds, &going_first);
    pruner.decision
}

/// What keeps the Work from removing anything at all.
fn wait_of_all(snapshot: &PruneSnapshot<'_>) -> Option<Wait> {
    let directive = &snapshot.scope.desired.directive;
    let preconditions = &snapshot.preconditions;
    if directive.suspend {
        return Some(Wait::Suspended);
    }
    if snapshot.scope.is_stopped {
        return Some(Wait::Frozen);
    }
    // A crash may have saved only half of an atomic apply.
    if !preconditions.has_synced {
        return Some(Wait::Broker);
    }
    // Until the other Works of its batch are here, nothing can be said of new owners.
    if !preconditions.is_batch_received {
        return Some(Wait::NewOwner);
    }
    // Otherwise a restart would bring the objects back from the older bundle.
    if !preconditions.is_saved {
        return Some(Wait::Saving);
    }
    let deletes = directive
        .tombstone
        .as_ref()
        .is_some_and(|tombstone| !tombstone.keep_resources);
    if deletes && let Some(dependent) = &preconditions.leaving_dependent {
        return Some(Wait::Dependent(dependent.clone()));
    }
    // A request of the old revision could still create what is about to be deleted.
    snapshot.has_earlier_requests.then_some(Wait::Answer)
}

impl Pruner<'_> {
    /// Marks each candidate that a kept object needs. Returns what all must wait for, if that is
    /// not settled and saved.
    fn mark_needed_by_kept(&mut self) -> Option<Wait> {
        let Some(mut needed) = kept::containers_of_kept(self.snapshot, self.state) else {
            return Some(Wait::Answer);
        };
        let progress = &self.state.progress;
        for (id, candidate) in &progress.prune_candidates {
            if !candidate.holds_kept
                && kept::is_used_by_released(self.snapshot, progress, candidate)
            {
                needed.push(id.clone());
            }
        }
        if needed.is_empty() {
            return None;
        }
        for id in needed {
            if let Some(candidate) = self.state.progress_mut().prune_candidates.get_mut(&id) {
                candidate.holds_kept = true;
            }
        }
        self.decision.must_save = true;
        Some(Wait::Saving)
    }

    /// `wait` is for all candidates, and `holds` for single ones.
    fn decide_candidates(
        &mut self,
        wait: Option<&Wait>,
        holds: &BTreeMap<Arc<ObjectId>, Wait>,
        going_first: &BTreeSet<Arc<ObjectId>>,
    ) {
        let progress = self.state.progress.clone();
        let free = progress
            .prune_candidates
            .iter()
            .filter(|(id, _)| !holds.contains_key(*id));
        let last_applied = free.map(|(_, candidate)| candidate.apply_order).max();
        let is_suspended = matches!(wait, Some(Wait::Suspended | Wait::Frozen));
        for (id, candidate) in &progress.prune_candidates {
            let hold = holds
                .get(id)
                .filter(|hold| hold.leaves_work_healthy() || !is_suspended);
            let finding = if let Some(wait) = hold.or(wait) {
                self.pass.is_transient |= matches!(wait, Wait::Saving | Wait::Answer);
                Some(wait.finding())
            } else {
                let is_next =
                    Some(candidate.apply_order) == last_applied || going_first.contains(id);
                self.decide_candidate(id, is_next)
            };
            match finding {
                Some(finding) => self
                    .pass
                    .reports
                    .push(ObjectReport::leaving(id.clone(), finding)),
                None => {
                    self.state.progress_mut().prune_candidates.remove(id);
                    self.pass.requeue_now = true;
                }
            }
        }
    }

    /// For a candidate that nothing holds. None if there is nothing to remove after all.
    fn decide_candidate(&mut self, id: &Arc<ObjectId>, is_next: bool) -> Option<Finding> {
        let snapshot = self.snapshot;
        let observation = &snapshot.candidates[id];
        match &snapshot.sources[observation.source] {
            WatchState::NotServed => None,
            WatchState::Unavailable(error) => Some(Finding {
                state: ObjectState::Deleting,
                ..Finding::of_error(error, &ObjectId::default())
            }),
            WatchState::Starting => {
                self.pass.is_transient = true;
                Some(Wait::Answer.finding())
            }
            // Objects that have yet to be found may be in it, and may be kept.
            WatchState::Served(_) if deletes_others(id) && !snapshot.are_all_found => {
                Some(Wait::LaterObjects.finding())
            }
            WatchState::Served(view) if is_next => self.remove(id, view, observation),
            WatchState::Served(_) => Some(Wait::LaterObjects.finding()),
        }
    }

    /// Requests the removal, unless one is in flight or must wait for a retry's delay.
    fn remove(
        &mut self,
        id: &Arc<ObjectId>,
        view: &View,
        observation: &Observation,
    ) -> Option<Finding> {
        let real_id = view.resource.locate(id);
        let is_wanted = self
            .state
            .plan()
            .is_some_and(|plan| plan.matching(&real_id).next().is_some());
        if is_wanted {
            return None;
        }
        let last = self.state.removals.entry(id.clone()).or_default();
        let problem = last.problem.as_ref();
        let has_finalized = last.was_shown && observation.live.is_none();
        if !last.is_busy
            && (has_finalized || problem.is_none_or(|it| self.pass.is_due(it.retry_at)))
        {
            self.decision.requests.push(Planned {
                request: PruneRequest {
                    id: id.clone(),
                    real_id,
                    live: observation.live.clone(),
                },
                source: observation.source,
                attempt: Attempt::retry_if(problem.is_some() && !has_finalized),
            });
        }
        if let Some(problem) = problem {
            return Some(problem.value.clone());
        }
        self.pass.is_transient = true;
        Some(Finding::new(
            ObjectState::Deleting,
            PRUNING,
            "it is being removed",
        ))
    }
}

/// What the other Works on this agent want of an object that is about to be removed.
pub(crate) struct OtherWorks {
    pub(crate) new_owner: Option<Name>,
    /// The object is a Namespace or a CRD, and some Work names an object in it.
    pub(crate) names_object_inside: bool,
}

/// Whether the object is deleted, kept or handed over.
pub(crate) fn disposition(
    scope: PruneScope<'_>,
    request: &PruneRequest,
    candidate: &PruneCandidate,
    others: OtherWorks,
) -> Disposition {
    let PruneRequest { id, real_id, .. } = request;
    let new_owner = others.new_owner.map(|name| name.to_string());
    let context = RemovalContext {
        new_owner: new_owner.or_else(|| scope.terms.new_owner(real_id)),
        is_part_of_agent: is_part_of_agent(real_id, &scope.owner.agent),
        holds_others: candidate.holds_kept || others.names_object_inside,
    };
    let deletion = candidate.deletion(scope.terms, scope.rules, id, real_id);
    scope.terms.disposition(deletion, context)
}
