//! Why a backup cannot be restored.

use std::io;

use crate::store::error::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestoreError {
    #[error("the backup cannot be read: {0}")]
    Read(#[from] io::Error),
    #[error("the file is not a Towline backup; give one that `towline backup` wrote")]
    NotABackup,
    #[error("the backup is read twice, so it must be a file and not a pipe")]
    Pipe,
    #[error(
        "the backup has format {found}, and this release reads up to {known}; run a newer towline-broker"
    )]
    Newer { found: u32, known: u32 },
    #[error(
        "the backup is cut short or damaged: it ends before its checksum; copy the file again, or use another backup"
    )]
    Truncated,
    #[error(
        "the backup is damaged: its content does not match its checksum; copy the file again, or use another backup"
    )]
    Damaged,
    #[error(
        "the backup is damaged or was edited: its seal does not fit; copy the file again, or use another backup"
    )]
    Unsealed,
    #[error(
        "the backup cannot be decrypted: the encryption key is not that of the broker that made it; name that key with --encryption-key-file"
    )]
    WrongKey,
    #[error(
        "the store is not empty; restore into a new folder or a new database, and keep the old one until it works"
    )]
    NotEmpty,
    #[error(transparent)]
    Store(#[from] StoreError),
}
