//! Surveys the objects that have left a Work, and queues their deletion or release, last applied first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use towline_common::{
    manifest::{Hook, ObjectId},
    spec::{
        removal::{Surroundings, Terms, contains, is_holder, stands_for},
        rules::Rules,
    },
    states::ObjectState,
};

use super::{
    Round, Runner,
    memory::Timed,
    requests::{Removal, Request},
    sights::{Sight, View},
};
use crate::executor::{
    decide::{
        finding::Finding,
        live::Live,
        ownership::is_part_of_agent,
        plan::{Place, Turn},
        summary::Line,
        wait::Wait,
    },
    holding::Leftover,
    watches::identify,
};

/// How the removal of one leftover is going.
#[derive(Default)]
pub(super) struct Attempt {
    pub(super) is_busy: bool,
    /// The watch showed it at the last attempt, so if it no longer does there is no need to wait for the next.
    pub(super) was_shown: bool,
    /// Why the last attempt did not finish.
    pub(super) trouble: Option<Timed<Finding>>,
}

/// How each leftover is seen in one survey.
type Places = BTreeMap<Place, Sight>;

fn place_of(id: &ObjectId, leftover: &Leftover) -> Place {
    Place { api_version: leftover.api_version.clone(), kind: id.kind.clone(), namespace: id.namespace.clone() }
}

impl Runner {
    /// Returns whether nothing is left of earlier revisions. Pruning waits until the new one is applied whole.
    pub(super) fn survey_leftovers(&mut self, is_applied: bool, round: &mut Round) -> bool {
        let (orders, plan) = (self.orders.clone(), self.plan());
        let Ok(terms) = Terms::of(&orders.directive) else { return false };
        let Some(rules) = terms.tombstone_rules().or(plan.as_ref().map(|plan| &plan.rules)) else { return false };
        let has_looked = is_applied && self.find_strays(rules, round);
        round.lines.extend(
            self.kept
                .iter()
                .map(|(id, why)| Line::new(id.clone(), false, Finding::new(ObjectState::Kept, "Kept", why))),
        );
        if self.progress.leftovers.is_empty() {
            round.is_transient |= self.from_earlier_epochs > 0;
            return has_looked && self.from_earlier_epochs == 0;
        }

        round.waits_on_registry = true;
        let wait = match self.executor.registry.lock().holds_deletions(&self.owner.work, self.must_save) {
            _ if orders.directive.suspend => Some(Wait::Suspended),
            _ if !is_applied => Some(Wait::NewRevision),
            // A request of the old revision could still create what is about to be deleted.
            None if self.from_earlier_epochs > 0 => Some(Wait::Answer),
            wait => wait,
        };
        let (progress, mut sights) = (self.progress.clone(), Places::new());
        for (id, leftover) in &progress.leftovers {
            sights.entry(place_of(id, leftover)).or_insert_with_key(|place| self.sight_at_any_version(place, round));
        }
        let wait = wait.or_else(|| self.note_what_holds_kept(&sights, rules, &terms));
        if wait == Some(Wait::Saving) {
            self.executor.unsaved.awaited.notify_one();
        }
        let last_turn = progress.leftovers.values().map(|leftover| leftover.turn).max();
        for (id, leftover) in &progress.leftovers {
            let finding = match (sights[&place_of(id, leftover)].clone(), wait) {
                (_, Some(wait)) => {
                    round.is_transient |= matches!(wait, Wait::Saving | Wait::Answer);
                    Some(wait.finding())
                }
                (Sight::NotServed, _) => None,
                (Sight::Unavailable(error), _) => {
                    Some(Finding { state: ObjectState::Deleting, ..Finding::of_error(&error, &ObjectId::default()) })
                }
                // Objects that have yet to be found may be in it, and may be kept.
                (Sight::Served(_), _) if is_holder(id) && !has_looked => Some(Wait::LaterTurns.finding()),
                (Sight::Served(view), _) if Some(leftover.turn) == last_turn => {
                    self.remove(id, leftover, view, rules, &terms, round)
                }
                (Sight::Served(_), _) => Some(Wait::LaterTurns.finding()),
                (Sight::Starting, _) => {
                    round.is_transient = true;
                    Some(Wait::Answer.finding())
                }
            };
            match finding {
                Some(finding) => round.lines.push(Line::new(id.clone(), false, finding)),
                None => {
                    Arc::make_mut(&mut self.progress).leftovers.remove(id);
                    self.wake.notify_one();
                }
            }
        }
        false
    }

    /// Marks each leftover that would take a kept object with it. Nothing may be removed until the marks are saved.
    fn note_what_holds_kept(&mut self, sights: &Places, rules: &Rules, terms: &Terms) -> Option<Wait> {
        let progress = self.progress.clone();
        let holders: Vec<_> =
            progress.leftovers.iter().filter(|(id, left)| is_holder(id) && !left.holds_kept).collect();
        if holders.is_empty() {
            return None;
        }
        let mut kept: Vec<_> = self.kept.iter().map(|(id, _)| ObjectId::clone(id)).collect();
        for (id, leftover) in &progress.leftovers {
            let real_id = match &sights[&place_of(id, leftover)] {
                // A mark is for good, so it is not made on a guess that is about to be settled.
                Sight::Starting => return Some(Wait::Answer),
                Sight::NotServed => continue,
                Sight::Served(View { watch: Ok(watch), .. }) if !leftover.was_ours && watch.get(id).is_none() => {
                    continue;
                }
                Sight::Unavailable(_) => ObjectId::clone(id),
                Sight::Served(view) => view.resource.locate(id),
            };
            if leftover.is_kept(terms, rules, id, &real_id, &self.owner.agent) {
                kept.push(real_id);
            }
        }
        let mut wait = None;
        for (id, leftover) in holders {
            let holds = |definition: Option<&Value>| kept.iter().any(|other| contains(id, definition, other));
            let definition = || match &sights[&place_of(id, leftover)] {
                Sight::Served(View { watch: Ok(watch), .. }) => watch.get(id).map(|live| live.value()),
                _ => None,
            };
            // A definition can be large, so it is parsed only if something of its group is kept.
            if holds(None) && holds(definition().as_ref()) {
                let marked = Leftover { holds_kept: true, ..leftover.clone() };
                Arc::make_mut(&mut self.progress).leftovers.insert(id.clone(), marked);
                wait = Some(Wait::Saving);
            }
        }
        if wait.is_some() {
            self.must_save = self.publish_progress().unwrap_or(self.must_save);
        }
        wait
    }

