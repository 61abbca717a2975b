//! The one writer, which has a thread of its own. On a shared store it locks, catches up with the
//! other brokers, decides, and commits.

use std::{sync::Arc, time::Instant};

use tokio::sync::{mpsc, watch};
use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::{
    change_log::ChangeLogs,
    error::StoreFailure,
    queue::{self, Group, Job, Outcome, Shared},
};
use crate::{
    fleet::{
        Changes, Fleet, Tx,
        due::finish::finish_tx,
        model::replay::replay_commits,
        recovery::gaps::{record_earlier_gap, record_gap},
    },
    hints::message_text,
    metrics::Metrics,
    store::{DatabaseError, LockMode, Missed, Store, StoreError},
};

/// The name under which a failing store keeps the broker from being ready.
pub(crate) const STORE_BLOCKER: &str = "store";

pub(crate) struct Writer {
    store: Arc<Store>,
    jobs: mpsc::Receiver<Job>,
    fleet: watch::Sender<Arc<Fleet>>,
    shared: Arc<Shared>,
    /// The store may have lost this sequence, which must be recorded before anything else is
    /// decided.
    lost: Option<u64>,
}

/// Those whom the writer tells how it fares.
pub(super) struct Observers<'a> {
    pub(super) monitor: &'a Monitor,
    pub(super) metrics: &'a Metrics,
    pub(super) on_commit: &'a OnCommit<'a>,
}

type OnCommit<'a> = dyn Fn(&Arc<Fleet>, Option<&Changes>) + Sync + 'a;

/// A fleet that includes what other brokers have committed.
pub(crate) struct CaughtUp {
    pub(crate) fleet: Fleet,
    /// Unknown if the store had to be read whole.
    changes: Option<Changes>,
}

/// The fleet as the store now has it, unless that is `known`.
pub(crate) fn catch_up(
    store: &Store,
    known: &Fleet,
    lock_mode: LockMode,
) -> Result<Option<CaughtUp>, StoreError> {
    match store.commits_since(known.sequence, lock_mode)? {
        Missed::Commits(commits) if commits.is_empty() => Ok(None),
        Missed::Commits(commits) => {
            let (fleet, changes) = replay_commits(known, commits);
            Ok(Some(CaughtUp {
                fleet,
                changes: Some(changes),
            }))
        }
        Missed::Unknown => {
            let fleet = store.load().inspect_err(|_| store.release())?;
            Ok(Some(CaughtUp {
                fleet,
                changes: None,
            }))
        }
    }
}

