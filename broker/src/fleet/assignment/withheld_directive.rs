//! Stops a change that was decided before a hold began, and that the cluster has not started.

use std::time::Duration;

use towline_common::model::{bundle::Digest, clock::Time};
use towline_proto::v1::Directive;

use crate::fleet::{
    hold::barrier::{Barrier, Wait},
    model::{fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Desired, WithheldDirective},
};

/// For an agent that holds a change back when the broker sees no cause, as at a window's edge.
const RETRY_DELAY: Duration = Duration::from_secs(5);

fn barrier_at(fleet: &Fleet, key: &AssignmentKey, now: Time) -> Barrier {
    let work = fleet.works.get(&key.work_key());
    work.map_or_else(Barrier::default, |it| Barrier::at(fleet, key, it, now))
}

/// What its directive would wait for, if the agent did not have it yet. A suspension always goes
/// out, and so does content that the cluster has run, as its agent may have lost it.
fn wait_to_send(tx: &Tx, key: &AssignmentKey, assignment: &Assignment) -> Option<Wait> {
    if assignment.suspend || matches!(assignment.desired, Desired::Wait { .. }) {
        return None;
    }
    let wait = barrier_at(tx, key, tx.now).to_directive(assignment.urgent);
    wait.filter(|_| !assignment.has_started())
}

fn mark(next: &mut Assignment, directive: WithheldDirective, wait: Wait) {
    next.edit_withheld(|withheld| {
        withheld.directive = Some(directive);
        withheld.review_at = wait.until.or(withheld.review_at);
    });
}

/// For an assignment that is about to be stored. Returns whether a directive that was withheld may
/// now go ahead.
pub(super) fn review_directive(
    tx: &Tx,
    key: &AssignmentKey,
    next: &mut Assignment,
    has_new_content: bool,
) -> bool {
    let marked = next.withheld_directive();
    let progress = match marked {
        _ if has_new_content => WithheldDirective::Unsent,
        Some(marked) => marked,
        None => return false,
    };
    let wait = match progress {
        WithheldDirective::Unsent => wait_to_send(tx, key, next),
        WithheldDirective::Unstarted => barrier_at(tx, key, tx.now).to_directive(next.urgent),
    };
    match wait {
        Some(wait) => mark(next, progress, wait),
        None => next.edit_withheld(|withheld| withheld.directive = None),
    }
    marked.is_some() && wait.is_none()
}

/// For a session that opens. `held` is the content that the agent has of the Work.
pub(crate) fn withhold_if_missed(tx: &mut Tx, key: &AssignmentKey, held: Option<Digest>) {
    let assignment = &tx.assignments[key];
    if held == assignment.digest() {
        return;
    }
    let Some(wait) = wait_to_send(tx, key, assignment) else {
        return;
    };
    let mut next = Assignment::clone(assignment);
    mark(&mut next, WithheldDirective::Unsent, wait);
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
        let wait = barrier_at(tx, key, tx.now).to_directive(next.urgent);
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
    if barrier.is_absent() {
        return;
    }
    directive.repeats = assignment.has_started();
    if !directive.repeats && !assignment.urgent {
        let left = barrier.open_for(now);
        directive.start_within = left.and_then(|left| left.try_into().ok());
    }
}
