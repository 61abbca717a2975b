//! SHIM: `StartError` should wrap `DataDirError`, and lose the variants that are named here.

use super::DataDirError;
use crate::{StartError, commands::CommandError};

impl From<DataDirError> for StartError {
    fn from(error: DataDirError) -> Self {
        match error {
            DataDirError::Locked(path) => Self::Locked(path),
            DataDirError::NoStore(place) => Self::NoStore(place),
            DataDirError::SqliteLeftBehind(path) => Self::LeftBehind(path),
            DataDirError::File { path, cause } => Self::File { path, cause },
            DataDirError::Folder { path, cause } => Self::Folder { path, cause },
            DataDirError::KeyMissing(path) => Self::KeyMissing(path),
            DataDirError::Key { path, cause } => Self::Key { path, cause },
            DataDirError::KeyToConvert { path, cause } => Self::KeyToConvert { path, cause },
            other => Self::internal(other),
        }
    }
}

impl From<CommandError> for StartError {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::NoAdmin(path) => Self::NoAdmin(path),
            other => Self::internal(other),
        }
    }
}
