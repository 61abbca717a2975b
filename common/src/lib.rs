//! What Towline's programs share. It is no public API: that is `towline-proto`.
//!
//! Imports go one way: `kubernetes` -> `runtime` -> `model`.

pub mod kubernetes;
pub mod model;
pub mod runtime;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
