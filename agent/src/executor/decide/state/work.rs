//! All that is known of one Work between passes, and how a new revision becomes the active one.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tokio::time::Instant;
use towline_common::model::{manifest::ObjectId, spec::removal::RemovalTerms};
use towline_proto::v1::{Directive, HealthRule};

use super::{
    desired::Desired,
    progress::{Active, Progress, Settled, fingerprint},
    tracked::{Retry, TrackedObject},
};
use crate::executor::decide::{
    helm::takeover::Stage,
    object::finding::Finding,
    plan::{
        ApplyPlan, FIRST_WAVE, Target, Wave,
        delivery::{Delivery, DeliveryKind},
        jobs::{Run, Transition},
    },
    prune::{candidate::User, mounts},
};

/// Only `progress` is saved. The rest is found again after a restart.
pub(crate) struct WorkState {
    /// Shared with the registry until it is changed.
    pub(crate) progress: Arc<Progress>,
    fitted: Option<FittedPlan>,
    /// One for each target of the active plan.
    pub(crate) objects: Vec<TrackedObject>,
    /// `objects` has UIDs that `progress` lacks.
    pub(crate) has_new_uids: bool,
    pub(crate) removals: HashMap<Arc<ObjectId>, RemovalAttempt>,
    /// The objects that were released instead of deleted, each with the reason.
    pub(crate) kept: Vec<(Arc<ObjectId>, String)>,
    /// By the index of the target that is blocked.
    pub(crate) blockers: BTreeMap<usize, Blocker>,
}

/// The plan that is carried out, with what it was made from.
struct FittedPlan {
    plan: Arc<ApplyPlan>,
    delivery: Delivery,
    health_rules: Vec<HealthRule>,
}

/// How the removal of one prune candidate is going.
#[derive(Default)]
pub(crate) struct RemovalAttempt {
    /// A request for it is in flight.
    pub(crate) is_busy: bool,
    /// The watch showed it at the last attempt, so if it no longer does there is no need to wait
    /// for the next.
    pub(crate) was_shown: bool,
    /// Why the last attempt did not finish.
    pub(crate) problem: Option<Retry<Finding>>,
}

/// A prune candidate that goes first, as it holds what a wanted object needs.
pub(crate) struct Blocker {
    pub(crate) id: Arc<ObjectId>,
    pub(crate) gone_at: Option<Instant>,
}

fn index_of(targets: &[Target], id: &Arc<ObjectId>) -> Option<usize> {
    targets.binary_search_by(|target| target.id.cmp(id)).ok()
}

impl WorkState {
    pub(crate) fn new(progress: Arc<Progress>, desired: &Desired) -> Self {
        let mut state = Self {
            progress,
            fitted: None,
            objects: Vec::new(),
            has_new_uids: false,
            removals: HashMap::new(),
            kept: Vec::new(),
            blockers: BTreeMap::new(),
        };
        state.fit_plan(desired);
        let targets = state.plan().map_or(0, |plan| plan.targets.len());
        state.objects.resize_with(targets, TrackedObject::default);
        state
    }

    /// The active revision's plan, fitted to its delivery and to the workspace's health rules.
    pub(crate) fn plan(&self) -> Option<Arc<ApplyPlan>> {
        self.fitted.as_ref().map(|fitted| fitted.plan.clone())
    }

    /// This copies the progress if it is shared, and the copy then counts as unsaved. So call it
    /// only to change something.
    pub(crate) fn progress_mut(&mut self) -> &mut Progress {
        Arc::make_mut(&mut self.progress)
    }

    pub(crate) fn object_mut(&mut self, id: &Arc<ObjectId>) -> Option<&mut TrackedObject> {
        let index = index_of(&self.fitted.as_ref()?.plan.targets, id)?;
        Some(&mut self.objects[index])
    }

    /// Whether this revision's object has been there, for a target of the active plan.
    pub(crate) fn was_applied(&self, id: &Arc<ObjectId>) -> bool {
        let index = self
            .fitted
            .as_ref()
            .and_then(|it| index_of(&it.plan.targets, id));
        index.is_some_and(|index| self.objects[index].was_applied)
    }

