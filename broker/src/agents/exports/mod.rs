//! The Services that clusters export. They live in memory only: agents say them again whenever they connect.
//!
//! So a broker that has just started knows nothing, and what it does not know it never withdraws. A cluster's records
//! go on its own word, with its identity, or after a silence that `board` counts.

mod download;
mod peers;
#[cfg(test)]
mod tests;
mod upload;
mod views;
mod workspace;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

pub(crate) use download::Download;
use imbl::{OrdMap, ordmap::DiffItem};
use parking_lot::Mutex;
pub(crate) use peers::news;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use towline_common::{
    model::{
        exports::{Content, RecordId},
        names::Name,
    },
    runtime::server::Monitor,
};
pub(crate) use upload::Upload;
use workspace::Board;
pub(crate) use workspace::Speaker;

use crate::{Broker, fleet::records::Key, options::ExportOptions};

/// A whole fleet that connects at once costs a few sweeps, not one each.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(250);

/// Persistent, so that every stream can keep what it last sent at no cost, and find what has changed since.
pub(crate) type Records = OrdMap<RecordId, Content>;

/// The clusters that are being heard by this broker itself, for its peers.
pub(crate) type Heard = OrdMap<Key, Word>;

#[derive(Clone)]
pub(crate) struct Word {
    speaker: Arc<Speaker>,
    records: Records,
}

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        self.speaker.session == other.speaker.session && self.records.ptr_eq(&other.records)
    }
}

/// What differs in `new`; None where a record has gone.
fn changes<'a>(
    old: &'a Records,
    new: &'a Records,
) -> impl Iterator<Item = (&'a RecordId, Option<&'a Content>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(id, content)
        | DiffItem::Update {
            new: (id, content), ..
        } => (id, Some(content)),
        DiffItem::Remove(id, _) => (id, None),
    })
}

pub(crate) struct Exports {
    options: ExportOptions,
    /// By workspace. Nothing is ever moved from one to another.
    boards: Mutex<HashMap<Name, Board>>,
    heard: watch::Sender<Heard>,
    has_deadline: Notify,
    bytes: Gauge,
}

/// The right to speak for a cluster, until a newer stream takes it. Dropping it starts the cluster's silence.
pub(crate) struct Claim<'a> {
    exports: &'a Exports,
    speaker: Arc<Speaker>,
    pub(crate) lost: CancellationToken,
}

impl Exports {
    pub(crate) fn new(monitor: &Monitor, options: ExportOptions) -> Self {
        let bytes = monitor.metric(
            "exported_bytes",
            "What all clusters' exported Services cost",
            Gauge::default(),
        );
        Self {
            options,
            boards: Mutex::default(),
            heard: watch::Sender::default(),
            has_deadline: Notify::new(),
            bytes,
        }
    }

    pub(crate) fn max_bytes(&self) -> usize {
        self.options.max_export_bytes as usize
    }

    /// Also gives what is held of the cluster. None if a later session has spoken for it.
    pub(crate) fn claim(&self, speaker: Speaker) -> Option<(Claim<'_>, Records)> {
        let (speaker, mut boards) = (Arc::new(speaker), self.boards.lock());
        let board = boards
            .entry(speaker.cluster.workspace.clone())
            .or_insert_with(|| Board::new(self.bytes.clone()));
        let (lost, records) = board.claim(&speaker, Instant::now())?;
        self.heard
            .send_if_modified(|heard| heard.remove(&speaker.cluster).is_some());
        self.has_deadline.notify_one();
        Some((
            Claim {
                exports: self,
                speaker,
                lost,
            },
            records,
        ))
    }

    pub(crate) fn heard(&self) -> watch::Receiver<Heard> {
        self.heard.subscribe()
    }

    fn read<T>(&self, workspace: &Name, read: impl FnOnce(&Board) -> T) -> Option<T> {
        self.boards.lock().get(workspace).map(read)
    }

    /// Returns when the next silence will be over.
    fn sweep(&self, is_revoked: impl Fn(&str) -> bool) -> Option<Instant> {
        let (mut boards, now) = (self.boards.lock(), Instant::now());
        let next = boards
            .values_mut()
            .filter_map(|board| board.sweep(now, self.options.export_grace, &is_revoked))
            .min();
        boards.retain(|_, board| !board.is_empty());
        next
    }
}

impl Claim<'_> {
    /// Replaces all of the cluster's records.
    pub(crate) fn publish(&self, records: &Records) {
        let (
            Self {
                exports, speaker, ..
            },
            mut boards,
        ) = (self, self.exports.boards.lock());
        let Some(board) = boards.get_mut(&speaker.cluster.workspace) else {
            return;
        };
        let was_attended = board.is_attended();
        if board.publish(speaker, records, Instant::now()) && speaker.is_local {
            let word = Word {
                speaker: speaker.clone(),
                records: records.clone(),
            };
            exports
                .heard
                .send_modify(|heard| drop(heard.insert(speaker.cluster.clone(), word)));
        }
        if !was_attended {
            exports.has_deadline.notify_one();
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let (exports, speaker) = (self.exports, &self.speaker);
        let mut boards = exports.boards.lock();
        if let Some(board) = boards.get_mut(&speaker.cluster.workspace) {
            board.release(speaker, Instant::now());
        }
        exports.heard.send_if_modified(|heard| {
            let is_ours = heard
                .get(&speaker.cluster)
                .is_some_and(|word| Arc::ptr_eq(&word.speaker, speaker));
            is_ours && heard.remove(&speaker.cluster).is_some()
        });
        exports.has_deadline.notify_one();
    }
}

/// Runs for as long as the broker serves.
pub(crate) async fn run(broker: Arc<Broker>) -> Infallible {
    tokio::select! {
        never = withdraw_when_due(&broker) => never,
        never = peers::follow_all(&broker) => never,
    }
}

async fn withdraw_when_due(broker: &Broker) -> Infallible {
    let mut fleets = broker.ledger.subscribe();
    loop {
        let revoked = broker.ledger.fleet().revocations.clone();
        let due = broker
            .exports
            .sweep(|identity| revoked.contains_key(identity));
        sleep(BETWEEN_SWEEPS).await;
        let revocation = async {
            fleets
                .wait_for(|fleet| !fleet.revocations.ptr_eq(&revoked))
                .await
                .is_ok()
        };
        tokio::select! {
            true = revocation => {}
            () = broker.exports.has_deadline.notified() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}