    /// Finds objects with our stamp that no saved revision names, as after a crash. Returns whether it could look everywhere.
    fn find_strays(&mut self, rules: &Rules, round: &mut Round) -> bool {
        let (orders, plan) = (self.orders.clone(), self.plan());
        let former = orders.directive.former_places.iter().cloned();
        let former =
            former.map(|place| Place { api_version: place.api_version, kind: place.kind, namespace: place.namespace });
        let written = plan
            .iter()
            .flat_map(|plan| plan.targets.iter().filter(|target| !target.is_observed()).map(|target| target.place));
        let current =
            written.collect::<BTreeSet<_>>().into_iter().filter_map(|index| plan.as_ref()?.places.get(index).cloned());
        let (mut has_looked, mut searched) = (true, BTreeSet::new());
        for place in current.chain(former).collect::<BTreeSet<_>>() {
            let watch = match self.sight_at_any_version(&place, round) {
                Sight::Served(View { watch: Ok(watch), .. }) if searched.insert(Arc::as_ptr(&watch).addr()) => watch,
                Sight::Served(_) | Sight::NotServed => continue,
                Sight::Starting => {
                    (has_looked, round.is_transient) = (false, true);
                    continue;
                }
                Sight::Unavailable(error) => {
                    let id = ObjectId {
                        kind: place.kind,
                        namespace: place.namespace,
                        name: "*".into(),
                        group: String::new(),
                    };
                    round.lines.push(Line::new(Arc::new(id), false, Finding::of_error(&error, &ObjectId::default())));
                    has_looked = false;
                    continue;
                }
            };
            for live in watch.stamped_for(&self.owner.work) {
                let id = identify(&watch.key.resource, &live);
                let is_known = plan.as_ref().is_some_and(|plan| plan.matching(&id).next().is_some())
                    || self
                        .progress
                        .leftovers
                        .range(Arc::new(id.clone())..)
                        .next()
                        .is_some_and(|(known, _)| stands_for(known, &id));
                // One that a later directive wrote is for that directive to judge.
                let is_older = live.stamp.as_ref().is_some_and(|stamp| stamp.sequence <= orders.directive.sequence);
                if !is_known && is_older && self.owner.owns(&id, &live) {
                    let turn = Turn::of(&id, rules.settings(&id).wave, Hook::of(&live.value()));
                    let leftover = Leftover {
                        api_version: watch.key.resource.api_version.clone(),
                        turn,
                        was_ours: true,
                        keep: None,
                        holds_kept: false,
                    };
                    Arc::make_mut(&mut self.progress).leftovers.insert(Arc::new(id), leftover);
                }
            }
        }
        has_looked
    }

    /// None if there is nothing to remove after all.
    fn remove(
        &mut self,
        id: &Arc<ObjectId>,
        leftover: &Leftover,
        view: View,
        rules: &Rules,
        terms: &Terms,
        round: &mut Round,
    ) -> Option<Finding> {
        let real_id = view.resource.locate(id);
        if self.plan().is_some_and(|plan| plan.matching(&real_id).next().is_some()) {
            return None;
        }
        let live = view.watch.as_ref().ok().and_then(|watch| watch.get(id));
        let attempt = self.attempts.entry(id.clone()).or_default();
        let trouble = attempt.trouble.as_ref().map(|trouble| (trouble.value.clone(), trouble.again));
        let has_finalized = attempt.was_shown && live.is_none();
        if !attempt.is_busy && (has_finalized || trouble.as_ref().is_none_or(|(_, again)| round.is_due(*again))) {
            let around = self.surroundings(terms, &real_id, leftover, live.as_deref());
            let fate = terms.fate(terms.deletion(rules, id, &real_id, leftover.keep), around);
            let removal = Removal { id: id.clone(), was_ours: leftover.was_ours, fate, view, live };
            self.enqueue(Request::Remove(Box::new(removal)), trouble.is_some() && !has_finalized);
        }
        round.is_transient |= trouble.is_none();
        Some(trouble.map_or_else(
            || Finding::new(ObjectState::Deleting, "Pruning", "it is being removed"),
            |(finding, _)| finding,
        ))
    }

    fn surroundings(&self, terms: &Terms, id: &ObjectId, leftover: &Leftover, live: Option<&Live>) -> Surroundings {
        let definition = live.filter(|_| is_holder(id)).map(Live::value);
        let registry = self.executor.registry.lock();
        let holds_wanted = is_holder(id) && registry.has_claim(|other| contains(id, definition.as_ref(), other));
        Surroundings {
            heir: registry.heir(&self.owner.work, id).map(|name| name.to_string()).or_else(|| terms.heir(id)),
            is_part_of_agent: is_part_of_agent(id, &self.owner.agent),
            holds_others: leftover.holds_kept || holds_wanted,
        }
    }
}
