//! Keeps one copy of a value however many use it, and the newest at hand after that.

use std::{
    collections::VecDeque,
    hash::Hash,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// How much of the newest values stays in memory when nobody uses them.
const RECENT_BYTES: usize = 4 << 20;
/// What an entry costs beside its content.
const ENTRY_BYTES: usize = 256;
const MIN_CELLS_PER_SWEEP: usize = 1024;

/// Empty until loaded. The value stays in memory for as long as somebody holds this.
pub(super) type Cell<V> = Arc<OnceCell<V>>;

pub(super) struct SharedCells<K, V> {
    in_use: DashMap<K, Weak<OnceCell<V>>>,
    /// Until `in_use` is next cleared of the cells that nobody holds.
    cells_until_sweep: Mutex<usize>,
    recent: Mutex<Recent<V>>,
}

struct Recent<V> {
    bytes: usize,
    /// The oldest first.
    entries: VecDeque<RecentEntry<V>>,
}

struct RecentEntry<V> {
    bytes: usize,
    _cell: Cell<V>,
}

impl<K: Eq + Hash, V> SharedCells<K, V> {
    pub(super) fn new() -> Self {
        Self {
            in_use: DashMap::new(),
            cells_until_sweep: Mutex::new(MIN_CELLS_PER_SWEEP),
            recent: Mutex::new(Recent {
                bytes: 0,
                entries: VecDeque::new(),
            }),
        }
    }

    pub(super) fn loaded(&self, key: &K) -> Option<Cell<V>> {
        let cell = self.in_use.get(key)?.upgrade();
        cell.filter(|cell| cell.initialized())
    }

    pub(super) fn cell(&self, key: K) -> Cell<V> {
        let mut entry = self.in_use.entry(key).or_default();
        if let Some(cell) = entry.upgrade() {
            return cell;
        }
        let cell = Cell::default();
        *entry = Arc::downgrade(&cell);
        drop(entry);
        self.sweep_if_due();
        cell
    }

    fn sweep_if_due(&self) {
        let mut left = self.cells_until_sweep.lock();
        *left -= 1;
        if *left == 0 {
            self.in_use.retain(|_, cell| cell.strong_count() > 0);
            *left = self.in_use.len().max(MIN_CELLS_PER_SWEEP);
        }
    }

    pub(super) fn keep_recent(&self, cell: Cell<V>, content_bytes: usize) {
        let recent = &mut *self.recent.lock();
        let bytes = content_bytes + ENTRY_BYTES;
        recent.bytes += bytes;
        recent.entries.push_back(RecentEntry { bytes, _cell: cell });
        while recent.bytes > RECENT_BYTES
            && let Some(oldest) = recent.entries.pop_front()
        {
            recent.bytes -= oldest.bytes;
        }
    }
}
