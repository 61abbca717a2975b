//! The agents that are connected to this broker, and what waits to be sent to each.

mod error;
mod freezes;
mod limit;
mod outbox;
mod registry;
mod session;
mod stream_requests;
#[cfg(test)]
mod tests;
mod transfers;

pub(crate) use error::{EndReason, SessionError};
pub(crate) use limit::SessionLimit;
pub(crate) use outbox::Outbox;
pub(crate) use registry::Sessions;
pub(crate) use session::Session;
pub(crate) use stream_requests::StreamRequests;
