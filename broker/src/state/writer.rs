//! The ledger's thread. On a shared store it locks, catches up with the other brokers, decides, and commits.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tonic::Status;
use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::{BusySince, Job, Journal, QUEUE, Readers};
use crate::{
    fleet::{Changes, Fleet, Tx, rewinds},
    metrics::Metrics,
    store::{Hold, Missed, Store, StoreError},
};

pub(crate) struct Writer {
    store: Arc<Store>,
    jobs: mpsc::Receiver<Job>,
    readers: Readers,
    fleet: watch::Sender<Arc<Fleet>>,
    journal: Arc<Mutex<Journal>>,
    busy_since: BusySince,
    /// The store may have lost this sequence, which must be recorded before anything else is decided.
    lost: Option<u64>,
}

/// The fleet as the store now has it, unless that is `known`. The changes are unknown if it had to be read whole.
pub(crate) fn catch_up(
    store: &Store,
    known: &Fleet,
    hold: Hold,
) -> Result<Option<(Fleet, Option<Changes>)>, StoreError> {
    Ok(match store.since(known.sequence, hold)? {
        Missed::Commits(commits) if commits.is_empty() => None,
        Missed::Commits(commits) => {
            Some(known.replay(commits)).map(|(fleet, changes)| (fleet, Some(changes)))
        }
        Missed::Unknown => Some((store.load().inspect_err(|_| store.release())?, None)),
    })
}

impl Writer {
    pub(super) fn new(
        store: Arc<Store>,
        jobs: mpsc::Receiver<Job>,
        readers: Readers,
        fleet: watch::Sender<Arc<Fleet>>,
        journal: Arc<Mutex<Journal>>,
        busy_since: BusySince,
    ) -> Self {
        Self {
            store,
            jobs,
            readers,
            fleet,
            journal,
            busy_since,
            lost: None,
        }
    }

    /// Blocks until every `Ledger` is dropped. `announce` hears of each commit before its callers do.
    pub(crate) fn run(
        mut self,
        monitor: &Monitor,
        metrics: &Metrics,
        announce: impl Fn(&Arc<Fleet>, Option<&Changes>),
    ) -> Result<(), StoreError> {
        let mut jobs = Vec::new();
        while self.jobs.blocking_recv_many(&mut jobs, QUEUE) > 0 {
            *self.busy_since.lock() = Some(Instant::now());
            let hold = if jobs.iter().any(|job| matches!(job, Job::Decide(..))) {
                Hold::Lock
            } else {
                Hold::No
            };
            // Taken first, so that whoever asks during the look gets another.
            let readers = self.readers.lock().take();
            let mut group = match self.follow(hold, &announce).and_then(|()| self.begin(hold)) {
                Ok(begun) => Ok(begun),
                Err(error) => Err(self.failure(error, monitor, metrics)?),
            };
            if let Some(readers) = readers {
                readers.send_replace(Some(group.as_ref().map(drop).map_err(Status::clone)));
            }
            let before = self.fleet.borrow().clone();
            let decide = |job| match job {
                Job::Decide(decide) => {
                    Some(decide(group.as_mut().map_err(|status| status.clone())))
                }
                Job::Refresh => None,
            };
            let replies: Vec<_> = jobs.drain(..).filter_map(decide).collect();
            let (fleet, changes) = group.unwrap_or_default();
            let (started, mut outcome) = (Instant::now(), Ok(()));
            if changes.is_empty() {
                self.store.release();
            } else if let Err(error) = self.store.commit(&before, &fleet, &changes) {
                outcome = Err(self.failure(error, monitor, metrics)?);
            } else {
                metrics.committed(started.elapsed());
                if monitor.unblock("store") {
                    tracing::info!("the store works again");
                }
                self.lost = None;
                announce(&self.publish(fleet, Some(&changes)), Some(&changes));
            }
            replies.into_iter().for_each(|reply| reply(outcome.clone()));
            *self.busy_since.lock() = None;
        }
        Ok(())
    }

    /// What a group of decisions starts from.
    fn begin(&self, hold: Hold) -> Result<(Fleet, Changes), StoreError> {
        let fleet = Fleet::clone(&self.fleet.borrow());
        let Some(lost) = self.lost.filter(|_| hold == Hold::Lock) else {
            return Ok((fleet, Changes::default()));
        };
        // A broker that never saw the lost commits may have written since.
        let leap = self
            .store
            .leap_over(lost)
            .inspect_err(|_| self.store.release())?;
        let mut tx = Tx::begin(&fleet, Time::now(), "");
        rewinds::record_gap(&mut tx);
        leap.into_iter()
            .for_each(|gap| rewinds::record_earlier_gap(&mut tx, gap));
        Ok(tx.finish())
    }

    fn follow(
        &mut self,
        hold: Hold,
        announce: &impl Fn(&Arc<Fleet>, Option<&Changes>),
    ) -> Result<(), StoreError> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let known = self.fleet.borrow().clone();
        if let Some((fleet, changes)) = catch_up(&self.store, &known, hold)? {
            if fleet.authority.broker_id != known.authority.broker_id {
                self.store.release();
                return Err(StoreError::Database("the database is now empty, or holds another broker's store; check --database-url, or restore a backup and restart".into()));
            }
            if changes.is_none() {
                tracing::warn!(
                    "the store's log does not go on from what this broker knew, so it was read again"
                );
                self.lost.get_or_insert(known.sequence);
            }
            announce(&self.publish(fleet, changes.as_ref()), changes.as_ref());
        }
        Ok(())
    }

    /// What the callers are told, or the reason to stop.
    fn failure(
        &self,
        error: StoreError,
        monitor: &Monitor,
        metrics: &Metrics,
    ) -> Result<Status, StoreError> {
        let consequence = match error {
            // Memory no longer mirrors the store, and only a new start reads it again.
            StoreError::Moved if !self.store.is_shared() => return Err(error),
            StoreError::Newer { .. } => return Err(error),
            StoreError::Uncertain(_) => "the change may or may not have been made",
            _ => "the change was not made",
        };
        metrics.store_failed();
        if monitor.block("store", error.to_string()) {
            tracing::error!("{error}");
        }
        Ok(Status::unavailable(format!("{error}; {consequence}")))
    }

    fn publish(&self, fleet: Fleet, changes: Option<&Changes>) -> Arc<Fleet> {
        let journal = &mut *self.journal.lock();
        journal.record(&fleet, changes);
        let fleet = Arc::new(fleet);
        self.fleet.send_replace(fleet.clone());
        fleet
    }
}
