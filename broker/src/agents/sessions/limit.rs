//! The limits on new sessions. Opening one writes to the store, so one cluster may do it only so
//! often. Each holds a descriptor, so the broker may have only so many.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_common::runtime::rate::TokenBucket;

use super::error::SessionError;
use crate::fleet::records::Key;

const SESSIONS_PER_SECOND: f64 = 2.0;
const BURST: f64 = 30.0;

/// A twentieth of the descriptors, within these bounds, stays free for users, the store and the
/// other brokers.
const MIN_SPARE_DESCRIPTORS: u64 = 64;
const MAX_SPARE_DESCRIPTORS: u64 = 4096;

pub(crate) struct SessionLimit {
    rates: DashMap<Key, TokenBucket>,
    max_sessions: usize,
    places: Arc<Semaphore>,
}

impl SessionLimit {
    /// For a process that may have this many descriptors.
    pub(crate) fn new(descriptors: u64) -> Self {
        let spare = (descriptors / 20).clamp(MIN_SPARE_DESCRIPTORS, MAX_SPARE_DESCRIPTORS);
        let usable = descriptors.saturating_sub(spare).max(descriptors / 2);
        let max_sessions = usable.min(Semaphore::MAX_PERMITS as u64) as usize;
        Self {
            rates: DashMap::new(),
            max_sessions,
            places: Arc::new(Semaphore::new(max_sessions)),
        }
    }

    /// The session must hold this for as long as it lasts.
    pub(crate) fn take_place(&self) -> Result<OwnedSemaphorePermit, SessionError> {
        let place = self.places.clone().try_acquire_owned();
        place.map_err(|_| SessionError::Full(self.max_sessions))
    }

    /// Counts one new session of `cluster`.
    pub(crate) fn check(&self, cluster: &Key) -> Result<(), SessionError> {
        let new_bucket = || TokenBucket::new(SESSIONS_PER_SECOND, BURST);
        let mut bucket = self.rates.entry(cluster.clone()).or_insert_with(new_bucket);
        if bucket.try_take() {
            return Ok(());
        }
        Err(SessionError::RateLimited {
            cluster: cluster.name.clone(),
            per_second: SESSIONS_PER_SECOND,
        })
    }

    /// Forgets clusters that have been quiet.
    pub(crate) fn sweep(&self) {
        self.rates.retain(|_, bucket| !bucket.is_full());
    }
}
