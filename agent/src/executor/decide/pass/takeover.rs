//! Decides the next step in taking over a Helm release, and what to report of it.

use std::sync::Arc;

use towline_common::model::{
    manifest::ObjectId,
    states::{HELD, ObjectState},
};
use towline_proto::v1::Directive;

use super::{Pass, summary::ObjectReport};
use crate::executor::decide::{
    helm::takeover::{RecordAction, Stage, Takeover, left_message, must_look, records_id},
    object::{finding::Finding, release::ReleaseName},
    plan::{ApplyPlan, Role},
    state::work::WorkState,
};

/// What must be done before the Work is Healthy, or removed.
pub(crate) struct RecordRequest {
    pub(crate) action: RecordAction,
    pub(crate) release: ReleaseName,
}

pub(crate) fn decide_takeover(
    directive: &Directive,
    state: &mut WorkState,
    pass: &mut Pass,
) -> Option<RecordRequest> {
    let plan = state.plan();
    let plan = plan.as_deref();
    let is_over = |it: &Arc<Takeover>| !it.is_under_way() && it.is_abandoned_by(plan);
    if state.progress.takeover.as_ref().is_some_and(is_over) {
        state.progress_mut().takeover = None;
    }
    let Some(takeover) = state.progress.takeover.as_deref() else {
        let release = plan
            .filter(|plan| must_look(plan, None))?
            .release
            .as_ref()?;
        return Some(RecordRequest {
            action: RecordAction::Look,
            release: release.name.clone(),
        });
    };
    let action = match plan.filter(|_| !takeover.is_abandoned_by(plan)) {
        Some(plan) => next_action(takeover, plan, state, pass)?,
        None if takeover.stage == Stage::Hidden && deletes_adopted(directive) => {
            RecordAction::Delete
        }
        // Even from `Found`, as a crash may have come between hiding them and saving that.
        None => RecordAction::GiveBack,
    };
    (!directive.suspend).then(|| RecordRequest {
        action,
        release: takeover.release.clone(),
    })
}

/// Whether the adopted objects go. In all other cases they are released, and so Helm's again.
fn deletes_adopted(directive: &Directive) -> bool {
    let is_taken_back = directive.rollback.is_some() || directive.missed_rollback.is_some();
    let tombstone = directive.tombstone.as_ref();
    tombstone.is_some_and(|tombstone| !tombstone.keep_resources && !is_taken_back)
}

fn next_action(
    takeover: &Takeover,
    plan: &ApplyPlan,
    state: &WorkState,
    pass: &mut Pass,
) -> Option<RecordAction> {
    let release = &takeover.release;
    match takeover.stage {
        Stage::Absent => None,
        Stage::Found => {
            if let Some(obstacle) = takeover.obstacle(plan) {
                let message = format!("{release} is not taken over, as {obstacle}");
                warn(pass, records_id(release), "NotTakenOver", message);
                return None;
            }
            has_all_objects(takeover, plan, state).then_some(RecordAction::Hide)
        }
        Stage::Hidden | Stage::Done => {
            for id in takeover.left(plan) {
                warn(pass, id.clone(), "LeftByHelm", left_message(release));
            }
            let is_lasting = takeover.stage == Stage::Hidden && state.progress.was_healthy();
            is_lasting.then_some(RecordAction::Delete)
        }
    }
}

/// Objects that are new do not count, as Helm could not delete them.
fn has_all_objects(takeover: &Takeover, plan: &ApplyPlan, state: &WorkState) -> bool {
    if takeover.objects.is_empty() {
        return state.progress.was_healthy();
    }
    let mut targets = takeover.objects.iter().flat_map(|id| plan.matching(id));
    targets.all(|target| target.role == Role::Dormant || state.was_applied(&target.id))
}

fn warn(pass: &mut Pass, id: ObjectId, reason: &'static str, message: String) {
    let finding = Finding::new(ObjectState::Kept, reason, &message);
    pass.reports.push(ObjectReport {
        warning: Some(message),
        ..ObjectReport::leaving(Arc::new(id), finding)
    });
}

/// Reports a request that has yet to succeed. `problem` is why its last attempt failed.
pub(crate) fn report_request(request: &RecordRequest, problem: Option<&Finding>, pass: &mut Pass) {
    let release = &request.release;
    let message = match request.action {
        RecordAction::Look => format!("looking for {release}"),
        RecordAction::Hide | RecordAction::Delete => format!("taking over {release}"),
        RecordAction::GiveBack => format!("giving back {release}"),
    };
    pass.is_transient |= problem.is_none();
    let finding = problem
        .cloned()
        .unwrap_or_else(|| Finding::progressing("TakingOver", message));
    let id = Arc::new(records_id(release));
    pass.reports.push(ObjectReport::leaving(id, finding));
}

/// Reports a request that a hold keeps from being sent.
pub(crate) fn report_held(request: &RecordRequest, pass: &mut Pass) {
    let message = "a hold keeps them from being changed";
    let finding = Finding::new(ObjectState::Pending, HELD, message);
    let id = Arc::new(records_id(&request.release));
    pass.reports.push(ObjectReport::leaving(id, finding));
}

/// Whether the request may be sent. Records are deleted only once all that they told is saved.
pub(crate) fn may_send(request: &RecordRequest, is_saved: bool, pass: &mut Pass) -> bool {
    let must_wait = request.action == RecordAction::Delete && !is_saved;
    if must_wait {
        pass.wait_for_save();
    }
    !must_wait
}

/// Takes in a request that has succeeded. `found` are the objects of the release, if the request
/// looked for one and there is one.
pub(crate) fn record_outcome(
    request: RecordRequest,
    found: Option<Vec<ObjectId>>,
    state: &mut WorkState,
) {
    let progress = state.progress_mut();
    let stage = match request.action {
        RecordAction::Look => {
            if found.is_some()
                && let Some(active) = &mut progress.active
            {
                active.delivery.kind = active.delivery.kind.over_release();
            }
            progress.takeover = Some(Arc::new(Takeover {
                release: request.release,
                stage: if found.is_some() {
                    Stage::Found
                } else {
                    Stage::Absent
                },
                objects: found.unwrap_or_default(),
            }));
            return;
        }
        RecordAction::GiveBack => {
            progress.takeover = None;
            return;
        }
        RecordAction::Hide => Stage::Hidden,
        RecordAction::Delete => Stage::Done,
    };
    if let Some(takeover) = &mut progress.takeover {
        Arc::make_mut(takeover).stage = stage;
    }
}