    /// Makes the plan again if what it rests on has changed. The targets keep their indexes.
    pub(crate) fn fit_plan(&mut self, desired: &Desired) {
        let Some(active) = &self.progress.active else {
            return;
        };
        let health_rules = &desired.directive.health_rules;
        let is_current = self.fitted.as_ref().is_some_and(|fitted| {
            fitted.delivery == active.delivery
                && fitted.health_rules == *health_rules
                && fitted
                    .plan
                    .late_after
                    .is_none_or(|wave| active.wave <= wave)
        });
        if is_current {
            return;
        }
        let old = self.plan();
        self.fitted = active.plan(health_rules).map(|plan| FittedPlan {
            plan,
            delivery: active.delivery,
            health_rules: health_rules.clone(),
        });
        if let (Some(old), Some(new)) = (old, self.plan()) {
            for (index, (old, new)) in old.targets.iter().zip(&new.targets).enumerate() {
                // A hook's second run is no repair of its first.
                if old.hash != new.hash {
                    self.objects[index].was_applied = false;
                    self.progress_mut().runs.by_hash.remove(&*old.hash);
                }
            }
        }
        for object in &mut self.objects {
            object.forget_examination();
        }
    }

    /// Whether an object of ours was last made or changed under this sequence.
    pub(crate) fn has_written(&self, sequence: u64) -> bool {
        let mut ours = self.objects.iter().filter(|object| object.uid.is_some());
        ours.any(|object| object.written_at == Some(sequence))
    }

    /// Has the active revision go on under a later directive for the same content.
    pub(crate) fn renumber(&mut self, directive: &Directive) {
        let sequence = directive.desired_sequence();
        let is_behind = self
            .progress
            .active
            .as_ref()
            .is_some_and(|active| active.sequence != sequence);
        if is_behind && let Some(active) = &mut self.progress_mut().active {
            active.revision = directive.revision;
            active.sequence = sequence;
        }
    }

    /// Makes `desired` the active revision. What the old one had and the new one lacks becomes
    /// prune candidates.
    ///
    /// `is_busy` says whether a request for an object is still in flight.
    pub(crate) fn activate(
        &mut self,
        desired: &Desired,
        terms: &RemovalTerms,
        is_busy: impl Fn(&ObjectId) -> bool,
    ) {
        let before = self.progress.before.as_ref().unwrap_or(&self.progress);
        let before = before.clone();
        let old = self.plan();
        let new = desired
            .content
            .as_ref()
            .and_then(|content| content.plan.as_deref().ok());
        let targets = new.map_or(&[][..], |plan| &plan.targets[..]);
        let mut objects = Vec::new();
        objects.resize_with(targets.len(), TrackedObject::default);
        if let Some(old) = &old {
            self.carry_over(old, targets, &mut objects, terms);
        }
        for (target, object) in targets.iter().zip(&mut objects) {
            object.is_busy = is_busy(&target.id);
        }
        let progress = self.progress_mut();
        drop_wanted_candidates(progress, targets, terms);
        begin_revision(progress, old.as_deref(), new, desired);
        progress.is_leaving = desired.content.is_none();
        progress.before = Some(before);

        self.objects = objects;
        self.removals = HashMap::new();
        self.kept = Vec::new();
        self.blockers.clear();
        self.fitted = None;
        self.fit_plan(desired);
    }

