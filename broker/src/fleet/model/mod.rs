//! The fleet as a value, and the transaction that changes it. Nothing here decides anything.

pub(super) mod assignment_state;
pub(super) mod changes;
pub(super) mod error;
pub(super) mod event;
pub(super) mod fleet;
pub(super) mod message;
pub(super) mod objection;
pub(super) mod replay;
pub(super) mod rollout_index;
pub(super) mod stopwatch;
pub(super) mod tx;
