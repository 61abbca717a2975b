//! Surveys the objects that have left a Work, and queues their deletion or release, last applied first.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use towline_common::model::{
    manifest::ObjectId,
    spec::{
        removal::{RemovalContext, RemovalTerms, contains, is_holder},
        rules::Rules,
    },
    states::ObjectState,
};

use super::{
    Pass, Reconciler,
    requests::{Removal, Request},
    sights::{View, WatchState},
};
use crate::executor::decide::{
    object::{finding::Finding, live::Live, ownership::is_part_of_agent},
    pass::summary::ObjectReport,
    plan::Collection,
    prune::{
        candidate::PruneCandidate, shortage::Shortage, volume_claims::claims_left_by, wait::Wait,
    },
    state::tracked::Retry,
};

/// How the removal of one leftover is going.
#[derive(Default)]
pub(super) struct Attempt {
    pub(super) is_busy: bool,
    /// The watch showed it at the last attempt, so if it no longer does there is no need to wait for the next.
    pub(super) was_shown: bool,
    /// Why the last attempt did not finish.
    pub(super) problem: Option<Retry<Finding>>,
}

/// How each leftover is seen in one survey.
pub(super) type Places = BTreeMap<Collection, WatchState>;

pub(super) fn place_of(id: &ObjectId, candidate: &PruneCandidate) -> Collection {
    Collection {
        api_version: candidate.api_version.clone(),
        kind: id.kind.clone(),
        namespace: id.namespace.clone(),
    }
}

impl Reconciler {
    /// Returns whether nothing is left of earlier revisions, but for what pods that stay still use.
    pub(super) fn survey_leftovers(&mut self, is_applied: bool, pass: &mut Pass) -> bool {
        let (desired, plan) = (self.desired.clone(), self.plan());
        let Ok(terms) = RemovalTerms::of(&desired.directive).map(Arc::new) else {
            return false;
        };
        let Some(rules) = terms
            .tombstone_rules()
            .or(plan.as_ref().map(|plan| &*plan.rules))
        else {
            return false;
        };
        // A stray may be what keeps the revision from being applied.
        let is_short = || {
            pass.unhealthy
                .iter()
                .any(|it| Shortage::of(&pass.lines[it.line].finding).is_some())
        };
        let must_search = is_applied || is_short();
        let has_searched = must_search && self.find_strays(rules, &terms, pass);
        let has_looked = is_applied && has_searched;
        pass.lines.extend(self.kept.iter().map(|(id, why)| {
            ObjectReport::new(
                id.clone(),
                false,
                Finding::new(ObjectState::Kept, "Kept", why),
            )
        }));
        let progress = self.progress.clone();
        let mut sights = Places::new();
        for (id, candidate) in &progress.prune_candidates {
            let collection = place_of(id, candidate);
            sights
                .entry(collection)
                .or_insert_with_key(|collection| self.sight_at_any_version(collection, true, pass));
        }
        let going_first = self.make_room(&sights, pass);
        if progress.prune_candidates.is_empty() {
            pass.is_transient |= self.from_earlier_epochs > 0;
            return has_looked && self.from_earlier_epochs == 0;
        }

        pass.waits_on_registry = true;
        // This comes first: until the other Works of its batch are here, nothing can be said of heirs.
        let mut wait = self.wait_of_all();
        let mut holds = self.in_use(rules, &terms, &sights, pass);
        holds.extend(self.holds(rules, is_applied, &sights, pass));
        holds.retain(|id, _| !going_first.contains(id));
        if wait.is_none() && is_applied {
            wait = self.note_what_holds_kept(&sights, rules, &terms);
        }
        if wait == Some(Wait::Saving) {
            self.executor.unsaved.awaited.notify_one();
        }
        let free = progress
            .prune_candidates
            .iter()
            .filter(|(id, _)| !holds.contains_key(*id));
        let last_turn = free.map(|(_, candidate)| candidate.apply_order).max();
        for (id, candidate) in &progress.prune_candidates {
            let hold = holds
                .get(id)
                .filter(|hold| hold.leaves_work_healthy() || wait != Some(Wait::Suspended));
            let finding = match (
                sights[&place_of(id, candidate)].clone(),
                hold.or(wait.as_ref()),
            ) {
                (_, Some(wait)) => {
                    pass.is_transient |= matches!(wait, Wait::Saving | Wait::Answer);
                    Some(wait.finding())
                }
                (WatchState::NotServed, _) => None,
                (WatchState::Unavailable(error), _) => Some(Finding {
                    state: ObjectState::Deleting,
                    ..Finding::of_error(&error, &ObjectId::default())
                }),
                // Objects that have yet to be found may be in it, and may be kept.
                (WatchState::Served(_), _) if is_holder(id) && !has_looked => {
                    Some(Wait::LaterObjects.finding())
                }
                (WatchState::Served(view), _)
                    if Some(candidate.apply_order) == last_turn || going_first.contains(id) =>
                {
                    self.remove(id, candidate, view, rules, &terms, pass)
                }
                (WatchState::Served(_), _) => Some(Wait::LaterObjects.finding()),
                (WatchState::Starting, _) => {
                    pass.is_transient = true;
                    Some(Wait::Answer.finding())
                }
            };
            match finding {
                Some(finding) => pass
                    .lines
                    .push(ObjectReport::new(id.clone(), false, finding)),
                None => {
                    Arc::make_mut(&mut self.progress)
                        .prune_candidates
                        .remove(id);
                    self.wake.notify_one();
                }
            }
        }
        let is_done = |id| holds.get(id).is_some_and(Wait::leaves_work_healthy);
        has_looked && self.from_earlier_epochs == 0 && progress.prune_candidates.keys().all(is_done)
    }

