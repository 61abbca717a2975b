//! Stops a change that was decided before a hold began, and that the cluster has not started.

use std::time::Duration;

use towline_common::model::clock::Time;
use towline_proto::v1::Directive;

use crate::fleet::{
    hold::{
        active::pin_on,
        barrier::{Barrier, Wait},
    },
    model::{fleet::Fleet, held_work::HeldWork, tx::Tx},
    records::{Assignment, AssignmentKey, Desired, WithheldDirective},
};

/// For an agent that holds a change back when the broker sees no cause, as at a window's edge.
const RETRY_DELAY: Duration = Duration::from_secs(5);

fn barrier_at(fleet: &Fleet, key: &AssignmentKey, now: Time) -> Barrier {
    let work = fleet.works.get(&key.work_key());
    work.map_or_else(Barrier::default, |it| Barrier::at(fleet, key, it, now))
}

/// What its directive would wait for, if the agent had the revision `agent_has` in its place. A
/// suspension always goes out, and so does content that the cluster has run, as its agent may have
/// lost it.
fn wait_to_send(
    tx: &Tx,
    key: &AssignmentKey,
    assignment: &Assignment,
    agent_has: Option<u32>,
) -> Option<Wait> {
    if assignment.suspend {
        return None;
    }
    // Only the step to the pinned revision passes a pin.
    let pinned = pin_on(tx, key, assignment).map(|pin| pin.revision);
    let is_the_step = assignment.desired.revision() == pinned && agent_has != pinned;
    let for_pin = (pinned.is_some() && !is_the_step).then(Wait::default);
    let wait = barrier_at(tx, key, tx.now).to_directive(assignment.has_urgent_directive());
    wait.or(for_pin).filter(|_| !assignment.has_started())
}

/// A tombstone may have been meant to arrive with a Work that takes its objects over. So it waits
/// while a Work that is new to the cluster is withheld.
fn wait_for_successor(tx: &Tx, key: &AssignmentKey, assignment: &Assignment) -> Option<Wait> {
    let deletes = Desired::Remove {
        keep_resources: false,
    };
    if assignment.desired != deletes || tx.withheld.is_empty() {
        return None;
    }
    let is_new = Some(WithheldDirective::Unsent { agent_has: None });
    let mut others = tx.assignments_on(&key.cluster).map(|(_, other)| other);
    let successor = others.find(|it| !it.is_leaving() && it.withheld_directive() == is_new)?;
    // The end of a rendering prompts no review.
    let until = successor.awaits_rendering().then(|| tx.now + RETRY_DELAY);
    Some(Wait { until })
}

/// It is pinned to the revision that it runs, and has not started on this other rendering of it.
pub(crate) fn is_pinned_before_rendering(
    fleet: &Fleet,
    key: &AssignmentKey,
    assignment: &Assignment,
) -> bool {
    let (Some(pin), Some(report)) = (pin_on(fleet, key, assignment), &assignment.report) else {
        return false;
    };
    let running = report.status.decode();
    let desired = assignment.digest().map(|digest| digest.to_string());
    running.revision == pin.revision && desired.is_some_and(|digest| digest != running.digest)
}

/// What a directive that the agent has waits for.
fn wait_to_start(tx: &Tx, key: &AssignmentKey, assignment: &Assignment) -> Option<Wait> {
    let for_pin = is_pinned_before_rendering(tx, key, assignment).then(Wait::default);
    let wait = barrier_at(tx, key, tx.now).to_directive(assignment.has_urgent_directive());
    wait.or(for_pin)
}

fn mark(next: &mut Assignment, directive: WithheldDirective, wait: Wait) {
    next.edit_withheld(|withheld| {
        withheld.directive = Some(directive);
        withheld.review_at = wait.until.or(withheld.review_at);
    });
}

