//! Goes through the objects that a Work wants, in their order: opens waves, and decides on
//! requests.

mod capacity;
pub(crate) mod health;
mod jobs;
mod object;

use std::{sync::Arc, time::Duration};

use towline_common::model::{manifest::ObjectId, states::ObjectState};

use super::{
    Pass, Unhealthy,
    request::{ApplyRequest, Attempt, Planned, WriteContext},
    snapshot::{ApplySnapshot, WatchState},
    summary::ObjectReport,
};
use crate::executor::decide::{
    apply::{
        install::InstallSign,
        step::{Action, Hold},
    },
    helm::takeover::must_look,
    object::{
        finding::{CHECKING, Finding},
        live::Live,
        text::JsonText,
    },
    plan::{
        ApplyPlan, FIRST_WAVE, Role, Target, Wave,
        delivery::{Delivery, DeliveryKind},
        waves::{TargetStatus, Waves},
    },
    state::{progress::Active, work::WorkState},
};

/// So long a custom resource whose CRD has just been applied keeps later tiers waiting.
const DEFINITION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct ApplyDecision {
    pub(crate) requests: Vec<Planned<Box<ApplyRequest>>>,
    /// Every object has been applied.
    pub(crate) is_applied: bool,
    /// The kind of the delivery has just been found. The Work goes no further until that has been
    /// saved.
    pub(crate) must_save: bool,
}

/// How far one object has got.
#[derive(Clone, Copy, PartialEq)]
enum Applied {
    Yes,
    /// It has had its chance for now, so later tiers go ahead.
    Tried,
    Untried,
}

/// What the objects before this one in the order mean for it.
#[derive(Clone, Copy)]
struct Gate {
    hold: Option<Hold>,
    waits_for_tier: bool,
}

/// One object whose kind is served, with what any request for it is made from.
struct Object<'a> {
    index: usize,
    target: &'a Target,
    gate: Gate,
    live: Option<&'a Arc<Live>>,
    /// It is ours, and was written from this revision's manifest.
    is_current: bool,
    /// The manifest that it was last given, if that was another and is known.
    former: Option<JsonText>,
}

/// The decision while it is being made.
struct Applier<'a> {
    snapshot: &'a ApplySnapshot<'a>,
    plan: &'a Arc<ApplyPlan>,
    state: &'a mut WorkState,
    pass: &'a mut Pass,
    /// Gathered while it is not known whether a Work with hooks or a chart is new to the cluster.
    signs: Option<Vec<InstallSign>>,
    decision: ApplyDecision,
}

pub(crate) fn decide_apply(
    snapshot: &ApplySnapshot<'_>,
    state: &mut WorkState,
    pass: &mut Pass,
) -> ApplyDecision {
    let (Some(plan), Some(active)) = (state.plan(), state.progress.active.clone()) else {
        return ApplyDecision {
            is_applied: true,
            ..ApplyDecision::default()
        };
    };
    let mut applier = Applier {
        snapshot,
        plan: &plan,
        state,
        pass,
        signs: None,
        decision: ApplyDecision::default(),
    };
    if plan.tells_installs() && active.delivery.kind == DeliveryKind::Unknown {
        applier.signs = Some(Vec::new());
    }
    let may_start = applier.may_start(active.delivery.kind);
    let waves = applier.decide_waves(active.wave, may_start);
    applier.record_progress(&active, &waves, may_start);
    applier.decision
}

