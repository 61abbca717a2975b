//! Durable storage. A [`Database`] keeps opaque rows; the [`Store`] turns records into rows and
//! encrypts what is secret.

pub(crate) mod backup;
pub(crate) mod bundles;
mod cipher;
mod database;
mod error;
mod facts;
mod postgres;
mod rows;
mod sealed_bundle;
mod sqlite;
#[cfg(test)]
mod tests;
mod trimming;

use std::{iter, sync::Arc};

pub(crate) use cipher::{Cipher, KeyError};
use database::{Batch, Entry, SnapshotScope, Visitor};
pub(crate) use database::{Database, EventQuery, LockMode, LoggedCommit, News};
use error::Corruption;
pub(crate) use error::{DatabaseError, StoreError};
pub(crate) use postgres::{OpenError as PostgresOpenError, Postgres};
use sealed_bundle::StoredBundle;
pub(crate) use sqlite::Sqlite;
use towline_common::model::bundle::{Digest, PackedBundle};
use towline_proto::v1::WorkSpec;

use crate::fleet::{
    Changes, Commit, Fleet, RecordKey,
    model::{event::Event, replay::load_fleet},
};

/// A restore writes at most this many entries at once, and stops adding to a batch at this size.
const IMPORT_BATCH_ENTRIES: usize = 1000;
const IMPORT_BATCH_BYTES: usize = 4 << 20;

/// A database, and the key to what is encrypted in it. Every call blocks.
pub(crate) struct Store {
    database: Box<dyn Database>,
    cipher: Cipher,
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

    /// `callback` is called, from any thread, when another broker may have written. It must not
    /// block.
    pub(crate) fn listen(&self, callback: impl Fn(News) + Send + Sync + 'static) {
        self.database.listen(Arc::new(callback));
    }

