//! The fleet's current state, and the one way to change it.
//!
//! [`State`] is the handle that the rest of the broker holds. It queues decisions for the
//! [`Writer`], which runs them in order, commits them in groups, and only then lets anybody see
//! them.

mod change_log;
mod error;
#[cfg(test)]
pub(crate) mod fixture;
mod handle;
mod queue;
mod span;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use error::StateError;
pub(crate) use handle::{Intent, State};
pub(crate) use writer::{STORE_BLOCKER, Writer, catch_up};
