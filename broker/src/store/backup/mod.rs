//! Writes a store to a backup file, and loads such a file into an empty store of either kind.

mod file;

use std::io::{self, Read, Write};

use file::{Reader, Writer};
use towline_proto::v1::BackupSummary;

use crate::store::{Cipher, Entry, Store, StoreError};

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

fn count(summary: &mut BackupSummary, entry: &Entry) {
    match entry {
        Entry::Head(sequence) => summary.sequence = *sequence,
        Entry::Record(_) => summary.records += 1,
        Entry::Bundle(..) => summary.bundles += 1,
        Entry::Event(_) => summary.events += 1,
    }
}

/// Blocks for as long as `file` does, and holds up no other user of the store.
pub(crate) fn write(store: &Store, file: impl Write) -> Result<BackupSummary, StoreError> {
    let stopped = |error: io::Error| StoreError::Export(error.to_string());
    let (mut writer, mut summary) = (
        Writer::begin(file).map_err(stopped)?,
        BackupSummary::default(),
    );
    store.export(&mut |entry| {
        count(&mut summary, &entry);
        writer.add(entry).map_err(stopped)
    })?;
    (summary.size_bytes, summary.sha256) = writer.finish(store.cipher()).map_err(stopped)?;
    Ok(summary)
}

/// Reads all of the file as a store would, and writes nothing.
pub(crate) fn verify(file: impl Read, cipher: &Cipher) -> Result<BackupSummary, RestoreError> {
    let (mut summary, mut unreadable, mut is_wrong_key) = (BackupSummary::default(), None, false);
    for entry in Reader::begin(file, cipher)? {
        // Damage looks like a wrong key until the checksum has been seen to hold.
        let entry = match entry {
            Err(RestoreError::Unsealed) if is_wrong_key => return Err(RestoreError::WrongKey),
            entry => entry?,
        };
        count(&mut summary, &entry);
        if let Err(error) = entry.check(cipher) {
            is_wrong_key |= matches!(error, StoreError::WrongKey);
            unreadable.get_or_insert(error);
        }
    }
    unreadable.map_or(Ok(summary), |error| Err(error.into()))
}

/// Into an empty store, whole or not at all.
pub(crate) fn load(file: impl Read, store: &Store) -> Result<(), RestoreError> {
    let changed =
        |error| StoreError::Database(format!("the file changed while it was read: {error}"));
    let entries = Reader::begin(file, store.cipher())?.map(|entry| entry.map_err(changed));
    // One that was spent or revoked since the backup would work again.
    match store.import(entries.filter(|entry| {
        !entry
            .as_ref()
            .is_ok_and(|entry| entry.is_join_token(store.cipher()))
    })) {
        Err(StoreError::Moved) => Err(RestoreError::NotEmpty),
        outcome => Ok(outcome?),
    }
}