impl Writer {
    pub(super) fn new(
        store: Arc<Store>,
        jobs: mpsc::Receiver<Job>,
        fleet: watch::Sender<Arc<Fleet>>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            store,
            jobs,
            fleet,
            shared,
            lost: None,
        }
    }

    /// Blocks until every `State` is dropped, or the store fails in a way that only a restart
    /// mends.
    ///
    /// `on_commit` hears of each commit before its callers do. It gets no changes if the store had
    /// to be read again whole.
    pub(crate) fn run(
        mut self,
        monitor: &Monitor,
        metrics: &Metrics,
        on_commit: impl Fn(&Arc<Fleet>, Option<&Changes>) + Sync,
    ) -> Result<(), StoreError> {
        let observers = Observers {
            monitor,
            metrics,
            on_commit: &on_commit,
        };
        let mut jobs = Vec::new();
        while self.jobs.blocking_recv_many(&mut jobs, queue::CAPACITY) > 0 {
            self.process(&mut jobs, &observers)?;
        }
        Ok(())
    }

    /// One turn of [`Self::run`] on the test's own thread, so that a paused clock waits for it.
    /// False once every `State` is dropped.
    #[cfg(test)]
    pub(super) async fn step(&mut self, observers: &Observers<'_>) -> Result<bool, StoreError> {
        let mut jobs = Vec::new();
        if self.jobs.recv_many(&mut jobs, queue::CAPACITY).await == 0 {
            return Ok(false);
        }
        self.process(&mut jobs, observers)?;
        Ok(true)
    }

    /// Runs and drains `jobs` as one group. An error is the reason to stop.
    fn process(
        &mut self,
        jobs: &mut Vec<Job>,
        observers: &Observers<'_>,
    ) -> Result<(), StoreError> {
        *self.shared.busy_since.lock() = Some(Instant::now());
        let has_decision = jobs.iter().any(|job| matches!(job, Job::Decide(..)));
        let lock_mode = if has_decision {
            LockMode::Lock
        } else {
            LockMode::NoLock
        };

        // Taken first, so that whoever asks during the read gets another.
        let readers = self.shared.next_refresh.lock().take();
        let begun = self
            .follow_others(lock_mode, observers)
            .and_then(|()| self.begin(lock_mode));
        let mut group = match begun {
            Ok(group) => Ok(group),
            Err(error) => Err(self.report_failure(error, observers)?),
        };
        if let Some(readers) = readers {
            let outcome = group.as_ref().map(|_| ()).map_err(StoreFailure::clone);
            readers.send_replace(Some(outcome));
        }

        let mut replies = Vec::new();
        for job in jobs.drain(..) {
            if let Job::Decide(decide) = job {
                replies.push(decide(group.as_mut().map_err(|failure| failure.clone())));
            }
        }
        // Held until the callers are answered, so that they do not wait for it to be freed.
        let before = self.fleet.borrow().clone();
        let outcome = match group {
            Ok(Group { fleet, ref changes }) if !changes.is_empty() => {
                self.commit(&before, fleet, changes, observers)?
            }
            _ => {
                self.store.release();
                Ok(())
            }
        };
        for reply in replies {
            reply(outcome.clone());
        }
        *self.shared.busy_since.lock() = None;
        Ok(())
    }

    /// Publishes what other brokers have committed.
    fn follow_others(
        &mut self,
        lock_mode: LockMode,
        observers: &Observers<'_>,
    ) -> Result<(), StoreError> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let known = self.fleet.borrow().clone();
        let Some(CaughtUp { fleet, changes }) = catch_up(&self.store, &known, lock_mode)? else {
            return Ok(());
        };
        if fleet.authority.broker_id != known.authority.broker_id {
            self.store.release();
            return Err(DatabaseError::Replaced.into());
        }
        if changes.is_none() {
            tracing::warn!(
                "the store's log does not go on from what this broker knew, so it was read again"
            );
            self.lost.get_or_insert(known.sequence);
        }
        self.publish(fleet, changes.as_ref(), observers);
        Ok(())
    }

    /// What a group of decisions starts from.
    fn begin(&self, lock_mode: LockMode) -> Result<Group, StoreError> {
        let fleet = Fleet::clone(&self.fleet.borrow());
        let (Some(lost), LockMode::Lock) = (self.lost, lock_mode) else {
            return Ok(Group {
                fleet,
                changes: Changes::default(),
            });
        };
        // A broker that never saw the lost commits may have written since.
        let earlier_gap = self
            .store
            .gap_around(lost)
            .inspect_err(|_| self.store.release())?;
        let mut tx = Tx::begin(&fleet, Time::now(), "");
        record_gap(&mut tx);
        if let Some(gap) = earlier_gap {
            record_earlier_gap(&mut tx, gap);
        }
        let (fleet, changes) = finish_tx(tx, message_text);
        Ok(Group { fleet, changes })
    }

    /// Returns what the callers are told, or the reason to stop.
    fn commit(
        &mut self,
        before: &Fleet,
        after: Fleet,
        changes: &Changes,
        observers: &Observers<'_>,
    ) -> Result<Outcome, StoreError> {
        let started = Instant::now();
        if let Err(error) = self.store.commit(before, &after, changes) {
            return Ok(Err(self.report_failure(error, observers)?));
        }
        observers.metrics.committed(started.elapsed());
        if observers.monitor.unblock(STORE_BLOCKER) {
            tracing::info!("the store works again");
        }
        self.lost = None;
        self.publish(after, Some(changes), observers);
        Ok(Ok(()))
    }

    /// Returns what the callers are told, or the reason to stop.
    fn report_failure(
        &self,
        error: StoreError,
        observers: &Observers<'_>,
    ) -> Result<StoreFailure, StoreError> {
        let failure = match error {
            // Memory no longer mirrors the store, and only a new start reads it again.
            StoreError::Moved if !self.store.is_shared() => return Err(error),
            StoreError::Newer { .. } => return Err(error),
            StoreError::Uncertain(_) => StoreFailure::Uncertain,
            _ => StoreFailure::NotCommitted,
        };
        observers.metrics.store_failed();
        if observers.monitor.block(STORE_BLOCKER, error.to_string()) {
            tracing::error!("{error}");
        }
        Ok(failure(Arc::new(error)))
    }

    /// Without `changes`, every watch must start again.
    fn publish(&self, fleet: Fleet, changes: Option<&Changes>, observers: &Observers<'_>) {
        let fleet = Arc::new(fleet);
        {
            let mut change_logs = self.shared.change_logs.lock();
            match changes {
                Some(changes) => change_logs.record(fleet.sequence, changes),
                None => *change_logs = ChangeLogs::starting_at(fleet.sequence),
            }
            self.fleet.send_replace(fleet.clone());
        }
        (observers.on_commit)(&fleet, changes);
    }
}
