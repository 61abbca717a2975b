//! Keeps one copy of a bundle however many agents are being sent it, and the newest kept at hand.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use towline_common::model::bundle::{Digest, PackedBundle};

use crate::store::{
    Store,
    error::{DatabaseError, StoreError},
};

/// How many large Works are read at once; each may take some hundreds of MiB.
const MAX_BLOCKING_JOBS: usize = 2;
/// How much of the newest bundles stays in memory when nobody uses them.
const RECENT_BYTES: usize = 4 << 20;
/// What an entry costs beside its content.
const ENTRY_BYTES: usize = 256;
const MIN_INSERTS_PER_SWEEP: usize = 1024;

/// Empty until loaded. The bundle stays in memory for as long as somebody holds this.
pub(crate) type SharedBundle = Arc<OnceCell<PackedBundle>>;

/// The cache in front of the store's bundles.
pub(crate) struct Bundles {
    store: Arc<Store>,
    in_use: DashMap<Digest, Weak<OnceCell<PackedBundle>>>,
    recent: Mutex<Recent>,
    pub(super) blocking_jobs: Arc<Semaphore>,
}

#[derive(Default)]
struct Recent {
    bytes: usize,
    /// The oldest first.
    entries: VecDeque<RecentEntry>,
    /// Until `in_use` is next cleared of the bundles that nobody holds.
    inserts_until_sweep: usize,
}

struct RecentEntry {
    bytes: usize,
    _bundle: SharedBundle,
}

/// Why a cell stays empty.
enum NotLoaded {
    Absent,
    Failed(StoreError),
}

impl Bundles {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            in_use: DashMap::new(),
            recent: Mutex::default(),
            blocking_jobs: Arc::new(Semaphore::new(MAX_BLOCKING_JOBS)),
        }
    }

    fn shared(&self, digest: Digest) -> SharedBundle {
        let mut entry = self.in_use.entry(digest).or_default();
        if let Some(shared) = entry.upgrade() {
            return shared;
        }
        let shared = SharedBundle::default();
        *entry = Arc::downgrade(&shared);
        shared
    }

    /// A bundle that was just stored is about to be sent.
    pub(crate) fn remember(&self, bundle: &PackedBundle) {
        let shared = self.shared(bundle.digest);
        if shared.set(bundle.clone()).is_ok() {
            self.keep_recent(shared, bundle.bytes.len());
        }
    }

    fn keep_recent(&self, bundle: SharedBundle, content_bytes: usize) {
        let recent = &mut *self.recent.lock();
        let bytes = content_bytes + ENTRY_BYTES;
        recent.bytes += bytes;
        recent.entries.push_back(RecentEntry {
            bytes,
            _bundle: bundle,
        });
        while recent.bytes > RECENT_BYTES
            && let Some(oldest) = recent.entries.pop_front()
        {
            recent.bytes -= oldest.bytes;
        }
        if recent.inserts_until_sweep > 0 {
            recent.inserts_until_sweep -= 1;
        } else {
            self.in_use.retain(|_, shared| shared.strong_count() > 0);
            recent.inserts_until_sweep = self.in_use.len().max(MIN_INSERTS_PER_SWEEP);
        }
    }

    /// The cell stays empty if the bundle is no longer stored.
    pub(crate) async fn load(&self, digest: Digest) -> Result<SharedBundle, StoreError> {
        let shared = self.shared(digest);
        let read = async || {
            let stored = self.read_from_store(digest).await;
            let bundle = stored
                .map_err(NotLoaded::Failed)?
                .ok_or(NotLoaded::Absent)?;
            self.keep_recent(shared.clone(), bundle.bytes.len());
            Ok(bundle)
        };
        match shared.get_or_try_init(read).await {
            Ok(_) | Err(NotLoaded::Absent) => Ok(shared),
            Err(NotLoaded::Failed(error)) => Err(error),
        }
    }

    async fn read_from_store(&self, digest: Digest) -> Result<Option<PackedBundle>, StoreError> {
        let store = self.store.clone();
        let task = tokio::task::spawn_blocking(move || store.bundle(digest));
        task.await.map_err(DatabaseError::Task)?
    }
}
