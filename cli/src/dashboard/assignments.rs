//! A watch of assignments would hold those of every Work. A Work's own watch fires with each change
//! to them, so they are listed when a page asks, and kept until then.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use towline_proto::v1;

use super::cache::Version;

const CACHE_TTL: Duration = Duration::from_mins(1);

/// Which of a Work's assignments a list holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    All,
    Unhealthy,
}

/// A Work's name, and which of its assignments were listed.
type Key = (String, Scope);

#[derive(Default)]
pub(super) struct AssignmentCache(Mutex<HashMap<Key, CachedList>>);

struct CachedList {
    rows: Arc<[v1::Assignment]>,
    /// The version of the workspace's cache before the list was asked for.
    version: Version,
    listed_at: Instant,
}

impl AssignmentCache {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, CachedList>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, key: &Key, oldest_usable: Version) -> Option<Arc<[v1::Assignment]>> {
        let mut lists = self.lock();
        lists.retain(|_, list| list.listed_at.elapsed() < CACHE_TTL);
        let list = lists.get(key)?;
        (list.version >= oldest_usable).then(|| list.rows.clone())
    }

    pub(super) fn insert(&self, key: Key, rows: Arc<[v1::Assignment]>, version: Version) {
        let list = CachedList {
            rows,
            version,
            listed_at: Instant::now(),
        };
        self.lock().insert(key, list);
    }
}
