//! The request handlers: a module for each gRPC service, and `proxy` for Kubernetes clients. They
//! translate between the protocol and the fleet's decisions, and decide nothing themselves.
//!
//! To add an RPC:
//!
//! 1. Declare it in `proto/`, and write its method in its service's module here. It starts with
//!    `request::authenticated`, or `authenticated_for_status` if it shows a state. It gets its keys
//!    from `Caller::work_key` or `Caller::cluster_key`, which check the caller's workspace.
//! 2. Read with `State::fleet`. To ask an agent, use `agents::queries`, whose messages are in
//!    `errand.proto`.
//! 3. To write, give `State::write` a function over `Tx` that lives in `fleet`. That calls
//!    `check_version`, sets `meta.version` if it edits the metadata or the spec, and calls
//!    `Tx::record_action`. For a cluster, `cluster_to_edit` does the first two.
//! 4. Say who may call it in `server::permissions`. Until then it is refused, and a test fails. Add
//!    a row to `tests/tests/e2e/access/table.rs`.
//! 5. If it needs another handle, add a field to the service's struct and fill it in
//!    `start::wiring`. A new service also goes into `routing`.
//!
//! The layers below return typed errors, and `status` gives each its gRPC code. `error` adds the
//! CLI's advice to a refused decision, and `views` turns records into messages.

pub(crate) mod agent;
pub(crate) mod apply;
pub(crate) mod backup;
pub(crate) mod broker;
pub(crate) mod clusters;
pub(crate) mod credentials;
pub(crate) mod error;
pub(crate) mod events;
pub(crate) mod exports;
pub(crate) mod folder;
pub(crate) mod holds;
pub(crate) mod notifiers;
mod paging;
pub(crate) mod peer;
pub(crate) mod preview;
pub(crate) mod proxy;
pub(crate) mod recovery;
mod replaced;
mod request;
pub(crate) mod resolve;
pub(crate) mod routing;
pub(crate) mod sources;
mod status;
mod streams;
pub(crate) mod tokens;
pub(crate) mod views;
mod watch;
pub(crate) mod works;
pub(crate) mod workspaces;