    /// In order, the first starting exactly at `sequence`. None if the store's log does not go on
    /// from there: it was trimmed, or the store was rewound. After an error the lock is not held.
    pub(crate) fn commits_since(
        &self,
        sequence: u64,
        lock_mode: LockMode,
    ) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
        self.database.commits_since(sequence, lock_mode)
    }

    pub(crate) fn decode_commit(&self, logged: LoggedCommit) -> Result<Commit, StoreError> {
        let mut records = Vec::with_capacity(logged.rows.len());
        for row in logged.rows {
            let (_, record) = rows::decode(row, &self.cipher)?;
            records.push(record);
        }
        Ok(Commit {
            sequence: logged.sequence,
            last_event: logged.last_event,
            records,
        })
    }

    /// The gap that `sequence` was lost in, if a broker that never knew it has written since the
    /// store went back.
    pub(crate) fn gap_around(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.database.gap_around(sequence)
    }

    /// Gives up the lock, if it is held. A commit does too, also one that fails.
    pub(crate) fn release(&self) {
        self.database.release();
    }

    /// One consistent snapshot.
    pub(crate) fn load(&self) -> Result<Fleet, StoreError> {
        let mut sequence = 0;
        let mut records = Vec::new();
        self.database
            .snapshot(SnapshotScope::Records, &mut |entry| {
                match entry {
                    Entry::Head(head) => sequence = head,
                    Entry::Record(row) => records.push(rows::decode(row, &self.cipher)?),
                    Entry::Bundle(..) | Entry::Event(_) | Entry::Facts(_) => {}
                }
                Ok(())
            })?;
        records.sort_by_cached_key(|(kind, _)| *kind);
        match (sequence, records.first()) {
            (0, None) | (1.., Some((rows::Kind::Authority, _))) => {}
            (0, Some(_)) => return Err(Corruption::NoSequence.into()),
            (1.., _) => return Err(Corruption::NoAuthority.into()),
        }
        Ok(load_fleet(
            sequence,
            records.into_iter().map(|(_, record)| record),
        ))
    }

    /// Shows all that is stored, as of one commit and still encrypted.
    fn export(&self, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.database.snapshot(SnapshotScope::Everything, visit)
    }

    /// Takes an export whole or not at all. The error is `Moved` if the store is not empty.
    fn import(
        &self,
        entries: impl Iterator<Item = Result<Entry, StoreError>>,
    ) -> Result<(), StoreError> {
        let mut entries = entries.peekable();
        let mut sequence = 0;
        let mut batches = iter::from_fn(|| {
            entries.peek()?;
            let batch = next_import_batch(&mut entries, sequence);
            if let Ok(batch) = &batch {
                sequence = batch.to;
            }
            Some(batch)
        });
        self.database.import(&mut batches)
    }

    /// Stores `changes`, which lead from `before` to `after`.
    pub(crate) fn commit(
        &self,
        before: &Fleet,
        after: &Fleet,
        changes: &Changes,
    ) -> Result<(), StoreError> {
        let encode = |key| rows::encode(after, key, &self.cipher);
        let rows: Result<_, _> = changes.records.iter().map(encode).collect();
        let rows = rows.inspect_err(|_| self.release())?;
        let deleted_cluster = |record: &RecordKey| match record {
            RecordKey::Cluster(key) if !after.clusters.contains_key(key) => Some(key.clone()),
            _ => None,
        };
        self.database.commit(&Batch {
            from: before.sequence,
            to: after.sequence,
            rows,
            bundles: self.changed_bundles(before, after, changes),
            deleted_clusters: changes.records.iter().filter_map(deleted_cluster).collect(),
            facts: Vec::new(),
            events: changes.events.clone(),
            deleted_workspaces: changes
                .deleted_workspaces
                .iter()
                .map(ToString::to_string)
                .collect(),
        })
    }

    /// Sealed, or None for one that is to be deleted.
    fn changed_bundles(
        &self,
        before: &Fleet,
        after: &Fleet,
        changes: &Changes,
    ) -> Vec<(Digest, Option<Vec<u8>>)> {
        let mut changed = Vec::new();
        for (digest, bundle) in &changes.bundles {
            // One that went out of use and came back within a group may have another base, or none.
            let base = after.bundle_bases.get(digest);
            let is_as_stored = before.uses_bundle(digest) == after.uses_bundle(digest)
                && before.bundle_bases.get(digest) == base;
            if is_as_stored {
                continue;
            }
            let delta = changes.deltas.get(digest);
            let delta = delta.filter(|delta| Some(&delta.base) == base);
            let sealed = bundle.as_ref().map(|bundle| match delta {
                Some(delta) => sealed_bundle::seal_delta(digest, delta, &self.cipher),
                None => sealed_bundle::seal_whole(bundle, &self.cipher),
            });
            changed.push((*digest, sealed));
        }
        changed
    }

    fn stored_bundle(&self, digest: Digest) -> Result<Option<StoredBundle>, StoreError> {
        let sealed = self.database.bundle(&digest)?;
        let opened = sealed.map(|sealed| sealed_bundle::open(digest, sealed, &self.cipher));
        opened.transpose()
    }

    /// For a bundle that is not stored as a delta: a revision's, or the base of another.
    pub(crate) fn whole_bundle(&self, digest: Digest) -> Result<Option<PackedBundle>, StoreError> {
        match self.stored_bundle(digest)? {
            Some(StoredBundle::Whole(bundle)) => Ok(Some(bundle)),
            Some(StoredBundle::Delta(_)) => Err(Corruption::Bundle(digest).into()),
            None => Ok(None),
        }
    }

    /// The spec that a bundle holds. None if it is missing or damaged, which those who ask for it
    /// are told.
    pub(crate) fn content(&self, digest: Digest) -> Result<Option<WorkSpec>, StoreError> {
        match self.whole_bundle(digest) {
            Ok(Some(packed)) => Ok(packed.unpack().ok().and_then(|bundle| bundle.spec)),
            Ok(None) | Err(StoreError::Corrupt(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        self.database.events(query)
    }
}

/// Takes entries until the batch, which starts at the sequence `from`, is full.
fn next_import_batch(
    entries: impl Iterator<Item = Result<Entry, StoreError>>,
    from: u64,
) -> Result<Batch, StoreError> {
    let mut batch = Batch {
        from,
        to: from,
        ..Batch::default()
    };
    for entry in entries.take(IMPORT_BATCH_ENTRIES) {
        match entry? {
            Entry::Head(sequence) => batch.to = sequence,
            Entry::Record(row) => batch.rows.push(row),
            Entry::Bundle(digest, data) => batch.bundles.push((digest, Some(data))),
            Entry::Event(event) => batch.events.push(event),
            Entry::Facts(row) => batch.facts.push(row),
        }
        if !batch.bundles.is_empty() && batch.size() >= IMPORT_BATCH_BYTES {
            break;
        }
    }
    Ok(batch)
}
