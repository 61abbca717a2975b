//! What a running program needs around its job: files, connections, probes, logs, traces and
//! retries.

pub mod backoff;
pub mod config;
pub mod files;
pub mod net;
pub mod rate;
pub mod refusal;
pub mod server;
pub mod trace_context;
pub mod traces;
