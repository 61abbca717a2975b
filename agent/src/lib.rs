//! The Towline agent. `link` talks to the broker, `executor` and `facts` to the member, and `reports` joins them.

mod agent;
mod executor;
mod exports;
mod facts;
mod health;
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

use crate::{agent::run, options::Options};

fn runtime() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Two, whatever the node has: one large Work cannot hold up the link, and memory does not follow the core count.
    // The blocking threads keep their default limit. Each Work that waits to evaluate an expression takes one, and a
    // worker would stop if none were left.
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
            run(options, async |_| Ok(None), monitor, stop).await
        })
}

/// Runs an agent inside the broker, on threads of its own, and blocks until `stop`.
///
/// `enrol` is given the UID of the member's kube-system namespace, and returns a join token for it.
pub fn run_embedded(
    arguments: Vec<OsString>,
    enrol: impl AsyncFn(&str) -> Result<JoinToken, String>,
    stop: CancellationToken,
) -> Result<(), String> {
    let options = Options::try_parse_from(std::iter::once("towline-agent".into()).chain(arguments))
        .map_err(|error| error.to_string())?;
    let runtime = runtime().build().map_err(|error| error.to_string())?;
    runtime.block_on(run(
        options,
        async |member_uid| enrol(member_uid).await.map(Some),
        Monitor::default(),
        stop,
    ))
}