impl Applier<'_> {
    /// Whether the first wave may open.
    fn may_start(&mut self, delivery: DeliveryKind) -> bool {
        if self.plan.tells_installs() && delivery == DeliveryKind::Unknown || self.awaits_look() {
            return false;
        }
        // After a crash the objects of an unsaved install or takeover would be found, and its last
        // steps never taken.
        let is_first = self.plan.has_hooks && delivery == DeliveryKind::Install
            || self.state.progress.is_taking_over();
        if is_first && !self.snapshot.is_revision_saved {
            self.pass.wait_for_save();
            return false;
        }
        true
    }

    fn awaits_look(&self) -> bool {
        must_look(self.plan, self.state.progress.takeover.as_deref())
    }

    fn decide_waves(&mut self, open: Wave, may_start: bool) -> Waves {
        let plan = self.plan;
        let mut waves = Waves::new(open);
        let mut are_tried = true;
        for group in plan.groups() {
            let mut targets = group.iter().map(|index| &plan.targets[*index]);
            let first = targets.find(|target| target.role != Role::Dormant);
            let is_open = may_start && first.is_some_and(|first| waves.reach(plan, first));
            let hold = if self.snapshot.desired.directive.suspend {
                Some(Hold::Suspended)
            } else if self.snapshot.is_stopped {
                Some(Hold::Frozen)
            } else if !may_start {
                Some(Hold::Delivery)
            } else if !is_open {
                Some(Hold::Wave)
            } else {
                None
            };
            let gate = Gate {
                hold,
                waits_for_tier: !are_tried,
            };
            for &index in group {
                let target = &plan.targets[index];
                if target.role == Role::Dormant {
                    let message = "it is a hook for other deliveries than this";
                    let finding = Finding::new(ObjectState::Healthy, "NotRun", message);
                    self.pass
                        .reports
                        .push(ObjectReport::wanted(target.id.clone(), finding));
                    continue;
                }
                let (report, applied) = self.decide_target(index, gate);
                let is_healthy = report.finding.state == ObjectState::Healthy;
                if !is_healthy {
                    self.pass.unhealthy.push(Unhealthy {
                        target: index,
                        report: self.pass.reports.len(),
                    });
                }
                are_tried &= applied != Applied::Untried;
                let status = TargetStatus {
                    is_applied: applied == Applied::Yes,
                    is_healthy,
                };
                waves.count(target, status);
                self.pass.reports.push(report);
            }
        }
        waves
    }

    fn decide_target(&mut self, index: usize, gate: Gate) -> (ObjectReport, Applied) {
        let snapshot = self.snapshot;
        let target = &self.plan.targets[index];
        let (finding, applied, sign) = match &snapshot.sources[snapshot.objects[index].source] {
            WatchState::Served(view) => return self.decide_object(index, view, gate),
            WatchState::Unavailable(error) => {
                let finding = Finding::of_error(error, &ObjectId::default());
                (finding, Applied::Tried, InstallSign::Unreadable)
            }
            WatchState::Starting => {
                self.pass.is_transient = true;
                let finding = Finding::progressing(CHECKING, "it has not been looked at yet");
                (finding, Applied::Untried, InstallSign::NotReadYet)
            }
            WatchState::NotServed => {
                let is_coming = self.plan.has_definitions()
                    && !self.pass.is_due(snapshot.active_since + DEFINITION_TIMEOUT);
                let applied = if is_coming {
                    Applied::Untried
                } else {
                    Applied::Tried
                };
                let collection = &self.plan.collections[target.collection];
                let message = format!(
                    "the cluster does not serve {} in {}; is its CRD installed?",
                    collection.kind, collection.api_version
                );
                (
                    Finding::progressing("KindNotServed", message),
                    applied,
                    InstallSign::Absent,
                )
            }
        };
        let tracked = &mut self.state.objects[index];
        tracked.stop_settling();
        tracked.is_watched_since_settled = false;
        if let Some(signs) = &mut self.signs
            && target.shows_install()
        {
            signs.push(sign);
        }
        (ObjectReport::wanted(target.id.clone(), finding), applied)
    }

    fn settle_time(&self, target: &Target) -> Duration {
        target
            .settings
            .policy
            .settle
            .unwrap_or(self.snapshot.default_settle)
    }

    /// Adds a request, unless one for the object is in flight. `changed_by` makes it a repair.
    fn request(
        &mut self,
        object: &Object<'_>,
        action: Action,
        changed_by: Option<String>,
        attempt: Attempt,
    ) {
        let Object { index, target, .. } = *object;
        let tracked = &self.state.objects[index];
        if tracked.is_busy {
            return;
        }
        let progress = &self.state.progress;
        let active = progress.active.as_ref();
        let run = progress.runs.by_hash.get(&*target.hash);
        let context = WriteContext {
            plan: self.plan.clone(),
            sequence: active.map_or(0, |active| active.sequence),
            revision: active.map_or(0, |active| active.revision),
            is_repair: changed_by.is_some(),
            is_rollback: self.snapshot.desired.directive.rollback.is_some(),
            may_write: object.is_current
                && object.gate.hold.is_none()
                && !target.is_observed()
                && !target.creates_only(),
            is_autoscaled: tracked.is_autoscaled(),
            has_prune_candidates: !progress.prune_candidates.is_empty(),
            settle: self.settle_time(target),
            job_uid: run.map(|run| run.uid.clone()).unwrap_or_default(),
            former: object.former.clone(),
        };
        let request = ApplyRequest {
            context,
            index,
            action,
            live: object.live.cloned(),
            changed_by,
        };
        self.decision.requests.push(Planned {
            request: Box::new(request),
            source: self.snapshot.objects[index].source,
            attempt,
        });
    }

    /// `before` is the active revision as the pass found it.
    fn record_progress(&mut self, before: &Active, waves: &Waves, may_start: bool) {
        let wave = waves.end(self.plan);
        // A step forward may finish hooks that were already decided, or make them due again.
        let must_look_again = self.plan.has_hooks && wave != before.wave;
        if must_look_again {
            self.pass.is_transient = true;
            self.pass.requeue_now = true;
        }
        let is_applied =
            waves.are_applied && may_start && !must_look_again && self.plan.late_after.is_none();
        let has_advanced = wave != before.wave || is_applied && !before.is_complete;
        if has_advanced && let Some(active) = &mut self.state.progress_mut().active {
            active.wave = wave;
            active.is_complete |= is_applied;
        }
        self.note_first_object(before);
        if let Some(signs) = self.signs.take()
            && !self.awaits_look()
        {
            self.learn_delivery(before.delivery, &signs);
        }
        if is_applied && self.state.has_new_uids {
            self.state.record_uids();
        }
        self.decision.is_applied = is_applied;
    }

    fn note_first_object(&mut self, before: &Active) {
        let is_install = before.delivery.kind == DeliveryKind::Install;
        if self.plan.release.is_none() || !is_install || before.has_objects {
            return;
        }
        let mut objects = self.plan.targets.iter().zip(&self.state.objects);
        if objects.any(|(target, tracked)| !target.is_foundation() && tracked.uid.is_some())
            && let Some(active) = &mut self.state.progress_mut().active
        {
            active.has_objects = true;
        }
    }

    /// Settles whether the Work is new to the cluster, if its objects tell.
    fn learn_delivery(&mut self, delivery: Delivery, signs: &[InstallSign]) {
        let is_rollback = self.snapshot.desired.directive.rollback.is_some();
        let Some(kind) = delivery.kind_from_signs(signs, is_rollback) else {
            self.pass.is_transient |= signs.contains(&InstallSign::NotReadYet);
            return;
        };
        let kind = if self.state.progress.is_taking_over() {
            kind.over_release()
        } else {
            kind
        };
        if let Some(active) = &mut self.state.progress_mut().active {
            active.delivery.kind = kind;
            active.wave = FIRST_WAVE;
        }
        self.decision.must_save = true;
        self.pass.is_transient = true;
        self.pass.requeue_now = true;
    }
}
