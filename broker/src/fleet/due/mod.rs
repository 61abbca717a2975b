//! Runs whatever has become due: at the end of each transaction, and as time passes.

pub(crate) mod finish;
pub(crate) mod holds;
pub(crate) mod rollouts;
pub(crate) mod timers;
pub(crate) mod transitions;
