//! Towline's own programs, and clients that speak to them.

pub(crate) mod agent;
pub(crate) mod broker;
pub(crate) mod client;
pub(crate) mod fake_agent;
pub(crate) mod fleet;
pub(crate) mod telemetry;
pub(crate) mod wire;
