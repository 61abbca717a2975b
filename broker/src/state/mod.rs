//! The fleet's current state, and the one way to change it.
//!
//! [`State`] is the handle that the rest of the broker holds. It queues decisions for the
//! [`Writer`], which runs them in order, commits them in groups, and only then lets anybody see
//! them. On a shared store a second thread follows the other brokers' commits, so that no read
//! waits for a decision. `facts` keeps what agents observe and no decision reads.

mod change_log;
mod error;
mod facts;
#[cfg(test)]
pub(crate) mod fixture;
mod follower;
mod handle;
mod published;
mod queue;
mod span;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use error::StateError;
pub(crate) use facts::FactsCursor;
pub(crate) use handle::{Intent, State};
pub(crate) use published::{STORE_BLOCKER, load_and_lock};
pub(crate) use writer::Writer;
