//! Reads bundles from the store, once for all who want one at the same time.

use std::sync::Arc;

use tokio::{sync::Semaphore, task::spawn_blocking};
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    manifest::ObjectHashes,
};

use super::shared::{Cell, SharedCells};
use crate::store::{
    Store,
    error::{Corruption, DatabaseError, StoreError},
    sealed_bundle::StoredBundle,
};

/// How many jobs of one lane run at once. A large one may take some hundreds of MiB.
const MAX_BLOCKING_JOBS: usize = 2;
/// A job for an agent is large if it opens more than this.
pub(super) const LARGE_JOB_BYTES: usize = 512 << 10;

/// The cache in front of the store's bundles.
pub(crate) struct Bundles {
    store: Arc<Store>,
    pub(super) whole: SharedCells<Digest, PackedBundle>,
    /// By base and bundle. None where the whole bundle is to be sent.
    pub(super) deltas: SharedCells<(Digest, Digest), Option<Delta>>,
    /// None for a bundle whose manifests cannot be read.
    pub(super) object_hashes: SharedCells<Digest, Option<ObjectHashes>>,
    pub(super) request_jobs: Arc<Semaphore>,
    small_agent_jobs: Arc<Semaphore>,
    large_agent_jobs: Arc<Semaphore>,
    /// Held from loading two large bundles until they have been compared, which bounds how many wait
    /// in memory. Nothing waits for it while it fills a cell.
    pub(super) large_comparisons: Semaphore,
}

/// Each has lanes of its own, as a fan-out may queue a job for every cluster.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    Request,
    Agent,
}

/// Why a cell stays empty.
pub(super) enum NotLoaded {
    /// The bundle is no longer stored.
    Absent,
    Failed(StoreError),
}

impl From<StoreError> for NotLoaded {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    spawn_blocking(job).await.map_err(DatabaseError::Task)?
}

impl Bundles {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let lane = || Arc::new(Semaphore::new(MAX_BLOCKING_JOBS));
        Self {
            store,
            whole: SharedCells::new(),
            deltas: SharedCells::new(),
            object_hashes: SharedCells::new(),
            request_jobs: lane(),
            small_agent_jobs: lane(),
            large_agent_jobs: lane(),
            large_comparisons: Semaphore::new(MAX_BLOCKING_JOBS),
        }
    }

    /// A bundle that was just stored is about to be sent.
    pub(crate) fn remember(&self, bundle: &PackedBundle) {
        let cell = self.whole.cell(bundle.digest);
        if cell.set(bundle.clone()).is_ok() {
            self.whole.keep_recent(cell, bundle.bytes.len());
        }
    }

    /// Also returns its cell, which keeps it at hand for others.
    pub(super) async fn load(
        &self,
        digest: Digest,
        reader: Reader,
    ) -> Result<(PackedBundle, Cell<PackedBundle>), NotLoaded> {
        let read = async {
            let store = self.store.clone();
            let stored = blocking(move || store.stored_bundle(digest)).await?;
            match stored.ok_or(NotLoaded::Absent)? {
                StoredBundle::Whole(bundle) => Ok(bundle),
                StoredBundle::Delta(delta) => self.apply(delta, digest, reader).await,
            }
        };
        self.load_by(digest, read).await
    }

    async fn load_by(
        &self,
        digest: Digest,
        read: impl Future<Output = Result<PackedBundle, NotLoaded>>,
    ) -> Result<(PackedBundle, Cell<PackedBundle>), NotLoaded> {
        let cell = self.whole.cell(digest);
        let read_and_keep = async || {
            let bundle = read.await?;
            self.whole.keep_recent(cell.clone(), bundle.bytes.len());
            Ok::<_, NotLoaded>(bundle)
        };
        let bundle = cell.get_or_try_init(read_and_keep).await?.clone();
        Ok((bundle, cell))
    }

    async fn apply(
        &self,
        delta: Delta,
        digest: Digest,
        reader: Reader,
    ) -> Result<PackedBundle, NotLoaded> {
        let store = self.store.clone();
        let base = delta.base;
        let read = async {
            let stored = blocking(move || store.whole_bundle(base)).await?;
            stored.ok_or(NotLoaded::Absent)
        };
        let (base, _at_hand) = self.load_by(base, read).await?;
        let opened_bytes = base.opened_bytes();
        let apply = move || {
            let made = delta.apply(&base, digest);
            made.map_err(|_| Corruption::Bundle(digest).into())
        };
        Ok(self.in_lane(reader, opened_bytes, apply).await?)
    }

    /// Runs `job` on a blocking thread, once few enough of its kind run.
    pub(super) async fn in_lane<T: Send + 'static>(
        &self,
        reader: Reader,
        opened_bytes: usize,
        job: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let lane = match reader {
            Reader::Request => &self.request_jobs,
            Reader::Agent if opened_bytes > LARGE_JOB_BYTES => &self.large_agent_jobs,
            Reader::Agent => &self.small_agent_jobs,
        };
        // No lane is ever closed. The thread holds the permit, as the job runs on if this is dropped.
        let permit = lane.clone().acquire_owned().await;
        blocking(move || {
            let _permit = permit;
            job()
        })
        .await
    }
}
