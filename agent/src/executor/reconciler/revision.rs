//! Decides when the latest orders become the active revision.

use std::{cell::LazyCell, sync::Arc};

use tokio::time::Instant;
use towline_common::model::{
    manifest::ObjectId,
    spec::removal::RemovalTerms,
    states::{AssignmentState, Capability},
};
use towline_proto::v1::Directive;

use super::{Pass, Reconciler, report::StatusOverride};
use crate::{
    executor::decide::{
        plan::{FIRST_WAVE, delivery::DeliveryKind, jobs::Transition},
        prune::{candidate::User, mounts},
        state::{
            desired::{Desired, account},
            progress::Active,
            tracked::TrackedObject,
        },
    },
    work::WorkKey,
};

impl Reconciler {
    /// Makes the latest orders the active ones, or says what holds them back.
    pub(super) fn advance(&mut self, pass: &mut Pass) -> Option<StatusOverride> {
        let held_back = self.obstacle(pass);
        let desired = self.desired.clone();
        let Directive { revision, .. } = &desired.directive;
        let sequence = &desired.directive.order_sequence();
        if held_back.is_none() {
            let is_active = self
                .progress
                .active
                .as_ref()
                .map(|active| active.content.digest())
                == desired.content.as_ref().map(|content| content.digest());
            if !is_active && let Ok(terms) = RemovalTerms::of(&desired.directive) {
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
        self.account = account(&desired.directive, plan.as_deref())
            .unwrap_or_else(|_| plan.as_ref()?.account.clone());
        held_back
    }

    fn obstacle(&self, pass: &mut Pass) -> Option<StatusOverride> {
        let Desired {
            directive, content, ..
        } = &*self.desired;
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
        if self.desired.is_disputed() {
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
        pass.waits_on_registry = true;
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
        if !active.was_healthy || active.revision != self.progress.last_healthy_revision {
            let progress = Arc::make_mut(&mut self.progress);
            if let Some(active) = &mut progress.active {
                active.was_healthy = true;
                progress.last_healthy_revision = active.revision;
                progress.last_healthy_sequence = active.sequence;
            }
        }
    }

    /// What the old revision had and the new one lacks becomes leftovers. `find_strays` finds those that no revision
    /// names.
    fn activate(&mut self, terms: &RemovalTerms) {
        let (old, desired) = (self.plan(), self.desired.clone());
        let new = desired
            .content
            .as_ref()
            .and_then(|content| content.plan.clone().ok());
        let targets = new.as_ref().map_or(&[][..], |plan| &plan.targets[..]);
        let mut memories = Vec::<TrackedObject>::new();
        memories.resize_with(targets.len(), TrackedObject::default);
        let transition = self.progress.transition_to(&desired.directive);
        let delivery = new
            .as_ref()
            .map(|new| self.progress.delivery_of(new, &desired.directive))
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
                    let mut candidate = progress.prune_candidate(
                        plan,
                        target,
                        was_complete || memory.uid.is_some(),
                        terms,
                    );
                    if mounts::is_mountable(&target.id) {
                        let ids = users.get(&target.id).into_iter().flatten().cloned();
                        candidate.users = ids
                            .map(|id| User {
                                id,
                                new_owner: None,
                            })
                            .collect();
                    }
                    progress
                        .prune_candidates
                        .insert(target.id.clone(), candidate);
                }
            }
        }
        for (target, memory) in targets.iter().zip(&mut memories) {
            memory.is_busy = self.occupied.contains_key(&target.id);
        }
        progress.prune_candidates.retain(|id, _| {
            targets
                .binary_search_by(|target| target.id.cmp(id))
                .is_err()
        });
        let is_wanted =
            |id: &Arc<ObjectId>| targets.binary_search_by(|target| target.id.cmp(id)).is_ok();
        for user in progress
            .prune_candidates
            .values_mut()
            .flat_map(|candidate| &mut candidate.users)
        {
            user.new_owner = terms
                .heir(&user.id)
                .or(user.new_owner.take())
                .filter(|_| !is_wanted(&user.id));
        }
        progress
            .settled
            .retain(|id, _| is_wanted(id) || progress.prune_candidates.contains_key(id));
        let revision = desired.directive.revision;
        let sequence = desired.directive.order_sequence();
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
            .map(|target| target.apply_order.wave)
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
        progress.active = desired.content.clone().map(|content| Active {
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
