//! Runs whatever has become due: at the end of each transaction, and as time passes.

pub(super) mod finish;
pub(super) mod rollouts;
pub(super) mod timers;
pub(super) mod transitions;
