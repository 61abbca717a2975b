//! The facts of clusters that no decision reads. The broker that has a cluster's session writes
//! them, in batches and without the lock, and requests read them from the store.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::sleep,
};
use towline_common::model::clock::Time;
use towline_proto::v1::ClusterFacts;

use super::{change_log::ChangeLog, error::StoreFailure, queue::Outcome};
use crate::{
    fleet::{records::Key, session::update::ObservedFacts},
    metrics::Metrics,
    store::{DatabaseError, Store, StoreError},
};

/// The least time between two batches, unless somebody waits for the second.
const BATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Facts {
    store: Arc<Store>,
    unwritten: Mutex<Unwritten>,
    has_unwritten: Notify,
    is_awaited: Notify,
    heard: watch::Sender<Heard>,
}

#[derive(Default)]
struct Unwritten {
    /// The latest of each cluster, so it cannot outgrow the fleet.
    facts: HashMap<Key, ObservedFacts>,
    written: watch::Sender<Option<Outcome>>,
}

/// Whose facts have changed, by when this broker heard of it.
struct Heard {
    log: ChangeLog<Key>,
    /// In microseconds, as a sequence is. It grows with each entry.
    last: u64,
}

/// How far a watcher has been told of changes to facts.
pub(crate) struct FactsCursor {
    heard: watch::Receiver<Heard>,
    after: u64,
}

impl Unwritten {
    fn add(&mut self, observed: ObservedFacts) {
        let known = self.facts.get(&observed.cluster);
        if known.is_none_or(|known| known.session <= observed.session) {
            self.facts.insert(observed.cluster.clone(), observed);
        }
    }
}

impl Facts {
    /// `sequence` is the fleet's at the start.
    pub(super) fn new(store: Arc<Store>, sequence: u64) -> Self {
        Self {
            store,
            unwritten: Mutex::default(),
            has_unwritten: Notify::new(),
            is_awaited: Notify::new(),
            heard: watch::Sender::new(Heard {
                log: ChangeLog::starting_at(sequence),
                last: sequence,
            }),
        }
    }

    /// They are lost if the broker stops first. The agent sends them again in its next session.
    pub(crate) fn write_soon(&self, observed: ObservedFacts) {
        self.unwritten.lock().add(observed);
        self.has_unwritten.notify_one();
    }

    /// Returns once they are durable.
    pub(crate) async fn write(&self, observed: ObservedFacts) -> Result<(), StoreFailure> {
        let mut written = {
            let mut unwritten = self.unwritten.lock();
            unwritten.add(observed);
            unwritten.written.subscribe()
        };
        self.has_unwritten.notify_one();
        self.is_awaited.notify_one();
        // Without an outcome the broker is stopping, which ends the session too.
        let outcome = written.wait_for(Option::is_some).await;
        outcome.ok().and_then(|it| it.clone()).unwrap_or(Ok(()))
    }

    /// By the owner's record, for those of `clusters` that have any.
    pub(crate) async fn read(
        &self,
        clusters: Vec<Key>,
    ) -> Result<HashMap<Key, ClusterFacts>, StoreError> {
        if clusters.is_empty() {
            return Ok(HashMap::new());
        }
        let store = self.store.clone();
        let read = spawn_blocking(move || store.facts(&clusters));
        read.await.map_err(DatabaseError::Task)?
    }

    /// Writes for as long as the broker serves.
    pub(crate) async fn keep_writing(&self, metrics: &Metrics) -> Infallible {
        let mut is_failing = false;
        loop {
            self.has_unwritten.notified().await;
            let Unwritten { facts, written } = mem::take(&mut *self.unwritten.lock());
            let outcome = self.write_batch(facts.into_values().collect()).await;
            if let Err(error) = &outcome {
                metrics.store_failed();
                if !is_failing {
                    tracing::warn!("cannot store clusters' facts, and will try again: {error}");
                }
            }
            is_failing = outcome.is_err();
            let outcome = outcome.map_err(|error| StoreFailure::NotCommitted(Arc::new(error)));
            written.send_replace(Some(outcome));
            tokio::select! {
                () = sleep(BATCH_INTERVAL) => {}
                () = self.is_awaited.notified(), if !is_failing => {}
            }
        }
    }

    /// What fails is written with the next batch, unless newer facts have come.
    async fn write_batch(&self, batch: Vec<ObservedFacts>) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        let store = self.store.clone();
        let write = spawn_blocking(move || (store.write_facts(&batch), batch));
        let (outcome, batch) = write.await.map_err(DatabaseError::Task)?;
        if outcome.is_ok() {
            self.note_changes(batch.iter().map(|observed| &observed.cluster));
            return outcome;
        }
        let mut unwritten = self.unwritten.lock();
        let newer = mem::take(&mut unwritten.facts);
        for observed in batch.into_iter().chain(newer.into_values()) {
            unwritten.add(observed);
        }
        self.has_unwritten.notify_one();
        outcome
    }

    pub(super) fn note_changes<'a>(&self, clusters: impl IntoIterator<Item = &'a Key>) {
        self.heard.send_modify(|heard| {
            heard.last = Time::now().0.max(heard.last + 1);
            heard.log.record(heard.last, clusters);
        });
    }

    /// Any cluster's may have changed.
    pub(super) fn note_unknown_changes(&self) {
        self.heard.send_modify(|heard| {
            heard.last = Time::now().0.max(heard.last + 1);
            heard.log = ChangeLog::starting_at(heard.last);
        });
    }

    /// `resumed_at` is the sequence of a resume token, which is about when it was given.
    pub(crate) fn cursor(&self, resumed_at: Option<u64>) -> FactsCursor {
        let heard = self.heard.subscribe();
        let last = heard.borrow().last;
        FactsCursor {
            after: resumed_at.map_or(last, |sequence| sequence.min(last)),
            heard,
        }
    }
}

impl FactsCursor {
    /// Returns once [`Self::advance`] has something to give.
    pub(crate) async fn wait(&mut self) {
        let after = self.after;
        let changed = self.heard.wait_for(|heard| heard.last > after);
        if changed.await.is_err() {
            std::future::pending().await
        }
    }

    /// The owners' records of the clusters whose facts have changed. None if that is not known.
    pub(crate) fn advance(&mut self) -> Option<BTreeSet<Key>> {
        let heard = self.heard.borrow();
        let after = mem::replace(&mut self.after, heard.last);
        heard.log.between(after, heard.last, |_| true)
    }
}
