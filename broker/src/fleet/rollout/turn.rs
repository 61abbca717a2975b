//! Gives a cluster its turn in a rollout, or defers it because it is held.

use towline_common::model::names::Name;

use super::progress::set_step;
use crate::fleet::{
    assignment::{
        issue::{Notify, issue},
        withheld_change::{is_urgent_undo, wait_to_change, withhold},
    },
    hold::barrier::Wait,
    model::tx::Tx,
    records::{Assignment, AssignmentKey, Dependency, Step, WithheldChange, Work},
};

pub(super) fn take_turn(tx: &mut Tx, at: &AssignmentKey, work: &Work) {
    let assignment = &tx.assignments[at];
    let latest = Some(work.latest.number);
    let for_dependency = || {
        // Going back waits for no dependency.
        let goes_back =
            work.latest.restores.is_some() && assignment.revision() > work.latest.restores;
        let mut dependencies = work.latest.dependencies.iter().filter(|_| !goes_back);
        dependencies.find_map(|(name, wanted)| wait_for_dependency(tx, at, name, wanted))
    };
    // It has the revision already if it was pinned to it.
    let has_it = assignment.revision() == latest && assignment.pin.is_some();
    let wait = wait_for_latest(tx, at, work, assignment).or_else(for_dependency);
    if let Some(wait) = wait.filter(|_| !has_it) {
        let mut next = Assignment::clone(assignment);
        withhold(&mut next, WithheldChange::Revision, wait);
        return issue(tx, at, next, Notify::IfChanged);
    }
    let step = Step::Sent {
        since: tx.sequence,
        from: assignment.revision(),
    };
    let is_told = assignment.revision() == latest;
    set_step(tx, at, work, step, latest);
    // A turn ends with a report, which only a directive is sure to bring.
    if is_told {
        let next = Assignment::clone(&tx.assignments[at]);
        issue(tx, at, next, Notify::Always);
    }
}

fn wait_for_latest(
    tx: &Tx,
    at: &AssignmentKey,
    work: &Work,
    assignment: &Assignment,
) -> Option<Wait> {
    let urgent = is_urgent_undo(work, assignment, Some(work.latest.number));
    wait_to_change(tx, at, work, assignment, urgent)
}

/// The cluster would only sit in its slot while a hold keeps from it the revision that it needs of
/// another Work.
fn wait_for_dependency(
    tx: &Tx,
    dependent: &AssignmentKey,
    name: &Name,
    wanted: &Dependency,
) -> Option<Wait> {
    let at = AssignmentKey {
        cluster: dependent.cluster.clone(),
        work: name.clone(),
    };
    let work = tx.works.get(&at.work_key())?;
    let assignment = tx.assignments.get(&at)?;
    let has_it = assignment.revision() >= Some(wanted.revision);
    if work.meta.uid != wanted.uid || has_it && assignment.withheld_directive().is_none() {
        return None;
    }
    // Its own turn may have been deferred for a dependency of its own.
    let marked = assignment.withheld.as_ref().map(|withheld| Wait {
        until: withheld.review_at,
    });
    wait_for_latest(tx, &at, work, assignment).or(marked)
}
