//! Writes a store to a backup file, and loads such a file into an empty store of either kind.

mod error;
mod file;

use std::io::{Read, Write};

pub(crate) use error::RestoreError;
use file::{HashingWriter, Reader};
use towline_proto::v1::BackupSummary;

use super::{
    Store,
    cipher::Cipher,
    database::Entry,
    error::{DatabaseError, StoreError},
    facts, rows, sealed_bundle,
};
use crate::fleet::{Record, records::Grant};

fn count(summary: &mut BackupSummary, entry: &Entry) {
    match entry {
        Entry::Head(sequence) => summary.sequence = *sequence,
        Entry::Record(_) => summary.records += 1,
        Entry::Bundle(..) => summary.bundles += 1,
        Entry::Event(_) => summary.events += 1,
        Entry::Facts(_) => {}
    }
}

/// Blocks for as long as `file` does, and holds up no other user of the store.
pub(crate) fn write(store: &Store, file: impl Write) -> Result<BackupSummary, StoreError> {
    let mut writer = HashingWriter::begin(file).map_err(StoreError::Export)?;
    let mut summary = BackupSummary::default();
    store.export(&mut |entry| {
        count(&mut summary, &entry);
        writer.add(entry).map_err(StoreError::Export)
    })?;
    let written = writer.finish(store.cipher()).map_err(StoreError::Export)?;
    summary.size_bytes = written.size_bytes;
    summary.sha256 = written.sha256;
    Ok(summary)
}

/// Reads all of the file as a store would, and writes nothing.
pub(crate) fn verify(file: impl Read, cipher: &Cipher) -> Result<BackupSummary, RestoreError> {
    let mut summary = BackupSummary::default();
    let mut first_error = None;
    let mut is_wrong_key = false;
    for entry in Reader::begin(file, cipher)? {
        // Damage looks like a wrong key until the checksum has been seen to hold.
        let entry = match entry {
            Err(RestoreError::Unsealed) if is_wrong_key => return Err(RestoreError::WrongKey),
            entry => entry?,
        };
        count(&mut summary, &entry);
        if let Err(error) = check_readable(entry, cipher) {
            is_wrong_key |= matches!(error, StoreError::WrongKey);
            first_error.get_or_insert(error);
        }
    }
    match first_error {
        Some(error) => Err(error.into()),
        None => Ok(summary),
    }
}

fn check_readable(entry: Entry, cipher: &Cipher) -> Result<(), StoreError> {
    match entry {
        Entry::Record(row) => {
            rows::decode(row, cipher)?;
        }
        Entry::Bundle(digest, sealed) => {
            sealed_bundle::open(digest, sealed, cipher)?;
        }
        Entry::Facts(row) => {
            facts::read_row(&row)?;
        }
        Entry::Head(_) | Entry::Event(_) => {}
    }
    Ok(())
}

/// Into an empty store, whole or not at all.
pub(crate) fn load(file: impl Read, store: &Store) -> Result<(), RestoreError> {
    let cipher = store.cipher();
    let entries = Reader::begin(file, cipher)?.filter_map(|entry| match entry {
        // One that was spent or revoked since the backup would work again.
        Ok(entry) if is_join_token(&entry, cipher) => None,
        Ok(entry) => Some(Ok(entry)),
        Err(error) => Some(Err(DatabaseError::BackupChanged(error.to_string()).into())),
    });
    match store.import(entries) {
        Err(StoreError::Moved) => Err(RestoreError::NotEmpty),
        outcome => Ok(outcome?),
    }
}

fn is_join_token(entry: &Entry, cipher: &Cipher) -> bool {
    if let Entry::Record(row) = entry
        && row.kind == rows::Kind::Token
        && let Ok((_, Record::Token(_, Some(token)))) = rows::decode(row.clone(), cipher)
    {
        return matches!(token.grant, Grant::Join(_));
    }
    false
}
