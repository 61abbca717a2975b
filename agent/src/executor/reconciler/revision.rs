//! Decides when the latest orders become the active revision.

use std::{cell::LazyCell, sync::Arc};

use tokio::time::Instant;
use towline_common::model::{
    manifest::ObjectId,
    spec::removal::RemovalTerms,
    states::{AssignmentState, Capability},
};
use towline_proto::v1::Directive;

use super::{Round, Runner, report::Verdict};
use crate::{
    executor::decide::{
        plan::{FIRST_WAVE, delivery::DeliveryKind, jobs::Transition},
        prune::{candidate::User, mounts},
        state::{
            desired::{Orders, account},
            progress::Active,
            tracked::Memory,
        },
    },
    work::WorkKey,
};

impl Runner {
    /// Makes the latest orders the active ones, or says what holds them back.
    pub(super) fn advance(&mut self, round: &mut Round) -> Option<Verdict> {
        let held_back = self.obstacle(round);
        let orders = self.orders.clone();
        let Directive { revision, .. } = &orders.directive;
        let sequence = &orders.directive.order_sequence();
        if held_back.is_none() {
            let is_active = self
                .progress
                .active
                .as_ref()
                .map(|active| active.content.digest())
                == orders.content.as_ref().map(|content| content.digest());
            if !is_active && let Ok(terms) = RemovalTerms::of(&orders.directive) {
                self.activate(&terms);
            } else if self
                .progress
                .active
                .as_ref()
                .is_some_and(|active| active.sequence != *sequence)
            {
                Arc::make_mut(&mut self.progress)
                    .active
                    .iter_mut()
                    .for_each(|active| (active.revision, active.sequence) = (*revision, *sequence));
            }
        }
        let plan = self.plan();
        // Orders whose account cannot be read are held back, and the active revision goes on under its own.
        self.account = account(&orders.directive, plan.as_deref())
            .unwrap_or_else(|_| plan.as_ref()?.account.clone());
        held_back
    }

    fn obstacle(&self, round: &mut Round) -> Option<Verdict> {
        let Orders {
            directive, content, ..
        } = &*self.orders;
        let unsupported = |problem: String| {
            Some((
                AssignmentState::Failed,
                "Unsupported",
                format!("this agent cannot carry it out, and changes nothing: {problem}"),
            ))
        };
        let is_known = |name: &String| *name == Capability::Work || *name == Capability::SafeChange;
        if let Some(missing) = directive
            .requires
            .iter()
            .find(|capability| !is_known(capability))
        {
            return unsupported(format!("it lacks the capability {missing:?}; upgrade it"));
        }
        if let Err(problem) = account(directive, None)
            .and(RemovalTerms::of(directive).map_err(|error| error.to_string()))
        {
            return unsupported(problem);
        }
        let suspended = |what: &str| {
            Some((
                AssignmentState::Pending,
                "Suspended",
                format!("the Work is suspended, so {what} waits"),
            ))
        };
        if self.orders.is_disputed() {
            let message = "the broker does not know this Work, so nothing is enforced or removed; see `towline recover`";
            return Some((AssignmentState::Pending, "Suspended", message.into()));
        }
        let plan = match content
            .as_ref()
            .map(|content| (content.digest(), &content.plan))
        {
            None if directive.tombstone.is_none() => {
                return unsupported("it names no bundle".into());
            }
            None => {
                return if directive.suspend {
                    suspended("its removal")
                } else {
                    None
                };
            }
            Some((_, Err(problem))) => return unsupported(problem.clone()),
            Some((digest, _))
                if self
                    .progress
                    .active
                    .as_ref()
                    .is_some_and(|active| active.content.digest() == digest) =>
            {
                return None;
            }
            Some(_) if directive.suspend => {
                return suspended(&format!("revision {}", directive.revision));
            }
            // The revision that is taken back may be what broke the dependency.
            Some(_)
                if matches!(
                    self.progress.transition_to(directive),
                    Transition::Rollback(_)
                ) =>
            {
                return None;
            }
            Some((_, Ok(plan))) => plan,
        };
        let registry = self.executor.registry.lock();
        let (name, why) = plan.depends_on.iter().find_map(|name| {
            let awaited = directive
                .dependencies
                .iter()
                .find(|dependency| *dependency.name == **name);
            Some((
                name,
                registry.unmet(
                    &WorkKey {
                        name: name.clone(),
                        ..self.owner.work.clone()
                    },
                    awaited,
                )?,
            ))
        })?;
        round.waits_on_registry = true;
        Some((
            AssignmentState::Pending,
            "WaitingForDependency",
            format!("it waits for Work {name:?}, which {why}"),
        ))
    }

