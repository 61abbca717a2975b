//! Durable storage. A [`Database`] keeps opaque rows; the [`Store`] turns records into rows and encrypts what is secret.

pub(crate) mod backup;
pub(crate) mod bundles;
mod cipher;
mod database;
mod postgres;
mod rows;
mod sqlite;
#[cfg(test)]
mod tests;
mod trimming;

use std::{iter, sync::Arc};

use bytes::Bytes;
pub(crate) use cipher::{Cipher, KeyError};
use database::{Batch, CommitCallback, LoggedCommit, SnapshotScope, Visitor, signed};
pub(crate) use database::{Database, Entry, EventQuery, Hold, Row, digest};
pub(crate) use postgres::Postgres;
pub(crate) use sqlite::Sqlite;
use towline_common::model::{
    bundle::{Digest, Packed},
    text::quote,
};

use towline_proto::v1::WorkSpec;

use crate::fleet::{
    Changes, Commit, Fleet, Record,
    events::Event,
    records::{Grant, Token},
};

/// A restore writes at most this many entries at once, and stops adding to a batch at this size.
const IMPORT_BATCH_ENTRIES: usize = 1000;
const IMPORT_BATCH_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the store failed: {0}")]
    Database(String),
    #[error("--database-url cannot be used: {0}")]
    Url(String),
    #[error("towline.db is another program's database; move it away, or choose another --data-dir")]
    Foreign,
    #[error("the backup stopped: {0}; run it again")]
    Export(String),
    #[error(
        "the store has format {found}, and this release reads up to {known}; run a newer towline-broker"
    )]
    Newer { found: u32, known: u32 },
    #[error(
        "the store cannot be decrypted: the encryption key is not the one that it was written with; name that key with --encryption-key-file. If it is the right key, the store is damaged: restore a backup"
    )]
    WrongKey,
    #[error("the store is corrupt: {0}; restore a backup into an empty store")]
    Corrupt(String),
    #[error("the store failed during a commit: {0}")]
    Uncertain(String),
    #[error(
        "the store was changed by something other than this broker; stop that, and start the broker again"
    )]
    Moved,
}

/// What other brokers have committed.
pub(crate) enum Missed {
    /// In order, the first starting exactly at the sequence that was asked for.
    Commits(Vec<Commit>),
    /// The store's log does not go on from there: it was trimmed, or the store was rewound.
    Unknown,
}

pub(crate) struct Store {
    database: Box<dyn Database>,
    cipher: Cipher,
}

fn decode(row: Row, cipher: &Cipher) -> Result<(rows::Kind, Record), StoreError> {
    let unknown = |_| {
        StoreError::Corrupt(format!(
            "a record has the unknown kind {}",
            quote(&row.kind)
        ))
    };
    let kind = row.kind.parse().map_err(unknown)?;
    Ok((kind, rows::decode(kind, row, cipher)?))
}

fn open_bundle(digest: Digest, sealed: Vec<u8>, cipher: &Cipher) -> Result<Packed, StoreError> {
    let bytes = cipher
        .open(&digest.0, sealed)
        .ok_or_else(|| StoreError::Corrupt(format!("bundle {digest} is damaged")))?;
    Ok(Packed {
        digest,
        bytes: Bytes::from(bytes),
    })
}

impl Entry {
    pub(crate) fn is_join_token(&self, cipher: &Cipher) -> bool {
        let Self::Record(row) = self else {
            return false;
        };
        row.kind == rows::Kind::Token
            && matches!(
                decode(row.clone(), cipher),
                Ok((
                    _,
                    Record::Token(
                        _,
                        Some(Token {
                            grant: Grant::Join(_),
                            ..
                        })
                    )
                ))
            )
    }

    /// Whether a store with this key could read it.
    pub(crate) fn check(self, cipher: &Cipher) -> Result<(), StoreError> {
        match self {
            Self::Record(row) => decode(row, cipher).map(drop),
            Self::Bundle(digest, sealed) => open_bundle(digest, sealed, cipher).map(drop),
            Self::Head(_) | Self::Event(_) => Ok(()),
        }
    }
}

impl Store {
    pub(crate) fn new(database: Box<dyn Database>, cipher: Cipher) -> Self {
        Self { database, cipher }
    }

    pub(crate) fn cipher(&self) -> &Cipher {
        &self.cipher
    }

    /// Whether other brokers may write to it.
    pub(crate) fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    /// `wake` is called, from any thread, when another broker may have committed. It must not block.
    pub(crate) fn on_news(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.database.on_news(Arc::new(wake));
    }

