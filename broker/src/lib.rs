//! The Towline broker. Each module imports only those listed after it:
//!
//! - `start` builds every part, and hands each the others that it uses.
//! - `start_error` says why that failed.
//! - `commands` runs the subcommands, which work on the store without a server.
//! - `self_manage` runs an agent for the broker's own cluster.
//! - `server` accepts connections, and checks each request's credential.
//! - `sources` follows repositories and artifacts, and takes their webhooks.
//! - `api` holds the request handlers. Its header says how to add an RPC.
//! - `notifications` sends events to notifiers.
//! - `tasks` runs what no request prompts.
//! - `content` makes a cluster's content, with helm where there is a chart.
//! - `agents` keeps what passes between broker and agents.
//! - `auth` says who a token or a certificate is.
//! - `data_dir` is the broker's folder: its lock, its key and the admin's files.
//! - `pki` is the CA, and the certificates that it issues.
//! - `state` holds the current fleet, and the one writer that changes it.
//! - `store` makes it durable.
//! - `diff` works out what an apply would change.
//! - `hints` words the advice in statuses and events.
//! - `fleet` is the model, and the pure decisions about it.
//! - `render` holds the pure steps from a revision to one cluster's content.
//! - `metrics` and `options` declare the metrics and the command line.
//! - `side_runtime` gives a part threads of its own.

mod agents;
mod api;
mod auth;
mod commands;
mod content;
mod data_dir;
mod diff;
mod fleet;
mod hints;
mod metrics;
mod notifications;
mod options;
mod pki;
mod render;
mod scheduler;
mod self_manage;
mod server;
mod side_runtime;
mod sources;
mod start;
mod start_error;
mod state;
mod store;
mod tasks;

use std::process::ExitCode;

use clap::Parser;

use crate::options::{Command, Options};

/// Runs `towline-broker` with the process's arguments.
pub fn main() -> ExitCode {
    let options = Options::parse();
    match &options.command {
        // Before any thread or log exists, as neither would be confined.
        Some(Command::Confine(confine)) => return confine.run(),
        Some(Command::Store(command)) => {
            return options.telemetry.run_once(|| commands::run(command));
        }
        None => {}
    }
    let serve = async |monitor, stop| start::serve(&options, monitor, stop).await;
    options
        .telemetry
        .clone()
        .draining(options.drain)
        .run(tokio::runtime::Builder::new_multi_thread(), serve)
}
