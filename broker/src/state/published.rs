//! The fleet that readers see. It moves on by this broker's commits, and by those of the others.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_common::runtime::server::Monitor;

use super::{change_log::ChangeLogs, error::StoreFailure, queue::Group};
use crate::{
    fleet::{Changes, Fleet, model::replay::replay_commits},
    metrics::Metrics,
    store::{DatabaseError, LockMode, LoggedCommit, Store, StoreError},
};

/// The name under which a failing store keeps the broker from being ready.
pub(crate) const STORE_BLOCKER: &str = "store";

/// A broker that last asked for the others' commits longer ago catches up before it locks.
const MAX_LAG_UNDER_LOCK: Duration = Duration::from_secs(1);

/// Those who are told how the store fares.
pub(super) struct Observers<'a> {
    pub(super) monitor: &'a Monitor,
    pub(super) metrics: &'a Metrics,
    pub(super) on_commit: &'a OnCommit<'a>,
}

type OnCommit<'a> = dyn Fn(&Arc<Fleet>, Option<&Changes>) + Sync + 'a;

impl Observers<'_> {
    /// Returns what the callers are told.
    pub(super) fn report_failure(&self, error: StoreError) -> StoreFailure {
        self.metrics.store_failed();
        if self.monitor.block(STORE_BLOCKER, error.to_string()) {
            tracing::error!("{error}");
        }
        match error {
            StoreError::Uncertain(_) => StoreFailure::Uncertain(Arc::new(error)),
            _ => StoreFailure::NotCommitted(Arc::new(error)),
        }
    }
}

/// What the handles read, beside the fleet.
pub(super) struct Progress {
    pub(super) change_logs: Mutex<ChangeLogs>,
    /// When the writer took up the group that it is at.
    pub(super) busy_since: Mutex<Option<Instant>>,
}

pub(super) struct Published {
    pub(super) store: Arc<Store>,
    fleet: watch::Sender<Arc<Fleet>>,
    pub(super) progress: Arc<Progress>,
    /// Held by whoever moves the fleet on, until its observers have heard. It holds a sequence that
    /// the store may have lost, which must be recorded before anything else is decided.
    turn: Mutex<Option<u64>>,
    /// The fleet has all that was committed before this.
    followed_until: Mutex<Instant>,
}

/// For a start: reads the store, and returns with its lock held. It never reads it whole under the
/// lock.
pub(crate) fn load_and_lock(store: &Store) -> Result<Fleet, StoreError> {
    'load: loop {
        let mut fleet = store.load()?;
        for lock_mode in [LockMode::NoLock, LockMode::Lock] {
            let Some(commits) = store.commits_since(fleet.sequence, lock_mode)? else {
                store.release();
                continue 'load;
            };
            (fleet, _) = replay(store, &fleet, commits).inspect_err(|_| store.release())?;
        }
        return Ok(fleet);
    }
}

fn replay(
    store: &Store,
    fleet: &Fleet,
    logged: Vec<LoggedCommit>,
) -> Result<(Fleet, Changes), StoreError> {
    let commits = logged.into_iter().map(|commit| store.decode_commit(commit));
    Ok(replay_commits(fleet, commits.collect::<Result<_, _>>()?))
}