    /// What keeps the Work from removing anything at all.
    fn wait_of_all(&self) -> Option<Wait> {
        let directive = &self.desired.directive;
        if directive.suspend {
            return Some(Wait::Suspended);
        }
        let registry = self.executor.registry.lock();
        let is_deleted = directive
            .tombstone
            .as_ref()
            .is_some_and(|tombstone| !tombstone.keep_resources);
        let dependent = || {
            registry
                .leaving_dependent(&self.owner.work)
                .filter(|_| is_deleted)
        };
        let wait = registry.holds_deletions(&self.owner.work, self.must_save);
        // A request of the old revision could still create what is about to be deleted.
        wait.or_else(|| dependent().map(Wait::Dependent))
            .or((self.from_earlier_epochs > 0).then_some(Wait::Answer))
    }

    /// Marks each leftover that a kept object needs. Nothing may be removed until the marks are saved.
    fn note_what_holds_kept(
        &mut self,
        sights: &Places,
        rules: &Rules,
        terms: &RemovalTerms,
    ) -> Option<Wait> {
        let Some(mut needed) = self.holders_of_kept(sights, rules, terms) else {
            return Some(Wait::Answer);
        };
        let unmarked = self
            .progress
            .prune_candidates
            .iter()
            .filter(|(_, candidate)| !candidate.holds_kept);
        let used =
            unmarked.filter(|(_, candidate)| self.serves_released(candidate, rules, terms, sights));
        needed.extend(used.map(|(id, _)| id.clone()));
        if needed.is_empty() {
            return None;
        }
        for id in needed {
            Arc::make_mut(&mut self.progress)
                .prune_candidates
                .entry(id)
                .and_modify(|candidate| candidate.holds_kept = true);
        }
        self.must_save = self.publish_progress().unwrap_or(self.must_save);
        Some(Wait::Saving)
    }