    /// The active revision is Healthy, and nothing is left of earlier ones.
    pub(super) fn note_healthy(&mut self) {
        let Some(active) = &self.progress.active else {
            return;
        };
        if !active.was_healthy || active.revision != self.progress.proven {
            let progress = Arc::make_mut(&mut self.progress);
            if let Some(active) = &mut progress.active {
                active.was_healthy = true;
                progress.proven = active.revision;
                progress.proven_at = active.sequence;
            }
        }
    }

    /// What the old revision had and the new one lacks becomes leftovers. `find_strays` finds those that no revision
    /// names.
    fn activate(&mut self, terms: &RemovalTerms) {
        let (old, orders) = (self.plan(), self.orders.clone());
        let new = orders
            .content
            .as_ref()
            .and_then(|content| content.plan.clone().ok());
        let targets = new.as_ref().map_or(&[][..], |plan| &plan.targets[..]);
        let mut memories = Vec::<Memory>::new();
        memories.resize_with(targets.len(), Memory::default);
        let transition = self.progress.transition_to(&orders.directive);
        let delivery = new
            .as_ref()
            .map(|new| self.progress.delivery_of(new, &orders.directive))
            .unwrap_or_default();
        let continued = self
            .progress
            .active
            .as_ref()
            .filter(|active| active.delivery == delivery)
            .map(|active| active.wave);
        let users = LazyCell::new(|| old.as_deref().map(mounts::users).unwrap_or_default());
        let progress = Arc::make_mut(&mut self.progress);
        let was_complete = progress
            .active
            .as_ref()
            .is_some_and(|active| active.is_complete);
        for (plan, (target, memory)) in old.iter().flat_map(|plan| {
            plan.targets
                .iter()
                .zip(&self.memories)
                .map(move |pair| (plan, pair))
        }) {
            match targets.binary_search_by(|other| other.id.cmp(&target.id)) {
                Ok(index) => memories[index] = memory.inherited(target, &targets[index]),
                Err(_) if target.is_observed() || memory.is_watched_by_name => {}
                Err(_) => {
                    let mut leftover = progress.leftover(
                        plan,
                        target,
                        was_complete || memory.uid.is_some(),
                        terms,
                    );
                    if mounts::is_mountable(&target.id) {
                        let ids = users.get(&target.id).into_iter().flatten().cloned();
                        leftover.users = ids.map(|id| User { id, heir: None }).collect();
                    }
                    progress.leftovers.insert(target.id.clone(), leftover);
                }
            }
        }
        for (target, memory) in targets.iter().zip(&mut memories) {
            memory.is_busy = self.occupied.contains_key(&target.id);
        }
        progress.leftovers.retain(|id, _| {
            targets
                .binary_search_by(|target| target.id.cmp(id))
                .is_err()
        });
        let is_wanted =
            |id: &Arc<ObjectId>| targets.binary_search_by(|target| target.id.cmp(id)).is_ok();
        for user in progress
            .leftovers
            .values_mut()
            .flat_map(|leftover| &mut leftover.users)
        {
            user.heir = terms
                .heir(&user.id)
                .or(user.heir.take())
                .filter(|_| !is_wanted(&user.id));
        }
        progress
            .settled
            .retain(|id, _| is_wanted(id) || progress.leftovers.contains_key(id));
        let revision = orders.directive.revision;
        let sequence = orders.directive.order_sequence();
        if let Some(old) = old.as_ref().filter(|_| continued.is_none()) {
            progress.runs.forget_hooks(old);
        }
        if let Some(new) = &new {
            progress
                .runs
                .begin(old.as_deref(), new, revision, transition);
        }
        let first_wave = targets
            .iter()
            .map(|target| target.turn.wave)
            .min()
            .unwrap_or_default();
        let first_wave = if new.as_ref().is_some_and(|new| new.has_hooks) {
            FIRST_WAVE
        } else {
            first_wave
        };
        // What the failed revision did in a later wave may be what keeps an earlier one ill.
        let is_install = matches!(delivery.kind, DeliveryKind::Install | DeliveryKind::Unknown);
        let is_rollback = matches!(transition, Transition::Rollback(_)) && !is_install;
        let reached = progress
            .active
            .as_ref()
            .filter(|_| is_rollback)
            .map(|active| active.wave);
        let wave = continued
            .or(reached)
            .map_or(first_wave, |reached| reached.max(first_wave));
        progress.active = orders.content.clone().map(|content| Active {
            content,
            revision,
            sequence,
            wave,
            delivery,
            is_complete: false,
            was_healthy: false,
        });

        (self.memories, self.since, self.epoch) = (memories, Instant::now(), self.epoch + 1);
        (self.attempts, self.kept, self.transient_since) = Default::default();
        self.fitted = None;
        self.fit_plan();
        self.clearings.clear();
        self.missing_kinds.clear();
        self.from_earlier_epochs += std::mem::take(&mut self.in_flight).iter().sum::<usize>();
        self.must_save = self.publish_progress().unwrap_or(self.must_save);
    }
}
