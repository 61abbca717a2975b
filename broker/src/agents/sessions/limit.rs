//! Opening a session writes to the store, so one cluster may do it only so often.

use dashmap::DashMap;
use tonic::Status;
use towline_common::runtime::rate::TokenBucket;

use crate::fleet::records::Key;

const SESSIONS_A_SECOND: f64 = 2.0;
const BURST: f64 = 30.0;

#[derive(Default)]
pub(crate) struct SessionLimit(DashMap<Key, TokenBucket>);

impl SessionLimit {
    pub(crate) fn check(&self, cluster: &Key) -> Result<(), Status> {
        if self
            .0
            .entry(cluster.clone())
            .or_insert_with(|| TokenBucket::new(SESSIONS_A_SECOND, BURST))
            .try_take()
        {
            return Ok(());
        }
        Err(Status::resource_exhausted(format!(
            "cluster {:?} is over the limit of {SESSIONS_A_SECOND} new sessions a second",
            cluster.name
        )))
    }

    /// Forgets clusters that have been quiet.
    pub(crate) fn sweep(&self) {
        self.0.retain(|_, bucket| !bucket.is_full());
    }
}
