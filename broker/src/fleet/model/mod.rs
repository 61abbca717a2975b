//! The fleet as a value, and the transaction that changes it. Nothing here decides anything.

pub(crate) mod assignment_state;
pub(crate) mod changes;
pub(crate) mod checks;
pub(crate) mod divisions;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod fleet;
pub(crate) mod forecast;
pub(crate) mod held_work;
pub(crate) mod message;
pub(crate) mod objection;
pub(crate) mod replay;
pub(crate) mod rollout_index;
mod shared_content;
pub(crate) mod stopwatch;
pub(crate) mod tx;
