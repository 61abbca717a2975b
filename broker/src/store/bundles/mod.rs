//! Bundles in memory: one copy however many agents are being sent it, and the newest kept at hand.

mod reading;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use parking_lot::Mutex;
pub(crate) use reading::{SMALL_BYTES, objects_of, spec_of};
use tokio::sync::{OnceCell, Semaphore};
use towline_common::model::bundle::{Digest, Packed};

use crate::store::{Store, StoreError};

/// How many large Works are read at once; each may take some hundreds of MiB.
const MAX_BLOCKING_JOBS: usize = 2;
const RECENT_BYTES: usize = 4 << 20;
/// What an entry costs beside its content.
const ENTRY_BYTES: usize = 256;

/// Empty until loaded. The bundle stays in memory for as long as somebody holds this.
pub(crate) type SharedBundle = Arc<OnceCell<Packed>>;

pub(crate) struct Bundles {
    store: Arc<Store>,
    in_use: DashMap<Digest, Weak<OnceCell<Packed>>>,
    recent: Mutex<Recent>,
    blocking_jobs: Arc<Semaphore>,
}

#[derive(Default)]
struct Recent {
    bytes: usize,
    entries: VecDeque<(usize, SharedBundle)>,
    until_sweep: usize,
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
        entry.upgrade().unwrap_or_else(|| {
            let shared = SharedBundle::default();
            *entry = Arc::downgrade(&shared);
            shared
        })
    }

    /// A bundle that was just stored is about to be sent.
    pub(crate) fn remember(&self, bundle: &Packed) {
        let shared = self.shared(bundle.digest);
        if shared.set(bundle.clone()).is_ok() {
            self.keep(shared, bundle.bytes.len());
        }
    }

    fn keep(&self, shared: SharedBundle, bytes: usize) {
        let recent = &mut *self.recent.lock();
        recent.bytes += bytes + ENTRY_BYTES;
        recent.entries.push_back((bytes + ENTRY_BYTES, shared));
        while recent.bytes > RECENT_BYTES
            && let Some((bytes, _)) = recent.entries.pop_front()
        {
            recent.bytes -= bytes;
        }
        recent.until_sweep = recent.until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.in_use.retain(|_, shared| shared.strong_count() > 0);
            self.in_use.len().max(1024)
        });
    }

    /// The cell stays empty if the bundle is no longer stored.
    pub(crate) async fn load(&self, digest: Digest) -> Result<SharedBundle, StoreError> {
        let shared = self.shared(digest);
        let read = async || {
            let store = self.store.clone();
            let stored = tokio::task::spawn_blocking(move || store.bundle(digest)).await;
            let bundle = stored
                .map_err(|error| StoreError::Database(error.to_string()))??
                .ok_or(None)?;
            self.keep(shared.clone(), bundle.bytes.len());
            Ok(bundle)
        };
        match shared.get_or_try_init(read).await {
            Err(Some(error)) => Err(error),
            Ok(_) | Err(None) => Ok(shared),
        }
    }
}
