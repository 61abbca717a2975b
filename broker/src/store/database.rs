//! What differs between databases, and the opaque values that they keep.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, clock::Time};

use super::error::{Corruption, StoreError};
use crate::fleet::{
    model::event::{Event, EventType},
    records::Key,
};

pub(super) const EVENT_COLUMNS: &str = "id, time, workspace, actor, reason, work, cluster, message";
pub(super) const FACTS_COLUMNS: &str = "workspace, cluster, session, value";

/// A record as it is stored. The tags are part of the formats of backups and of the log of commits.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Row {
    #[prost(string, tag = "1")]
    pub(crate) kind: String,
    #[prost(string, tag = "2")]
    pub(crate) workspace: String,
    #[prost(string, tag = "3")]
    pub(crate) key: String,
    /// None deletes the row.
    #[prost(bytes = "vec", optional, tag = "4")]
    pub(crate) value: Option<Vec<u8>>,
}

/// One cluster's facts as they are stored. The tags are part of the format of backups.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct FactsRow {
    #[prost(string, tag = "1")]
    pub(super) workspace: String,
    #[prost(string, tag = "2")]
    pub(super) cluster: String,
    #[prost(uint64, tag = "3")]
    pub(super) session: u64,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) value: Vec<u8>,
}

/// What one commit writes. All of it is stored, or none.
#[derive(Default)]
pub(crate) struct Batch {
    /// The sequence that the database must be at.
    pub(super) from: u64,
    /// The sequence that it is at afterwards.
    pub(super) to: u64,
    pub(super) rows: Vec<Row>,
    /// None deletes the bundle.
    pub(super) bundles: Vec<(Digest, Option<Vec<u8>>)>,
    pub(super) events: Vec<Event>,
    /// Their earlier events go.
    pub(super) deleted_workspaces: Vec<String>,
    /// Their facts go.
    pub(super) deleted_clusters: Vec<Key>,
    /// Only in an import, after the records of their clusters.
    pub(super) facts: Vec<FactsRow>,
}

impl Batch {
    /// In bytes, leaving out what is small.
    pub(super) fn size(&self) -> usize {
        let rows = self.rows.iter().filter_map(|row| row.value.as_ref());
        let bundles = self.bundles.iter().filter_map(|(_, data)| data.as_ref());
        rows.chain(bundles).map(Vec::len).sum()
    }
}

/// What another broker needs of a commit.
#[derive(prost::Message)]
pub(crate) struct LoggedCommit {
    #[prost(uint64, tag = "1")]
    pub(crate) sequence: u64,
    #[prost(uint64, optional, tag = "2")]
    pub(super) last_event: Option<u64>,
    #[prost(message, repeated, tag = "3")]
    pub(super) rows: Vec<Row>,
}

impl LoggedCommit {
    /// The encoding of the commit that `batch` makes, without a copy of its rows.
    pub(super) fn encode_batch(batch: &Batch) -> Vec<u8> {
        let head = Self {
            sequence: batch.to,
            last_event: batch.events.last().map(|event| event.id),
            rows: Vec::new(),
        };
        let mut encoded = prost::Message::encode_to_vec(&head);
        prost::encoding::message::encode_repeated(3, &batch.rows, &mut encoded);
        encoded
    }
}

/// One piece of a snapshot, as it is stored. The head comes first.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Entry {
    /// The sequence of the last commit.
    Head(u64),
    Record(Row),
    Bundle(Digest, Vec<u8>),
    Event(Event),
    Facts(FactsRow),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SnapshotScope {
    Records,
    /// Bundles, events and facts too.
    Everything,
}

pub(crate) type Visitor<'a> = &'a mut dyn FnMut(Entry) -> Result<(), StoreError>;
pub(crate) type NewsCallback = Arc<dyn Fn(News) + Send + Sync>;

/// What another broker may have written.
#[derive(Debug, PartialEq)]
pub(crate) enum News {
    Commit,
    /// Of these clusters.
    Facts(Vec<Key>),
    /// This broker has not been listening.
    Anything,
}

/// An empty text or a `None` matches everything.
#[derive(Clone, Default)]
pub(crate) struct EventQuery {
    pub(crate) workspace: String,
    /// Also the events of no workspace.
    pub(crate) with_broker_events: bool,
    pub(crate) kind: Option<EventType>,
    pub(crate) actor: String,
    pub(crate) reason: String,
    pub(crate) work: String,
    pub(crate) cluster: String,
    pub(crate) since: Time,
    pub(crate) ids: std::ops::Range<u64>,
    pub(crate) newest_first: bool,
    pub(crate) limit: usize,
}

/// Whether other brokers are kept from committing until this one commits or releases.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LockMode {
    Lock,
    NoLock,
}

/// Every call blocks, and a write returns only once it is durable. One thread at a time locks and
/// commits. Facts are written without the lock.
pub(crate) trait Database: Send + Sync {
    /// The last sequence committed; 0 for a new database.
    fn sequence(&self) -> Result<u64, StoreError>;
    /// Shows the state after one commit, whatever is written meanwhile.
    fn snapshot(&self, scope: SnapshotScope, visit: Visitor<'_>) -> Result<(), StoreError>;
    fn commit(&self, batch: &Batch) -> Result<(), StoreError>;
    /// Writes all the batches to a new database, or none.
    fn import(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError>;
    fn bundle(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError>;
    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError>;

    /// Needs no lock, and may run beside a commit. A row is left out if a later session has written
    /// it, or if its cluster has no record. `rows` are in the order of their keys.
    fn write_facts(&self, rows: &[FactsRow]) -> Result<(), StoreError>;

    /// Of those among `clusters` that have any, in no order.
    fn facts(&self, clusters: &[Key]) -> Result<Vec<FactsRow>, StoreError>;

    /// The commits after `sequence`, if they are known. A database with one writer needs no log and
    /// no lock.
    fn commits_since(
        &self,
        sequence: u64,
        _lock_mode: LockMode,
    ) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
        if self.sequence()? == sequence {
            Ok(Some(Vec::new()))
        } else {
            Ok(None)
        }
    }

    /// The sequences before and after the logged commit that passed over `sequence`, if one did.
    fn gap_around(&self, _sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        Ok(None)
    }

    /// Gives up the lock, if it is held.
    fn release(&self) {}

    fn is_shared(&self) -> bool {
        false
    }

    fn listen(&self, _callback: NewsCallback) {}
}

/// The databases' integers are signed; sequences and times stay far below the difference.
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

pub(super) fn parse_digest(stored: Vec<u8>) -> Result<Digest, StoreError> {
    let bytes = stored.try_into().map_err(|_| Corruption::DigestLength)?;
    Ok(Digest(bytes))
}
