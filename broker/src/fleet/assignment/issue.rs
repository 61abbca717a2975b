//! Stores an assignment, and decides whether its agent must hear of it.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, states::AssignmentState};

use super::{soak::update_soak, withheld_directive::review_directive};
use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::{Allotment, Assignment, AssignmentKey, Divergence},
};

/// When an agent gets a new directive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Notify {
    IfChanged,
    Always,
}

/// Which of a Work's assignments get a new directive even if their desired state stays the same.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reissue {
    None,
    /// The rules that a tombstone carries have changed.
    Tombstones,
    All,
}

impl Reissue {
    pub(crate) fn for_running(self) -> Notify {
        match self {
            Self::None | Self::Tombstones => Notify::IfChanged,
            Self::All => Notify::Always,
        }
    }

    pub(crate) fn for_tombstone(self) -> Notify {
        match self {
            Self::None => Notify::IfChanged,
            Self::Tombstones | Self::All => Notify::Always,
        }
    }
}

/// Stores an assignment if it differs, under a new sequence if its agent must hear of it.
pub(crate) fn issue(tx: &mut Tx, key: &AssignmentKey, mut next: Assignment, notify: Notify) {
    let old = tx.assignments.get(key).cloned();
    let old = old.as_deref();
    let ends_divergence = next.divergence == Some(Divergence::Decided) && next.is_current();
    if ends_divergence {
        next.divergence = None;
    }
    let has_new_content = old.is_none_or(|old| old.desired != next.desired);
    next.was_healthy = !has_new_content && next.has_been_healthy();
    if let Some(work) = tx.works.get(&key.work_key()) {
        update_soak(work, &mut next);
    }
    let is_released = review_directive(tx, key, old, &mut next);
    let has_new_terms = old.is_some_and(|old| old.suspend != next.suspend || old.soak != next.soak);
    let has_changed = has_new_content || has_new_terms || is_released;
    if notify == Notify::Always || ends_divergence || has_changed {
        next.reissue_at(tx.sequence);
    }
    // Time under a suspension or a hold does not count towards the deadline.
    let is_resumed = is_released || old.is_some_and(|old| old.suspend && !next.suspend);
    if is_resumed && let Some(progress) = &mut next.progress {
        progress.restart_deadline(tx.sequence);
    }
    if let Some(old) = old.filter(|old| old.digest() != next.digest()) {
        next.delta_base = next.digest().and_then(|_| delta_base_after(old));
    }
    update_arriving(tx, key, &mut next);
    let was_waiting =
        old.is_some_and(|old| old.awaits_share() && old.revision() == next.revision());
    if next.awaits_share() && !was_waiting {
        tx.call_scheduler(&key.work_key());
    }
    if old != Some(&next) {
        tx.put_assignment(key, Some(next));
    }
}

/// The rendered bundle that its agent is most likely to have. A revision's own needs no keeping, as
/// the Work's history has it.
fn delta_base_after(old: &Assignment) -> Option<Arc<Digest>> {
    let rendered = old.digest().filter(|_| old.rendering.is_some());
    let has_reported = old.report.is_some();
    let sent = rendered.filter(|_| has_reported).map(Arc::new);
    old.delta_base.clone().or(sent)
}

/// Clears `arriving` once the copy has arrived, and ends its reservation when no more pods will come.
pub(crate) fn update_arriving(fleet: &Fleet, key: &AssignmentKey, next: &mut Assignment) {
    if !next.arriving && next.reservation().is_none() {
        return;
    }
    let has_arrived = fleet
        .works
        .get(&key.work_key())
        .is_some_and(|work| work.has_arrived(next));
    next.arriving &= !has_arrived;
    let answer = next.answer().filter(|_| next.has_content());
    let has_failed = answer.is_some_and(|it| it.state == AssignmentState::Failed)
        || next.render_failure().is_some();
    if (has_arrived || has_failed)
        && let Some(allotment) = next.allotment.as_mut().map(Arc::make_mut)
    {
        allotment.reservation = None;
    }
    next.allotment.take_if(|it| **it == Allotment::default());
}