impl Published {
    pub(super) fn new(store: Arc<Store>, fleet: Fleet) -> Self {
        let progress = Progress {
            change_logs: Mutex::new(ChangeLogs::starting_at(fleet.sequence)),
            busy_since: Mutex::default(),
        };
        Self {
            store,
            fleet: watch::Sender::new(Arc::new(fleet)),
            progress: Arc::new(progress),
            turn: Mutex::default(),
            followed_until: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<Fleet>> {
        self.fleet.subscribe()
    }

    fn fleet(&self) -> Arc<Fleet> {
        self.fleet.borrow().clone()
    }

    fn sequence(&self) -> u64 {
        self.fleet.borrow().sequence
    }

    /// The fleet to decide on, and the sequence that the store may have lost.
    pub(super) fn for_deciding(&self) -> (Arc<Fleet>, Option<u64>) {
        let lost = self.turn.lock();
        (self.fleet(), *lost)
    }

    /// Publishes what other brokers have committed. After an error the lock is not held.
    pub(super) fn follow(
        &self,
        lock_mode: LockMode,
        observers: &Observers<'_>,
    ) -> Result<(), StoreError> {
        // The lock is the writer's, and the follower must leave it alone.
        let release = || {
            if lock_mode == LockMode::Lock {
                self.store.release();
            }
        };
        loop {
            let lag = self.followed_until.lock().elapsed();
            if lock_mode == LockMode::Lock && lag > MAX_LAG_UNDER_LOCK {
                self.follow(LockMode::NoLock, observers)?;
            }
            let known = self.sequence();
            let asked_at = Instant::now();
            if let Some(commits) = self.store.commits_since(known, lock_mode)? {
                let replayed = self.replay_new(known, commits, observers);
                replayed.inspect_err(|_| release())?;
                *self.followed_until.lock() = asked_at;
                return Ok(());
            }
            release();
            self.reload(known, observers)?;
        }
    }

    /// `commits` go on from `asked`. The other thread may have published some of them since.
    fn replay_new(
        &self,
        asked: u64,
        mut commits: Vec<LoggedCommit>,
        observers: &Observers<'_>,
    ) -> Result<(), StoreError> {
        // Without waiting for a commit of the writer's that is under way.
        let is_known = |last: &LoggedCommit| last.sequence <= self.sequence();
        if commits.last().is_none_or(is_known) {
            return Ok(());
        }
        let _turn = self.turn.lock();
        let known = self.fleet();
        let replayed = commits.partition_point(|commit| commit.sequence <= known.sequence);
        let reached = commits.drain(..replayed).next_back();
        let reached = reached.map_or(asked, |commit| commit.sequence);
        // If they do not meet, the store has been read again meanwhile.
        if reached == known.sequence && !commits.is_empty() {
            let (fleet, changes) = replay(&self.store, &known, commits)?;
            check_same_store(&known, &fleet)?;
            self.publish(fleet, Some(&changes), observers);
        }
        Ok(())
    }

    /// Unless the fleet has moved on from `asked`.
    fn reload(&self, asked: u64, observers: &Observers<'_>) -> Result<(), StoreError> {
        let mut lost = self.turn.lock();
        let known = self.fleet();
        if known.sequence != asked {
            return Ok(());
        }
        let fleet = self.store.load()?;
        check_same_store(&known, &fleet)?;
        tracing::warn!(
            "the store's log does not go on from what this broker knew, so it was read again"
        );
        lost.get_or_insert(known.sequence);
        self.publish(fleet, None, observers);
        Ok(())
    }

    /// Stores and publishes a group that began at `before`, and gives up the lock.
    pub(super) fn commit(
        &self,
        before: &Arc<Fleet>,
        group: Group,
        observers: &Observers<'_>,
    ) -> Result<Changes, StoreError> {
        let mut lost = self.turn.lock();
        if !Arc::ptr_eq(before, &self.fleet()) {
            // The lock has lapsed, and the follower has seen what others did with it.
            self.store.release();
            return Err(StoreError::Moved);
        }
        self.store.commit(before, &group.fleet, &group.changes)?;
        if observers.monitor.unblock(STORE_BLOCKER) {
            tracing::info!("the store works again");
        }
        *lost = None;
        self.publish(group.fleet, Some(&group.changes), observers);
        Ok(group.changes)
    }

    /// Without `changes`, every watch must start again.
    fn publish(&self, fleet: Fleet, changes: Option<&Changes>, observers: &Observers<'_>) {
        let fleet = Arc::new(fleet);
        let mut change_logs = self.progress.change_logs.lock();
        match changes {
            Some(changes) => change_logs.record(fleet.sequence, changes),
            None => *change_logs = ChangeLogs::starting_at(fleet.sequence),
        }
        let replaced = self.fleet.send_replace(fleet.clone());
        drop(change_logs);
        (observers.on_commit)(&fleet, changes);
        drop(replaced);
    }
}

fn check_same_store(known: &Fleet, found: &Fleet) -> Result<(), StoreError> {
    if found.authority.broker_id != known.authority.broker_id {
        return Err(DatabaseError::Replaced.into());
    }
    Ok(())
}