/// For an assignment that is about to take the place of `old`. Returns whether a directive that was
/// withheld may now go ahead.
pub(super) fn review_directive(
    tx: &Tx,
    key: &AssignmentKey,
    old: Option<&Assignment>,
    next: &mut Assignment,
) -> bool {
    let marked = next.withheld_directive();
    let ends_divergence =
        old.is_some_and(|it| it.divergence.is_some()) && next.divergence.is_none();
    let has_new_content = ends_divergence || old.is_none_or(|old| old.desired != next.desired);
    let has_content = !matches!(next.desired, Desired::Wait { .. });
    let directive = match marked {
        Some(unsent @ WithheldDirective::Unsent { .. }) => Some(unsent),
        _ if has_new_content => has_content.then(|| WithheldDirective::Unsent {
            agent_has: old
                .filter(|_| !ends_divergence)
                .and_then(|old| old.desired.revision()),
        }),
        marked => marked,
    };
    let wait = directive.and_then(|directive| match directive {
        // What is about to be replaced is not worth sending.
        WithheldDirective::Unsent { .. }
            if marked.is_some() && !next.has_content() && !next.suspend =>
        {
            Some(Wait::default())
        }
        WithheldDirective::Unsent { agent_has } => {
            let for_successor = || marked.and_then(|_| wait_for_successor(tx, key, next));
            wait_to_send(tx, key, next, agent_has).or_else(for_successor)
        }
        WithheldDirective::Unstarted => wait_to_start(tx, key, next),
    });
    match directive.zip(wait) {
        Some((directive, wait)) => mark(next, directive, wait),
        None => next.edit_withheld(|withheld| withheld.directive = None),
    }
    marked.is_some() && wait.is_none()
}

/// For a session that opens. An agent that holds nothing of a Work lacks its tombstone too, which
/// would delete the objects of an agent that has lost its state.
pub(crate) fn withhold_if_missed(tx: &mut Tx, key: &AssignmentKey, held: Option<&HeldWork>) {
    let assignment = &tx.assignments[key];
    let is_up_to_date = match held {
        Some(held) => held.digest == assignment.digest(),
        None => matches!(assignment.desired, Desired::Wait { .. }),
    };
    if is_up_to_date {
        return;
    }
    let agent_has = held.and_then(|held| held.digest.map(|_| held.revision));
    let for_successor = || wait_for_successor(tx, key, assignment);
    let Some(wait) = wait_to_send(tx, key, assignment, agent_has).or_else(for_successor) else {
        return;
    };
    let mut next = Assignment::clone(assignment);
    mark(&mut next, WithheldDirective::Unsent { agent_has }, wait);
    if next != **assignment {
        tx.put_assignment(key, Some(next));
    }
}

/// For a report that is about to be stored. `is_held` if the agent says that it is not starting.
pub(crate) fn follow_held_report(
    tx: &Tx,
    key: &AssignmentKey,
    next: &mut Assignment,
    is_held: bool,
) {
    if is_held {
        let until = Some(tx.now + RETRY_DELAY);
        let wait = wait_to_start(tx, key, next);
        mark(
            next,
            WithheldDirective::Unstarted,
            wait.unwrap_or(Wait { until }),
        );
    } else if next.withheld_directive().is_some() {
        next.edit_withheld(|withheld| withheld.directive = None);
        if let Some(progress) = &mut next.progress {
            progress.restart_deadline(tx.sequence);
        }
    }
}

/// Adds what the agent needs to keep a change from starting late. `now` is when it is sent.
pub(crate) fn add_start_terms(
    fleet: &Fleet,
    key: &AssignmentKey,
    directive: &mut Directive,
    now: Time,
) {
    let barrier = barrier_at(fleet, key, now);
    let Some(assignment) = fleet.assignments.get(key) else {
        return;
    };
    // Agents know nothing of pins, so to them it is a window that has closed.
    if is_pinned_before_rendering(fleet, key, assignment) {
        directive.start_within = Some(Default::default());
        return;
    }
    if barrier.is_absent() {
        return;
    }
    directive.repeats = assignment.has_been_healthy();
    if !directive.repeats && !assignment.has_urgent_directive() {
        let left = barrier.open_for(now);
        directive.start_within = left.and_then(|left| left.try_into().ok());
    }
}
