//! Opening a session writes to the store, so one cluster may do it only so often.

use dashmap::DashMap;
use towline_common::runtime::rate::TokenBucket;

use super::error::SessionError;
use crate::fleet::records::Key;

const SESSIONS_PER_SECOND: f64 = 2.0;
const BURST: f64 = 30.0;

#[derive(Default)]
pub(crate) struct SessionLimit(DashMap<Key, TokenBucket>);

impl SessionLimit {
    /// Counts one new session of `cluster`.
    pub(crate) fn check(&self, cluster: &Key) -> Result<(), SessionError> {
        let new_bucket = || TokenBucket::new(SESSIONS_PER_SECOND, BURST);
        let mut bucket = self.0.entry(cluster.clone()).or_insert_with(new_bucket);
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
        self.0.retain(|_, bucket| !bucket.is_full());
    }
}
