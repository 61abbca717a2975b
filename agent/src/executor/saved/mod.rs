//! Saves the Works in Secrets of the agent's namespace: behind the work, batched and compressed.
//!
//! Works are spread over a few shards, so that a burst costs few writes. What is large goes in
//! parts of its own, which are written before the shard that names them and deleted after the last
//! that did.

mod format;
mod freezes;
pub(super) mod load;
pub(super) mod save;
mod takeover;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::model::crypto::sha256;

use crate::work::WorkKey;

const SHARDS: u8 = 16;
/// The freezes are in the shard that is written first, so that no directive is saved ahead of them.
const FREEZES_SHARD: u8 = 0;
const KEY: &str = "state";

fn shard_of(key: &WorkKey) -> u8 {
    sha256(format!("{}/{}", key.workspace, key.name).as_bytes())[0] % SHARDS
}

fn shard_name(shard: u8) -> String {
    format!("towline-state-{shard}")
}

/// The shards that differ from what the member has.
#[derive(Default)]
pub(super) struct UnsavedShards {
    shards: Mutex<BTreeSet<u8>>,
    marked: Notify,
    /// Changes to Works since the saver last looked, which tell it of a burst.
    changes: AtomicUsize,
    /// A deletion or a freeze waits for the save, so the pause between saves is cut short.
    pub(super) awaited: Notify,
}

impl UnsavedShards {
    pub(super) fn mark(&self, key: &WorkKey) {
        self.shards.lock().insert(shard_of(key));
        self.changes.fetch_add(1, Ordering::Relaxed);
        self.marked.notify_one();
    }

    pub(super) fn mark_freezes(&self) {
        self.shards.lock().insert(FREEZES_SHARD);
        self.marked.notify_one();
    }
}
