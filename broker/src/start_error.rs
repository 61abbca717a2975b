//! Why the broker, or one of its subcommands, cannot start or go on.

use std::{io, net::SocketAddr, path::PathBuf};

use towline_common::runtime::config::ConfigError;

use crate::{pki, store};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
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
    #[error("the store's writer has stopped")]
    WriterStopped,
    #[error(transparent)]
    WriterThread(io::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
    // SHIM: only `data_dir` makes this.
    #[error("{0}")]
    Internal(String),
}

impl StartError {
    pub(crate) fn internal(error: impl ToString) -> Self {
        Self::Internal(error.to_string())
    }
}