    /// After an error the lock is not held.
    pub(crate) fn since(&self, sequence: u64, hold: Hold) -> Result<Missed, StoreError> {
        let Some(logged) = self.database.since(sequence, hold)? else {
            return Ok(Missed::Unknown);
        };
        let commits = logged.into_iter().map(
            |LoggedCommit {
                 sequence,
                 last_event,
                 rows,
             }| {
                let records = rows
                    .into_iter()
                    .map(|row| decode(row, &self.cipher).map(|(_, record)| record));
                Ok(Commit {
                    sequence,
                    last_event,
                    records: records.collect::<Result<_, StoreError>>()?,
                })
            },
        );
        commits
            .collect::<Result<_, StoreError>>()
            .map(Missed::Commits)
            .inspect_err(|_| {
                if hold == Hold::Lock {
                    self.release();
                }
            })
    }

    /// The gap that `sequence` was lost in, if a broker that never knew it has written since the store went back.
    pub(crate) fn leap_over(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.database.leap_over(sequence)
    }

    /// Gives up the lock, if it is held. A commit does too, also one that fails.
    pub(crate) fn release(&self) {
        self.database.release();
    }

    /// One consistent snapshot.
    pub(crate) fn load(&self) -> Result<Fleet, StoreError> {
        let (mut sequence, mut records) = (0, Vec::new());
        self.database
            .snapshot(SnapshotScope::Records, &mut |entry| {
                match entry {
                    Entry::Head(head) => sequence = head,
                    Entry::Record(row) => records.push(decode(row, &self.cipher)?),
                    Entry::Bundle(..) | Entry::Event(_) => {}
                }
                Ok(())
            })?;
        records.sort_by_key(|(kind, _)| *kind);
        match (sequence, records.first()) {
            (0, None) | (1.., Some((rows::Kind::Authority, _))) => {}
            (0, Some(_)) => {
                return Err(StoreError::Corrupt("it has records but no sequence".into()));
            }
            (1.., _) => {
                return Err(StoreError::Corrupt(
                    "its certificate authority is missing".into(),
                ));
            }
        }
        Ok(Fleet::from_records(
            sequence,
            records.into_iter().map(|(_, record)| record),
        ))
    }

    /// Shows all that is stored, as of one commit and still encrypted.
    pub(crate) fn export(&self, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.database.snapshot(SnapshotScope::Everything, visit)
    }

    /// Takes an export whole or not at all. The error is `Moved` if the store is not empty.
    pub(crate) fn import(
        &self,
        entries: impl Iterator<Item = Result<Entry, StoreError>>,
    ) -> Result<(), StoreError> {
        let (mut entries, mut sequence) = (entries.peekable(), 0);
        self.database.import(&mut iter::from_fn(|| {
            entries.peek()?;
            let mut batch = Batch {
                from: sequence,
                ..Batch::default()
            };
            for entry in entries.by_ref().take(IMPORT_BATCH_ENTRIES) {
                match entry {
                    Ok(Entry::Head(head)) => sequence = head,
                    Ok(Entry::Record(row)) => batch.rows.push(row),
                    Ok(Entry::Bundle(digest, data)) => batch.bundles.push((digest, Some(data))),
                    Ok(Entry::Event(event)) => batch.events.push(event),
                    Err(error) => return Some(Err(error)),
                }
                if !batch.bundles.is_empty() && batch.size() >= IMPORT_BATCH_BYTES {
                    break;
                }
            }
            Some(Ok(Batch {
                to: sequence,
                ..batch
            }))
        }))
    }

    /// Stores `changes`, which lead from `before` to `after`.
    pub(crate) fn commit(
        &self,
        before: &Fleet,
        after: &Fleet,
        changes: &Changes,
    ) -> Result<(), StoreError> {
        let bundles = changes
            .bundles
            .iter()
            .filter(|(digest, _)| before.uses_bundle(digest) != after.uses_bundle(digest));
        let bundles = bundles.map(|(digest, bundle)| {
            (
                *digest,
                bundle
                    .as_ref()
                    .map(|bundle| self.cipher.seal(&digest.0, &bundle.bytes)),
            )
        });
        let rows = changes
            .records
            .iter()
            .map(|key| rows::encode(after, key, &self.cipher));
        self.database.commit(&Batch {
            from: before.sequence,
            to: after.sequence,
            rows: rows
                .collect::<Result<_, _>>()
                .inspect_err(|_| self.release())?,
            bundles: bundles.collect(),
            events: changes.events.clone(),
            deleted_workspaces: changes
                .deleted_workspaces
                .iter()
                .map(ToString::to_string)
                .collect(),
        })
    }

    pub(crate) fn bundle(&self, digest: Digest) -> Result<Option<Packed>, StoreError> {
        self.database
            .bundle(&digest)?
            .map(|sealed| open_bundle(digest, sealed, &self.cipher))
            .transpose()
    }

    /// The spec that a bundle holds. None if it is missing or damaged, which those who ask for it are told.
    pub(crate) fn content(&self, digest: Digest) -> Result<Option<WorkSpec>, StoreError> {
        match self.bundle(digest) {
            Err(StoreError::Corrupt(_)) => Ok(None),
            bundle => Ok(bundle?.and_then(|bundle| bundle.open().ok()?.spec)),
        }
    }

    pub(crate) fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        self.database.events(query)
    }
}
