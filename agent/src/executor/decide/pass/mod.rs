//! One pass over a Work: from a snapshot of the cluster and the time, to requests and a status.
//!
//! A pass has steps, because what must be looked at for each follows from the one before:
//!
//! 1. [`revision::readiness`] and [`holds`] say whether the latest directive may become active.
//! 2. [`apply::decide_apply`] opens waves, and decides each wanted object's next request.
//! 3. [`prune::untracked`] and [`prune::decide_prune`] decide what is removed.
//! 4. [`takeover::decide_takeover`] decides what becomes of the records of a Helm release.
//! 5. [`status::work_status`] sums it all up.
//!
//! Each step reads a [`snapshot`], updates the Work's state, and adds to the [`Pass`].

pub(crate) mod apply;
pub(crate) mod holds;
pub(crate) mod prune;
pub(crate) mod repairs;
pub(crate) mod request;
pub(crate) mod revision;
pub(crate) mod snapshot;
pub(crate) mod status;
pub(crate) mod summary;
pub(crate) mod takeover;
#[cfg(test)]
mod tests;

use tokio::time::Instant;

use self::summary::ObjectReport;
use super::prune::shortage::Shortage;

/// What a pass has found so far, and what it asks of the reconciler beside its requests.
pub(crate) struct Pass {
    pub(crate) now: Instant,
    pub(crate) reports: Vec<ObjectReport>,
    unhealthy: Vec<Unhealthy>,
    /// When the next pass is due, if nothing happens before.
    pub(crate) requeue_at: Option<Instant>,
    /// This pass has changed something that it had already gone by.
    pub(crate) requeue_now: bool,
    /// Something in the status will be overtaken by a request that is under way.
    pub(crate) is_transient: bool,
    /// The Work has been Healthy, and nothing is wrong but what mostly passes in a moment.
    pub(crate) may_pass: bool,
    /// A change to another Work, or a save, calls for another pass.
    pub(crate) waits_on_registry: bool,
    /// Something is held until the Work has been saved, so that is urgent.
    pub(crate) waits_on_save: bool,
}

/// A wanted object that is not Healthy, by its indexes in the plan and in the pass's reports.
#[derive(Clone, Copy)]
struct Unhealthy {
    target: usize,
    report: usize,
}

impl Pass {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            now,
            reports: Vec::new(),
            unhealthy: Vec::new(),
            requeue_at: None,
            requeue_now: false,
            is_transient: false,
            may_pass: false,
            waits_on_registry: false,
            waits_on_save: false,
        }
    }

    /// Asks for another pass at `at`, if that is still to come.
    pub(crate) fn requeue(&mut self, at: Instant) {
        if at > self.now {
            self.requeue_at = Some(self.requeue_at.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// Whether `at` has come. If not, there is another pass then.
    pub(crate) fn is_due(&mut self, at: Instant) -> bool {
        self.requeue(at);
        at <= self.now
    }

    pub(crate) fn are_wanted_healthy(&self) -> bool {
        self.unhealthy.is_empty()
    }

    /// Whether a wanted object lacks something that another may hold, such as a port or a quota.
    pub(crate) fn has_shortage(&self) -> bool {
        self.unhealthy
            .iter()
            .any(|it| Shortage::of(&self.reports[it.report].finding).is_some())
    }

    pub(crate) fn wait_for_save(&mut self) {
        self.waits_on_save = true;
        self.waits_on_registry = true;
        self.is_transient = true;
    }
}
