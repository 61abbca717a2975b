//! The Towline broker. Calls go one way: `server` -> `api` -> `state`, which runs `fleet` decisions -> `store`.

mod agents;
mod api;
mod auth;
mod commands;
mod data_dir;
mod diff;
mod fleet;
mod metrics;
mod options;
mod pki;
mod render;
mod self_manage;
mod server;
mod start;
mod state;
mod store;
mod tasks;

use std::{io, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::Parser;
use tokio_util::sync::CancellationToken;
use towline_common::runtime::{config::ConfigError, net::Address};

use crate::options::Options;

/// What every request shares.
struct Broker {
    ledger: state::Ledger,
    store: Arc<store::Store>,
    bundles: Arc<store::bundles::Bundles>,
    sessions: Arc<agents::sessions::Sessions>,
    session_limit: agents::sessions::SessionLimit,
    lease: tasks::lease::Lease,
    tunnels: agents::tunnel::Tunnels,
    exports: agents::exports::Exports,
    errands: agents::queries::Errands,
    failures: auth::Failures,
    metrics: metrics::Metrics,
    advertised: Address,
    fallback_ca: Arc<pki::FallbackCa>,
    agent_cert_ttl: Duration,
    agent_cert_grace: Duration,
    stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("another broker is already running on {}; stop it first", .0.display())]
    Locked(PathBuf),
    #[error("there is no store in {0}; check --data-dir and --database-url")]
    NoStore(String),
    #[error("{} does not exist: it was moved, or another broker made the store; `towline-broker reset-admin` makes a new one", .0.display())]
    NoAdmin(PathBuf),
    #[error("the database is empty, and {} is a store; back that up and restore it into the database, or move it away", .0.display())]
    LeftBehind(PathBuf),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot use the folder {}: {cause}; --data-dir chooses another", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("the store's encryption key {} is missing; put it back, or name it with --encryption-key-file", .0.display())]
    KeyMissing(PathBuf),
    #[error("{}: {cause}", path.display())]
    Key {
        path: PathBuf,
        cause: store::KeyError,
    },
    #[error(
        "{file}: {cause}. If a store or a backup was written with this file, keep the key and run \
         `towline-broker convert-key {file:?}`; for a new store, `head -c 32 /dev/urandom | base64` makes one",
        file = path.display().to_string()
    )]
    KeyToConvert {
        path: PathBuf,
        cause: store::KeyError,
    },
    #[error("cannot listen on {address}: {cause}; --listen chooses another address")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error(transparent)]
    Store(#[from] store::StoreError),
    #[error(transparent)]
    Pki(#[from] pki::PkiError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Restore(#[from] store::backup::RestoreError),
    #[error("{0}")]
    Internal(String),
}

impl StartError {
    fn internal(error: impl ToString) -> Self {
        Self::Internal(error.to_string())
    }
}

/// Runs `towline-broker` with the process's arguments.
pub fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(command) = &options.command {
        return options.telemetry.run_once(|| commands::run(command));
    }
    let serve = async |monitor, stop| start::serve(&options, monitor, stop).await;
    options
        .telemetry
        .clone()
        .draining(options.drain)
        .run(tokio::runtime::Builder::new_multi_thread(), serve)
}
