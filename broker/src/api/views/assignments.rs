//! Assignments, and the choices that led to them, as the API shows them.

use towline_common::model::{bundle::Digest, clock::Time, states::HELD};
use towline_proto::v1::{self, AssignmentStatus};

use super::holds::{held_by, hold_view};
use crate::{
    fleet::{
        assignment::status::{explain_override, live_answer, shown_override},
        hold::active::{Hold, holds_on_assignment},
        model::{
            assignment_state::{Connectivity, StatusOverride, state_of},
            fleet::Fleet,
            message::{Hint, Message},
        },
        placement::explain::explain_not_chosen,
        records::{Assignment, AssignmentKey, Cluster, Divergence, Key, WithheldChange, Work},
        retention::successors::describe_retention,
    },
    hints::message_text,
};

/// It lacks a long list of objects, which [`shown_objects`] names.
pub(crate) fn assignment_view(
    fleet: &Fleet,
    key: &AssignmentKey,
    assignment: &Assignment,
) -> v1::Assignment {
    let work = fleet.works.get(&key.work_key());
    let mut status = status_view(fleet, key, assignment);
    let holds = holds_on_assignment(fleet, key, assignment, Time::now());
    status.holds = holds.iter().map(hold_view).collect();
    // A freeze of the whole Work stops its rollout before the turn comes at which it would be met.
    let is_frozen = || {
        let is_freeze = |hold: &Hold<'_>| matches!(hold, Hold::Freeze(_));
        status.reason == "AwaitingTurn" && holds.iter().any(is_freeze)
    };
    if assignment.withheld_change() == Some(WithheldChange::Removal) {
        status.reason = HELD.into();
        status.message = format!("its removal is {}", held_by(&status.holds));
    } else if status.reason == HELD || is_frozen() {
        status.reason = HELD.into();
        status.message = format!("{}; {}", held_by(&status.holds), status.message);
    } else if assignment.retained {
        status.reason = "WaitingForSuccessor".into();
        status.message = describe_retention(fleet, key);
    } else if work.is_some_and(|work| work.revived) {
        let text = "a restore of the cluster has brought it back";
        let hint = Hint::SeeWorkStatus {
            work: key.work.clone(),
        };
        status.reason = "Revived".into();
        status.message = message_text(Message::with_hint(text, hint));
    }
    let digest = assignment.digest().filter(|_| assignment.has_content());
    v1::Assignment {
        metadata: Some(v1::Metadata {
            name: format!("{}@{}", key.work, key.cluster.name),
            workspace: key.cluster.workspace.to_string(),
            ..Default::default()
        }),
        spec: Some(v1::AssignmentSpec {
            work: key.work.to_string(),
            cluster: key.cluster.name.to_string(),
            revision: assignment.revision().unwrap_or_default(),
            digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
            stage: work.map_or("", |work| work.stage_name(assignment)).into(),
        }),
        status: Some(status),
    }
}

/// The agent's report, less whatever the broker knows better.
fn status_view(fleet: &Fleet, key: &AssignmentKey, assignment: &Assignment) -> AssignmentStatus {
    let connectivity = fleet.connectivity(&key.cluster);
    let report = assignment.report.as_ref();
    let mut status = report.map(|it| it.status.decode()).unwrap_or_default();
    status.update_time = report.map(|report| report.time.into());
    status.state = state_of(assignment, connectivity).to_string();
    let Some(cause) = shown_override(assignment, connectivity) else {
        return status;
    };
    let explanation = explain_override(fleet, key, assignment, cause);
    status.reason = explanation.reason.into();
    status.message = message_text(explanation.message);
    if cause == StatusOverride::Diverged
        && let Some(cluster) = fleet.clusters.get(&key.cluster)
        && let Some(held) = cluster.diverged_works.get(&key.work)
    {
        status.revision = held.revision;
        status.digest = held.digest.to_string();
    }
    if assignment.divergence == Some(Divergence::Decided) {
        // The stored report is from before the revision that the cluster holds.
        status.revision = 0;
        status.digest.clear();
    }
    if let Some(breach) = &assignment.breach {
        status.checks = breach.decode().checks;
    }
    if !are_objects_current(assignment, connectivity, cause) {
        status.objects = Vec::new();
        status.healthy_objects = 0;
        status.total_objects = 0;
        if assignment.breach.is_none() {
            status.checks = Vec::new();
        }
    }
    status
}

/// Objects that were checked at another time, or against another revision, would read as green.
fn are_objects_current(
    assignment: &Assignment,
    connectivity: Connectivity,
    cause: StatusOverride,
) -> bool {
    let has_failed_trial = matches!(
        cause,
        StatusOverride::TimedOut | StatusOverride::CheckFailed
    );
    (has_failed_trial || cause.is_a_wait()) && live_answer(assignment, connectivity).is_some()
}

/// The stored list of objects that belongs in an assignment's view, if any does.
pub(crate) fn shown_objects(
    fleet: &Fleet,
    key: &AssignmentKey,
    assignment: &Assignment,
) -> Option<Digest> {
    let objects = assignment.report.as_ref()?.objects?;
    let connectivity = fleet.connectivity(&key.cluster);
    let cause = shown_override(assignment, connectivity);
    let is_shown = cause.is_none_or(|cause| are_objects_current(assignment, connectivity, cause));
    is_shown.then_some(objects)
}

pub(crate) fn choice_view(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    at: &Key,
    cluster: &Cluster,
) -> v1::Choice {
    let mut choice = v1::Choice {
        cluster: at.name.to_string(),
        ..Default::default()
    };
    match explain_not_chosen(fleet, key, work, at, cluster) {
        None => choice.chosen = true,
        Some(explanation) => {
            choice.reason = explanation.reason.into();
            choice.message = message_text(explanation.message);
        }
    }
    choice
}
