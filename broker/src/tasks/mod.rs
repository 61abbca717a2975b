//! The work that no request prompts. Each task runs for as long as the broker serves, and none
//! writes to the store unless something is due.

pub(crate) mod collector;
pub(crate) mod lease;
pub(crate) mod publisher;
pub(crate) mod renderer;
pub(crate) mod stopwatch;
pub(crate) mod timers;
