//! What passes between the handles and the writer.

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{change_log::ChangeLogs, error::StoreFailure};
use crate::fleet::{Changes, Fleet};

/// How many jobs may wait, and so the most decisions in one commit.
pub(super) const CAPACITY: usize = 1024;

pub(super) enum Job {
    Decide(Decision),
    /// Only reads what other brokers have committed.
    Refresh,
}

/// The decisions of one commit, so far.
pub(super) struct Group {
    pub(super) fleet: Fleet,
    pub(super) changes: Changes,
}

/// Adds to its group, or gets the reason why the store cannot be locked.
pub(super) type Decision = Box<dyn FnOnce(Result<&mut Group, StoreFailure>) -> Reply + Send>;
/// Answers a decision's caller, given the outcome of its group's commit.
pub(super) type Reply = Box<dyn FnOnce(Outcome) + Send>;
pub(super) type Outcome = Result<(), StoreFailure>;

/// What the handles and the writer both reach without the queue.
pub(super) struct Shared {
    /// For all who wait for the writer's next read of the store. They share one job, so that
    /// readers cannot fill the queue.
    pub(super) next_refresh: Mutex<Option<watch::Sender<Option<Outcome>>>>,
    pub(super) change_logs: Mutex<ChangeLogs>,
    /// When the writer took up the group that it is at.
    pub(super) busy_since: Mutex<Option<Instant>>,
}
