//! The work that no request prompts.

pub(crate) mod collector;
pub(crate) mod lease;
pub(crate) mod renderer;
pub(crate) mod stopwatch;
pub(crate) mod timers;
