//! The one writer, which has a thread of its own. On a shared store it locks, catches up with the
//! other brokers, decides, and commits.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::Handle;
use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::{
    error::StoreFailure,
    follower::{self, Refreshes},
    published::{Observers, Published},
    queue::{self, Decision, Group, Receivers, Reply},
};
use crate::{
    fleet::{
        Changes, Fleet, Tx,
        due::finish::finish_tx,
        recovery::gaps::{record_earlier_gap, record_gap},
    },
    hints::message_text,
    metrics::Metrics,
    store::{DatabaseError, LockMode, StoreError},
};

/// A group takes agents' decisions for at least this long.
const MIN_AGENT_TIME: Duration = Duration::from_millis(2);
/// How long the quickest commit counts as what the store can do.
const QUICKEST_COMMIT_TTL: Duration = Duration::from_mins(1);

pub(crate) struct Writer {
    published: Arc<Published>,
    refreshes: Arc<Refreshes>,
    decisions: Receivers,
    quickest_commit: Option<TimedCommit>,
}

#[derive(Clone, Copy)]
struct TimedCommit {
    started: Instant,
    took: Duration,
}

/// A group, and the fleet that it began at.
struct Begun {
    before: Arc<Fleet>,
    group: Group,
}

impl Writer {
    pub(super) fn new(
        published: Published,
        refreshes: Arc<Refreshes>,
        decisions: Receivers,
    ) -> Self {
        Self {
            published: Arc::new(published),
            refreshes,
            decisions,
            quickest_commit: None,
        }
    }

    /// Blocks until every `State` is dropped, or the store fails in a way that only a restart
    /// mends.
    ///
    /// `on_commit` hears of each commit before its callers do, from one thread at a time. It gets
    /// no changes if the store had to be read again whole.
    pub(crate) fn run(
        mut self,
        runtime: &Handle,
        monitor: &Monitor,
        metrics: &Metrics,
        on_commit: impl Fn(&Arc<Fleet>, Option<&Changes>) + Sync,
    ) -> Result<(), StoreError> {
        let observers = &Observers {
            monitor,
            metrics,
            on_commit: &on_commit,
        };
        let published = self.published.clone();
        let refreshes = self.refreshes.clone();
        thread::scope(|threads| {
            if published.store.is_shared() {
                let follow = || follower::follow(&published, &refreshes, observers);
                let thread = thread::Builder::new().name("follower".into());
                let spawned = thread.spawn_scoped(threads, follow);
                spawned.map_err(DatabaseError::Runtime)?;
            }
            let outcome = self.write_all(runtime, observers);
            refreshes.stop();
            outcome
        })
    }

    fn write_all(&mut self, runtime: &Handle, observers: &Observers<'_>) -> Result<(), StoreError> {
        while let Some(first) = runtime.block_on(self.decisions.next()) {
            self.process(first, observers)?;
        }
        Ok(())
    }

    /// One turn of [`Self::run`] on the test's own thread, so that a paused clock waits for it.
    /// False once every `State` is dropped.
    #[cfg(test)]
    pub(super) async fn step(&mut self, observers: &Observers<'_>) -> Result<bool, StoreError> {
        let Some(first) = self.decisions.next().await else {
            return Ok(false);
        };
        self.process(first, observers)?;
        Ok(true)
    }

    /// Runs `first`, and others that wait, as one group. An error is the reason to stop.
    fn process(&mut self, first: Decision, observers: &Observers<'_>) -> Result<(), StoreError> {
        let started = Instant::now();
        *self.published.progress.busy_since.lock() = Some(started);
        let mut begun = match self.begin(observers) {
            Ok(begun) => Ok(begun),
            Err(error) => Err(self.report_failure(error, observers)?),
        };
        let replies = self.decide(first, begun.as_mut().map(|begun| &mut begun.group));

        // Held until the callers are answered, so that they do not wait for these to be freed.
        let mut spent = None;
        let outcome = match begun {
            Ok(Begun { before, group }) if !group.changes.is_empty() => {
                match self.commit(&before, group, observers) {
                    Ok(changes) => {
                        observers.metrics.committed(started.elapsed());
                        spent = Some((before, changes));
                        Ok(())
                    }
                    Err(error) => Err(self.report_failure(error, observers)?),
                }
            }
            _ => {
                self.published.store.release();
                Ok(())
            }
        };
        for reply in replies {
            reply(outcome.clone());
        }
        *self.published.progress.busy_since.lock() = None;
        drop(spent);
        Ok(())
    }