    /// The unmarked leftovers that would take a kept object with them. None while that cannot be told.
    fn holders_of_kept(
        &self,
        sights: &Places,
        rules: &Rules,
        terms: &RemovalTerms,
    ) -> Option<Vec<Arc<ObjectId>>> {
        let progress = &self.progress;
        let holders: Vec<_> = progress
            .prune_candidates
            .iter()
            .filter(|(id, left)| is_holder(id) && !left.holds_kept)
            .collect();
        if holders.is_empty() {
            return Some(Vec::new());
        }
        let mut kept: Vec<_> = self
            .kept
            .iter()
            .map(|(id, _)| ObjectId::clone(id))
            .collect();
        for (id, candidate) in &progress.prune_candidates {
            let sight = &sights[&place_of(id, candidate)];
            let live = sight.get(id);
            kept.extend(
                live.iter()
                    .flat_map(|live| claims_left_by(id, live, terms, rules)),
            );
            let real_id = match sight {
                // A mark is for good, so it is not made on a guess that is about to be settled.
                WatchState::Starting => return None,
                WatchState::NotServed => continue,
                WatchState::Served(View { watch: Ok(_), .. })
                    if !candidate.was_ours && live.is_none() =>
                {
                    continue;
                }
                WatchState::Unavailable(_) => ObjectId::clone(id),
                WatchState::Served(view) => view.resource.locate(id),
            };
            if candidate.is_kept(
                terms,
                rules,
                id,
                &real_id,
                live.as_deref(),
                &self.owner.agent,
            ) {
                kept.push(real_id);
            }
        }
        let mut holding = Vec::new();
        for (id, candidate) in holders {
            let holds = |definition: Option<&Value>| {
                kept.iter().any(|other| contains(id, definition, other))
            };
            let definition = || match &sights[&place_of(id, candidate)] {
                WatchState::Served(View {
                    watch: Ok(watch), ..
                }) => watch.get(id).map(|live| live.value()),
                _ => None,
            };
            // A definition can be large, so it is parsed only if something of its group is kept.
            if holds(None) && holds(definition().as_ref()) {
                holding.push(id.clone());
            }
        }
        Some(holding)
    }

    /// None if there is nothing to remove after all.
    fn remove(
        &mut self,
        id: &Arc<ObjectId>,
        candidate: &PruneCandidate,
        view: View,
        rules: &Rules,
        terms: &Arc<RemovalTerms>,
        pass: &mut Pass,
    ) -> Option<Finding> {
        let real_id = view.resource.locate(id);
        if self
            .plan()
            .is_some_and(|plan| plan.matching(&real_id).next().is_some())
        {
            return None;
        }
        let live = view.watch.as_ref().ok().and_then(|watch| watch.get(id));
        let attempt = self.attempts.entry(id.clone()).or_default();
        let problem = attempt
            .problem
            .as_ref()
            .map(|problem| (problem.value.clone(), problem.retry_at));
        let has_finalized = attempt.was_shown && live.is_none();
        if !attempt.is_busy
            && (has_finalized
                || problem
                    .as_ref()
                    .is_none_or(|(_, retry_at)| pass.is_due(*retry_at)))
        {
            let around = self.surroundings(terms, &real_id, candidate, live.as_deref());
            let disposition =
                terms.disposition(terms.deletion(rules, id, &real_id, candidate.keep), around);
            let removal = Removal {
                id: id.clone(),
                was_ours: candidate.was_ours,
                disposition,
                safeguards: candidate.safeguards(terms, rules, id),
                terms: terms.clone(),
                plan: self.plan(),
                view,
                live,
            };
            self.enqueue(
                Request::Remove(Box::new(removal)),
                problem.is_some() && !has_finalized,
            );
        }
        pass.is_transient |= problem.is_none();
        Some(problem.map_or_else(
            || Finding::new(ObjectState::Deleting, "Pruning", "it is being removed"),
            |(finding, _)| finding,
        ))
    }

    fn surroundings(
        &self,
        terms: &RemovalTerms,
        id: &ObjectId,
        candidate: &PruneCandidate,
        live: Option<&Live>,
    ) -> RemovalContext {
        let definition = live.filter(|_| is_holder(id)).map(Live::value);
        let registry = self.executor.registry.lock();
        let holds_wanted =
            is_holder(id) && registry.names_any(|other| contains(id, definition.as_ref(), other));
        RemovalContext {
            heir: registry
                .new_owner(&self.owner.work, id)
                .map(|name| name.to_string())
                .or_else(|| terms.heir(id)),
            is_part_of_agent: is_part_of_agent(id, &self.owner.agent),
            holds_others: candidate.holds_kept || holds_wanted,
        }
    }
}
