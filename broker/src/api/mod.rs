//! The request handlers: a module for each gRPC service, and `proxy` for Kubernetes clients. They
//! translate between the protocol and the fleet's decisions, and decide nothing themselves.
//!
//! To add an RPC:
//!
//! 1. Declare it in `proto/`, and write its method in its service's module here. It starts with
//!    `request::authenticated`, reads with `State::fleet`, and writes with `State::write`.
//! 2. Say who may call it in `server::permissions`. Until then it is refused, and a test fails.
//! 3. If it needs another handle, add a field to the service's struct and fill it in
//!    `start::wiring`. A new service also goes into `routing`.
//!
//! The layers below return typed errors, and `status` gives each its gRPC code. `error` adds the
//! CLI's advice to a refused decision, and `views` turns records into messages.

pub(crate) mod agent;
pub(crate) mod apply;
pub(crate) mod backup;
pub(crate) mod broker;
pub(crate) mod clusters;
pub(crate) mod error;
pub(crate) mod events;
pub(crate) mod exports;
mod paging;
pub(crate) mod peer;
pub(crate) mod preview;
pub(crate) mod proxy;
pub(crate) mod recovery;
mod request;
pub(crate) mod routing;
mod status;
mod streams;
pub(crate) mod tokens;
pub(crate) mod views;
mod watch;
pub(crate) mod works;
pub(crate) mod workspaces;
