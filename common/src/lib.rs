//! What Towline's programs share. It is no public API: that is `towline-proto`.

pub mod backoff;
pub mod bundle;
pub mod clock;
pub mod config;
pub mod crypto;
pub mod document;
pub mod evaluator;
pub mod exports;
pub mod files;
pub mod install;
mod invalid;
pub mod kubernetes;
pub mod manifest;
pub mod names;
pub mod net;
pub mod quantity;
pub mod rate;
pub mod refusal;
pub mod selector;
pub mod server;
pub mod spec;
pub mod states;
pub mod text;
pub mod token;
mod words;

pub use invalid::{AtField, Invalid};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