    /// Takes the lock, and gives what a group of decisions starts from.
    fn begin(&self, observers: &Observers<'_>) -> Result<Begun, StoreError> {
        let store = &self.published.store;
        if store.is_shared() {
            self.published.follow(LockMode::Lock, observers)?;
        }
        let (before, lost) = self.published.for_deciding();
        let Some(lost) = lost else {
            let group = Group {
                fleet: Fleet::clone(&before),
                changes: Changes::default(),
            };
            return Ok(Begun { before, group });
        };
        // A broker that never saw the lost commits may have written since.
        let earlier_gap = store.gap_around(lost).inspect_err(|_| store.release())?;
        let mut tx = Tx::begin(&before, Time::now(), "");
        record_gap(&mut tx);
        if let Some(gap) = earlier_gap {
            record_earlier_gap(&mut tx, gap);
        }
        let (fleet, changes) = finish_tx(tx, message_text);
        let group = Group { fleet, changes };
        Ok(Begun { before, group })
    }

    /// Takes all of the general lane, and of the agents' lane what there is time for.
    fn decide(
        &mut self,
        first: Decision,
        mut group: Result<&mut Group, &mut StoreFailure>,
    ) -> Vec<Reply> {
        let mut run = |decision: Decision| match &mut group {
            Ok(group) => decision(Ok(group)),
            Err(failure) => decision(Err(failure.clone())),
        };
        let mut replies = vec![run(first)];
        let mut time_left = self.time_for_agents();
        while replies.len() < queue::CAPACITY {
            // Agents get half of a full group, so that users cannot starve them either.
            let is_their_turn = replies.len() >= queue::CAPACITY / 2 && !time_left.is_zero();
            let is_their_turn = is_their_turn && !self.decisions.agents.is_empty();
            if !is_their_turn && let Ok(decision) = self.decisions.general.try_recv() {
                replies.push(run(decision));
            } else if !time_left.is_zero()
                && let Ok(decision) = self.decisions.agents.try_recv()
            {
                let started = Instant::now();
                replies.push(run(decision));
                time_left = time_left.saturating_sub(started.elapsed());
            } else {
                break;
            }
        }
        replies
    }

    /// A user's write waits for the group before its own, so groups are short. On a slow store they
    /// are longer, or it would spend its time syncing.
    fn time_for_agents(&self) -> Duration {
        let quickest = self.quickest_commit.map(|commit| commit.took);
        quickest.unwrap_or_default().max(MIN_AGENT_TIME)
    }

    fn commit(
        &mut self,
        before: &Arc<Fleet>,
        group: Group,
        observers: &Observers<'_>,
    ) -> Result<Changes, StoreError> {
        let started = Instant::now();
        let changes = self.published.commit(before, group, observers)?;
        let took = started.elapsed();
        let is_outdone =
            |it: TimedCommit| took < it.took || it.started.elapsed() > QUICKEST_COMMIT_TTL;
        if self.quickest_commit.is_none_or(is_outdone) {
            self.quickest_commit = Some(TimedCommit { started, took });
        }
        Ok(changes)
    }

    /// Returns what the callers are told, or the reason to stop.
    fn report_failure(
        &self,
        error: StoreError,
        observers: &Observers<'_>,
    ) -> Result<StoreFailure, StoreError> {
        match error {
            StoreError::Moved if self.published.store.is_shared() => {
                Ok(observers.report_failure(DatabaseError::LockLost.into()))
            }
            // Memory no longer mirrors the store, and only a new start reads it again.
            StoreError::Moved | StoreError::Newer { .. } => Err(error),
            _ => Ok(observers.report_failure(error)),
        }
    }
}
