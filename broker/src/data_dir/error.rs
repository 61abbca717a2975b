//! Why the broker's folder, or the store in it, cannot be used.

use std::{
    io,
    path::{Path, PathBuf},
};

use towline_common::{
    model::{manifest::ToYamlError, names::NameError},
    runtime::config::ConfigError,
};

use crate::{
    fleet::model::error::DecisionError,
    pki::PkiError,
    store::{KeyError, PostgresOpenError, StoreError},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DataDirError {
    #[error("another broker is already running on {}; stop it first", .0.display())]
    Locked(PathBuf),
    #[error("there is no store in {0}; check --data-dir and --database-url")]
    NoStore(String),
    #[error("the database is empty, and {} is a store; back that up and restore it into the database, or move it away", .0.display())]
    SqliteLeftBehind(PathBuf),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot use the folder {}: {cause}; --data-dir chooses another", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("the store's encryption key {} is missing; put it back, or name it with --encryption-key-file", .0.display())]
    KeyMissing(PathBuf),
    #[error("{}: {cause}", path.display())]
    Key { path: PathBuf, cause: KeyError },
    #[error(
        "{file}: {cause}. If a store or a backup was written with this file, keep the key and run \
         `towline-broker convert-key {file:?}`; for a new store, `head -c 32 /dev/urandom | base64` makes one",
        file = path.display().to_string()
    )]
    KeyToConvert { path: PathBuf, cause: KeyError },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Postgres(#[from] PostgresOpenError),
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    ConfigToYaml(#[from] ToYamlError),
    #[error(transparent)]
    DefaultWorkspaceName(NameError),
    #[error(transparent)]
    DefaultWorkspace(DecisionError),
}

impl DataDirError {
    /// For `map_err`.
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            path: path.into(),
            cause,
        }
    }

    /// For `map_err`.
    pub(crate) fn folder(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Folder {
            path: path.into(),
            cause,
        }
    }
}
