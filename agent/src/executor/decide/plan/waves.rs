//! Opens a Work's waves, one after another.

use super::{ApplyPlan, Target, Wave, hooks::passed};
use crate::executor::decide::plan::Role;

/// Follows one pass through the objects, in their order.
pub(crate) struct Waves {
    /// The last that has started.
    pub(crate) open: Wave,
    /// Of all the objects so far.
    pub(crate) are_applied: bool,
    are_healthy: bool,
    /// Of the hooks so far.
    have_hooks_succeeded: bool,
    /// Of the objects in the open wave, if it has any.
    is_open_wave_done: Option<bool>,
}

/// What a pass has found of one object.
#[derive(Clone, Copy)]
pub(crate) struct TargetStatus {
    pub(crate) is_applied: bool,
    pub(crate) is_healthy: bool,
}

impl Waves {
    pub(crate) fn new(open: Wave) -> Self {
        Self {
            open,
            are_applied: true,
            are_healthy: true,
            have_hooks_succeeded: true,
            is_open_wave_done: None,
        }
    }

    /// Comes to the next group, of which `first` is one object. Returns whether its wave is open.
    pub(crate) fn reach(&mut self, plan: &ApplyPlan, first: &Target) -> bool {
        let wave = first.apply_order.wave;
        let follows_apply = matches!(
            first.role,
            Role::Hook {
                awaits_health: false,
                ..
            }
        );
        let is_due =
            self.are_applied && (self.are_healthy || follows_apply && self.have_hooks_succeeded);
        if wave > self.open && is_due && plan.late_after.is_none_or(|last| wave <= last) {
            self.open = wave;
            self.is_open_wave_done = None;
        }
        wave <= self.open
    }

    pub(crate) fn count(&mut self, target: &Target, status: TargetStatus) {
        let TargetStatus {
            is_applied,
            is_healthy,
        } = status;
        self.are_applied &= is_applied;
        self.are_healthy &= is_healthy;
        self.have_hooks_succeeded &= is_healthy || target.role == Role::Ordinary;
        if target.apply_order.wave == self.open {
            let are_others_done = self.is_open_wave_done.unwrap_or(true);
            self.is_open_wave_done = Some(are_others_done && is_applied && is_healthy);
        }
    }

    /// Where the Work stands after the pass. Only hooks need to know that a wave is over before
    /// the next begins.
    pub(crate) fn end(&self, plan: &ApplyPlan) -> Wave {
        if plan.has_hooks && self.is_open_wave_done == Some(true) {
            passed(self.open)
        } else {
            self.open
        }
    }
}
