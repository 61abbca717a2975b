//! Points an assignment at a revision as far as its holds allow, and notes what they keep from it.

use super::content::point_at_revision;
use crate::fleet::{
    hold::{
        active::pin_on,
        barrier::{Barrier, Wait},
    },
    model::tx::Tx,
    records::{Assignment, AssignmentKey, Phase, Step, WithheldChange, Work},
};

/// `wanted` is the revision that the cluster would run if nothing held it.
pub(crate) fn set_revision(
    tx: &Tx,
    key: &AssignmentKey,
    next: &mut Assignment,
    work: &Work,
    wanted: Option<u32>,
) {
    next.edit_withheld(|withheld| withheld.change = None);
    let pinned = pin_on(tx, key, next).map(|pin| pin.revision);
    let is_at_pin = pinned.is_some() && next.desired.revision() == pinned;
    let mut moved = next.clone();
    point_at_revision(tx, key, &mut moved, work, pinned.or(wanted));
    if let Some(change) = change_between(next, &moved) {
        moved.urgent = match change {
            WithheldChange::Revision => is_urgent(work, next, &moved),
            // Its share is part of the change that has been waiting for it.
            _ => next.urgent && next.awaits_share(),
        };
        let for_pin = is_at_pin.then(Wait::default);
        match for_pin.or_else(|| Barrier::at(tx, key, work, tx.now).to_change(moved.urgent)) {
            Some(wait) => {
                take_back_unreceived(tx, key, next, work);
                if change_between(next, &moved).is_some() {
                    withhold(next, change, wait);
                }
            }
            None => *next = moved,
        }
    } else {
        *next = moved;
    }
    let is_kept_behind = pinned.is_some_and(|pinned| pinned != work.latest.number)
        || (is_at_pin && wanted != pinned);
    if is_kept_behind {
        withhold(next, WithheldChange::Revision, Wait::default());
    }
}

/// A rollout that has ended the cluster's turn before the revision got there must not leave that
/// revision to arrive when the hold ends.
fn take_back_unreceived(tx: &Tx, key: &AssignmentKey, next: &mut Assignment, work: &Work) {
    let stored = tx.assignments.get(key).and_then(|stored| stored.progress);
    if let Some(Step::Sent { from, .. }) = stored.map(|progress| progress.step)
        && next.awaits_turn()
        && next.pin.is_none()
    {
        point_at_revision(tx, key, next, work, from);
    }
}

/// What a change waits for that is not the step to a pinned revision.
pub(crate) fn wait_to_change(
    tx: &Tx,
    key: &AssignmentKey,
    work: &Work,
    assignment: &Assignment,
    urgent: bool,
) -> Option<Wait> {
    let for_pin = pin_on(tx, key, assignment).map(|_| Wait::default());
    for_pin.or_else(|| Barrier::at(tx, key, work, tx.now).to_change(urgent))
}

pub(crate) fn withhold(next: &mut Assignment, change: WithheldChange, wait: Wait) {
    next.edit_withheld(|withheld| {
        withheld.change = Some(change);
        withheld.review_at = wait.until.or(withheld.review_at);
    });
}

fn change_between(old: &Assignment, new: &Assignment) -> Option<WithheldChange> {
    let inputs = |assignment: &Assignment| assignment.rendering.as_ref().map(|it| it.inputs);
    if old.revision() != new.revision() {
        Some(WithheldChange::Revision)
    } else if inputs(old) != inputs(new) {
        Some(WithheldChange::Rendering)
    } else {
        None
    }
}

/// Whether a change of revision passes a closed window.
fn is_urgent(work: &Work, old: &Assignment, new: &Assignment) -> bool {
    let is_rolled_back = matches!(work.phase(), Some(Phase::RolledBack(_)));
    let is_rollback = is_rolled_back && old.revision() == Some(work.latest.number);
    is_rollback || is_urgent_undo(work, old, new.revision())
}

/// A first install is never urgent.
pub(crate) fn is_urgent_undo(work: &Work, old: &Assignment, revision: Option<u32>) -> bool {
    work.latest.urgent && revision == Some(work.latest.number) && old.revision().is_some()
}
