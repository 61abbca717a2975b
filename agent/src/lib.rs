//! The Towline agent. `link` talks to the broker, `executor` and `facts` to the member, and
//! `reports` joins them. `agent` wires all of it together, and is the place to start reading.

mod agent;
mod api_health;
mod blockers;
mod deadline;
mod error;
mod executor;
mod exports;
mod facts;
mod freezes;
mod identity;
mod link;
mod member;
mod metrics;
mod options;
mod own_state;
mod reports;
#[doc(hidden)]
pub mod simulated;
mod tunnel;
mod work;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;
use tokio_util::sync::CancellationToken;
use towline_common::{model::token::JoinToken, runtime::server::Monitor};

pub use crate::error::AgentError;
use crate::{agent::run, options::Options};

fn runtime() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Two, whatever the node has: one large Work cannot hold up the link, and memory does not
    // follow the core count. The blocking threads keep their default limit. Each Work that waits to
    // evaluate an expression takes one, and a worker would stop if none were left.
    runtime.worker_threads(2).enable_all();
    runtime
}

/// Runs `towline-agent` with the process's arguments.
pub fn main() -> ExitCode {
    let options = Options::parse();
    options
        .telemetry
        .clone()
        .run(runtime(), async |monitor, stop| {
            run::<AgentError>(options, async |_| Ok(None), monitor, stop).await
        })
}

/// Runs an agent inside the broker, on threads of its own, and blocks until `stop`.
///
/// `enrol` is given the UID of the member's kube-system namespace, and returns a join token for it.
pub fn run_embedded<E: From<AgentError>>(
    arguments: Vec<OsString>,
    enrol: impl AsyncFn(&str) -> Result<JoinToken, E>,
    stop: CancellationToken,
) -> Result<(), E> {
    let command_line = std::iter::once("towline-agent".into()).chain(arguments);
    let options = Options::try_parse_from(command_line).map_err(AgentError::Arguments)?;
    let runtime = runtime().build().map_err(AgentError::Runtime)?;
    runtime.block_on(run(
        options,
        async |member_uid| enrol(member_uid).await.map(Some),
        Monitor::default(),
        stop,
    ))
}