    /// Passes what is known of each of the old plan's objects to its new target, or makes it a
    /// prune candidate.
    fn carry_over(
        &mut self,
        old: &ApplyPlan,
        targets: &[Target],
        objects: &mut [TrackedObject],
        terms: &RemovalTerms,
    ) {
        let users = LazyCell::new(|| mounts::users(old));
        let progress = Arc::make_mut(&mut self.progress);
        let was_complete = progress
            .active
            .as_ref()
            .is_some_and(|active| active.is_complete);
        for (target, object) in old.targets.iter().zip(&self.objects) {
            if let Some(index) = index_of(targets, &target.id) {
                objects[index] = object.inherited(target, &targets[index]);
                continue;
            }
            if target.is_observed() || object.is_watched_by_name {
                continue;
            }
            let was_ours = was_complete || object.uid.is_some();
            let mut candidate = progress.prune_candidate(old, target, was_ours, terms);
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

    /// The active revision is Healthy, and nothing is left of earlier ones.
    pub(crate) fn note_healthy(&mut self) {
        let Some(active) = &self.progress.active else {
            return;
        };
        if active.was_healthy && active.revision == self.progress.last_healthy_revision {
            return;
        }
        let progress = self.progress_mut();
        if let Some(active) = &mut progress.active {
            active.was_healthy = true;
            progress.last_healthy_revision = active.revision;
            progress.last_healthy_sequence = active.sequence;
        }
    }

    pub(crate) fn record_uids(&mut self) {
        let known = self
            .objects
            .iter()
            .filter_map(|object| object.uid.as_deref());
        let mut uids: Vec<_> = known.map(fingerprint).collect();
        uids.sort_unstable();
        if *self.progress.uids != uids {
            self.progress_mut().uids = uids.into();
        }
        self.has_new_uids = false;
    }

    /// Returns whether the Work needs another pass: the hooks before this one have been decided
    /// already, and its outcome bears on them.
    #[must_use]
    pub(crate) fn record_run(&mut self, target: &Target, run: Option<Run>) -> bool {
        if self.progress.runs.by_hash.get(&*target.hash) == run.as_ref() {
            return false;
        }
        let runs = &mut self.progress_mut().runs.by_hash;
        match run {
            Some(run) => runs.insert(target.hash.to_string(), run),
            None => runs.remove(&*target.hash),
        };
        target.hook.is_some()
    }

    pub(crate) fn record_settled(&mut self, target: &Target, record: Settled) {
        if self.progress.settled.get(&target.id) != Some(&record) {
            self.progress_mut()
                .settled
                .insert(target.id.clone(), record);
        }
    }

    /// The workload has to settle afresh.
    pub(crate) fn unsettle(&mut self, index: usize, target: &Target) {
        self.objects[index].stop_settling();
        if self.progress.settled.contains_key(&target.id) {
            self.progress_mut().settled.remove(&target.id);
        }
    }
}

/// An object that a revision brings back is no longer to be pruned, or to go to another Work.
fn drop_wanted_candidates(progress: &mut Progress, targets: &[Target], terms: &RemovalTerms) {
    let is_wanted = |id: &Arc<ObjectId>| index_of(targets, id).is_some();
    progress.prune_candidates.retain(|id, _| !is_wanted(id));
    for candidate in progress.prune_candidates.values_mut() {
        for user in &mut candidate.users {
            if is_wanted(&user.id) {
                user.new_owner = None;
            } else if let Some(new_owner) = terms.new_owner(&user.id) {
                user.new_owner = Some(new_owner);
            }
        }
    }
    progress
        .settled
        .retain(|id, _| is_wanted(id) || progress.prune_candidates.contains_key(id));
}

/// Replaces the active revision, and works out the delivery and the wave at which the new one
/// starts.
fn begin_revision(
    progress: &mut Progress,
    old: Option<&ApplyPlan>,
    new: Option<&ApplyPlan>,
    desired: &Desired,
) {
    let directive = &desired.directive;
    let transition = progress.transition_to(directive);
    let delivery = new
        .map(|new| progress.delivery_of(new, directive))
        .unwrap_or_default();
    let continues_delivery = progress
        .active
        .as_ref()
        .is_some_and(|active| active.delivery == delivery);
    if !continues_delivery && let Some(old) = old {
        progress.runs.forget_hooks(old);
    }
    if let Some(new) = new {
        progress
            .runs
            .begin(old, new, directive.revision, transition);
    }
    // What the failed revision did in a later wave may be what keeps an earlier one unhealthy.
    let is_install = matches!(delivery.kind, DeliveryKind::Install | DeliveryKind::Unknown);
    let is_rollback = matches!(transition, Transition::Rollback(_)) && !is_install;
    let mut wave = new.map(first_wave).unwrap_or_default();
    if (continues_delivery || is_rollback)
        && let Some(active) = &progress.active
    {
        wave = wave.max(active.wave);
    }
    let is_next_revision = progress
        .active
        .as_ref()
        .is_some_and(|active| active.revision != directive.revision);
    if let Some(takeover) = &mut progress.takeover
        && takeover.stage == Stage::Done
        && is_next_revision
    {
        Arc::make_mut(takeover).objects = Vec::new();
    }
    progress.active = desired.content.clone().map(|content| Active {
        content,
        revision: directive.revision,
        sequence: directive.desired_sequence(),
        wave,
        delivery,
        has_objects: false,
        is_complete: false,
        was_healthy: false,
    });
}

fn first_wave(plan: &ApplyPlan) -> Wave {
    if plan.has_hooks {
        return FIRST_WAVE;
    }
    let waves = plan.targets.iter().map(|target| target.apply_order.wave);
    waves.min().unwrap_or_default()
}
