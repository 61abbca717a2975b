//! The events that an agent's report on an assignment makes.

use towline_common::model::states::AssignmentState;

use crate::fleet::{
    model::{event::Event, tx::Tx},
    records::{Assignment, AssignmentKey, Report},
};

/// `assignment` still has the report before this one.
pub(super) fn record_change_of_state(
    tx: &mut Tx,
    key: &AssignmentKey,
    assignment: &Assignment,
    report: &Report,
) {
    let state = report.state;
    let last = assignment.report.as_ref();
    let is_repeated = last.is_some_and(|it| it.state == state && it.sequence == report.sequence);
    let was_degraded = last.is_some_and(|last| last.state == AssignmentState::Degraded);
    let message = || report.status.decode().message;
    let event = match state {
        AssignmentState::Failed | AssignmentState::Diverged if !is_repeated => {
            Event::new(format!("Assignment{state}"), message())
        }
        AssignmentState::Degraded if !was_degraded => Event::new("AssignmentDegraded", message()),
        AssignmentState::Healthy if was_degraded => healthy_again(report),
        AssignmentState::Pending if was_degraded && is_well_while_held(assignment, report) => {
            healthy_again(report)
        }
        _ => return,
    };
    tx.record_state(event.on_assignment(key));
}

/// The agent held the same change back before, and no longer says that what runs is broken.
fn is_well_while_held(assignment: &Assignment, report: &Report) -> bool {
    assignment.withheld_directive().is_some() && report.is_held()
}

fn healthy_again(report: &Report) -> Event {
    let revision = report.status.decode().revision;
    Event::new(
        "AssignmentHealthyAgain",
        format!("revision {revision} is Healthy"),
    )
}

/// Unless the last report told of the same repair.
pub(super) fn record_repair(
    tx: &mut Tx,
    key: &AssignmentKey,
    assignment: &Assignment,
    report: &Report,
) {
    let repair_in = |report: &Report| report.status.decode().last_repair;
    let known = assignment.report.as_ref().and_then(repair_in);
    let Some(repair) = repair_in(report).filter(|repair| Some(repair) != known.as_ref()) else {
        return;
    };
    let message = match repair.count {
        0 | 1 => repair.message,
        repairs => format!("{repairs} repairs; the last: {}", repair.message),
    };
    tx.record_state(Event::new("DriftRepaired", message).on_assignment(key));
}
