//! The decisions that wait for the writer.

use tokio::sync::mpsc;

use super::error::StoreFailure;
use crate::fleet::{Changes, Fleet};

/// How many decisions may wait in each lane, and the most in one commit.
pub(super) const CAPACITY: usize = 1024;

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

/// Agents have a lane of their own, as a whole fleet may report at once.
pub(super) struct Lanes<T> {
    /// Users, and the broker's own tasks.
    pub(super) general: T,
    pub(super) agents: T,
}

pub(super) type Senders = Lanes<mpsc::Sender<Decision>>;
pub(super) type Receivers = Lanes<mpsc::Receiver<Decision>>;

pub(super) fn lanes() -> (Senders, Receivers) {
    let general = mpsc::channel(CAPACITY);
    let agents = mpsc::channel(CAPACITY);
    let senders = Lanes {
        general: general.0,
        agents: agents.0,
    };
    let receivers = Lanes {
        general: general.1,
        agents: agents.1,
    };
    (senders, receivers)
}

impl Receivers {
    /// None once every sender is dropped.
    pub(super) async fn next(&mut self) -> Option<Decision> {
        tokio::select! {
            biased;
            Some(decision) = self.general.recv() => Some(decision),
            Some(decision) = self.agents.recv() => Some(decision),
            else => None,
        }
    }
}
