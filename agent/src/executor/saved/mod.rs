//! Saves the Works in Secrets of the agent's namespace: behind the work, batched and compressed.
//!
//! Works are spread over a few shards, so that a burst costs few writes. What is large goes in
//! parts of its own, which are written before the shard that names them and deleted after the last
//! that did.

mod format;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use towline_common::model::{
    bundle::{Digest, compress, decompress},
    crypto::sha256,
};

use self::format::{Blob, FORMAT, SavedBundle, SavedWork, Shard, ShardHeader};
use super::{
    Executor,
    decide::state::{
        desired::Desired,
        progress::{Progress, contents},
    },
};
use crate::{
    member::{
        ApiError,
        secrets::{Data, Secrets},
    },
    work::WorkKey,
};

const SHARDS: u8 = 16;
const KEY: &str = "state";
/// Well under the 1 MiB that a Secret holds.
const PART_BYTES: usize = 768 << 10;
/// A larger bundle is not rewritten whenever its neighbours change.
const INLINE_BUNDLE_BYTES: usize = 32 << 10;
const MAX_SHARD_BYTES: usize = 1 << 30;
/// Most Works are applied within this, and are then saved once instead of twice.
const SAVE_DELAY: Duration = Duration::from_millis(50);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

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
    /// A deletion waits for the save, so the pause between saves is cut short.
    pub(super) awaited: Notify,
}

impl UnsavedShards {
    pub(super) fn mark(&self, key: &WorkKey) {
        self.shards.lock().insert(shard_of(key));
        self.marked.notify_one();
    }
}

type Restored = (WorkKey, Desired, Progress);

/// The Secrets as they were read.
pub(crate) struct Saved {
    shards: BTreeMap<String, Data>,
    parts: BTreeMap<String, Data>,
}

impl Saved {
    pub(crate) async fn load(secrets: &Secrets) -> Result<Self, ApiError> {
        Ok(Self {
            shards: secrets.list("shard").await?,
            parts: secrets.list("part").await?,
        })
    }

    fn read(&self, blob: Blob) -> Option<Bytes> {
        let parts = blob
            .parts
            .iter()
            .map(|name| self.parts.get(name)?.get(KEY).map(Vec::as_slice));
        Some(
            std::iter::once(Some(&blob.inline[..]))
                .chain(parts)
                .collect::<Option<Vec<_>>>()?
                .concat()
                .into(),
        )
    }

    /// What was saved for another broker is left out, and goes with the next write of its shard.
    pub(super) fn open(self, broker_id: &str) -> Result<(Vec<Restored>, Saver), String> {
        let (mut works, mut saver) = (
            Vec::new(),
            Saver {
                parts: self.parts.keys().cloned().collect(),
                ..Saver::default()
            },
        );
        for (index, name) in (0..SHARDS).map(|index| (index, shard_name(index))) {
            let Some(data) = self.shards.get(&name) else {
                continue;
            };
            let head = data
                .get(KEY)
                .and_then(|bytes| ShardHeader::decode(&bytes[..]).ok())
                .unwrap_or_default();
            if head.format > FORMAT {
                return Err(format!(
                    "the Secret {name} has format {}, and this release reads up to {FORMAT}; run a newer agent",
                    head.format
                ));
            }
            let used = saver.used.entry(index).or_default();
            used.extend(head.shard.iter().flat_map(|blob| blob.parts.clone()));
            let shard = head.shard.and_then(|blob| {
                Shard::decode(&decompress(&self.read(blob)?, MAX_SHARD_BYTES).ok()?[..]).ok()
            });
            let Some(shard) = shard else {
                tracing::warn!(
                    "the Secret {name} is damaged; its Works will come from the broker again"
                );
                continue;
            };
            for work in shard
                .works
                .into_iter()
                .filter(|_| shard.broker_id == broker_id)
            {
                used.extend(
                    work.bundles
                        .iter()
                        .flat_map(|bundle| &bundle.blob)
                        .flat_map(|blob| blob.parts.clone()),
                );
                let restored = work.restore(head.format, |blob| self.read(blob));
                works.extend(restored.and_then(|(desired, progress)| {
                    Some((
                        WorkKey::parse(&desired.directive.workspace, &desired.directive.name)?,
                        desired,
                        progress,
                    ))
                }));
            }
        }
        Ok((works, saver))
    }
}

#[derive(Default)]
pub(super) struct Saver {
    /// The parts that the member has.
    parts: BTreeSet<String>,
    /// By shard, the parts that the member's copy of it may name.
    used: HashMap<u8, BTreeSet<String>>,
}

pub(super) async fn keep_saved(executor: Arc<Executor>, saver: Arc<tokio::sync::Mutex<Saver>>) {
    let (unsaved, monitor) = (&executor.unsaved, &executor.context.monitor);
    loop {
        unsaved.marked.notified().await;
        tokio::time::sleep(SAVE_DELAY).await;
        let outcome = saver.lock().await.save(&executor).await;
        match outcome {
            Ok(()) => {
                monitor.unblock("state");
                drop(tokio::time::timeout(SAVE_INTERVAL, unsaved.awaited.notified()).await);
            }
            Err(error) => {
                if monitor.block("state", error.to_string()) {
                    tracing::warn!("cannot save the Works, so nothing is pruned for now: {error}");
                }
                unsaved.marked.notify_one();
                tokio::time::sleep(2 * SAVE_INTERVAL).await;
            }
        }
    }
}

impl Saver {
    pub(super) async fn save_again(
        &mut self,
        executor: &Executor,
        lost: &BTreeSet<String>,
    ) -> Result<(), ApiError> {
        self.parts.retain(|part| !lost.contains(part));
        executor
            .registry
            .lock()
            .works
            .keys()
            .for_each(|key| executor.unsaved.mark(key));
        // A shard that a restore has put back may hold Works that have gone since.
        executor
            .unsaved
            .shards
            .lock()
            .extend((0..SHARDS).filter(|shard| lost.contains(&shard_name(*shard))));
        self.save(executor).await
    }

    pub(super) async fn save(&mut self, executor: &Executor) -> Result<(), ApiError> {
        let mut shards: BTreeMap<_, Vec<_>> = std::mem::take(&mut *executor.unsaved.shards.lock())
            .into_iter()
            .map(|shard| (shard, Vec::new()))
            .collect();
        if shards.is_empty() {
            return Ok(());
        }
        for (key, entry) in &executor.registry.lock().works {
            shards.entry(shard_of(key)).and_modify(|works| {
                works.push((
                    key.clone(),
                    entry.version,
                    entry.desired.clone(),
                    entry.progress.clone(),
                ))
            });
        }
        while let Some((shard, works)) = shards.pop_first() {
            if let Err(error) = self
                .write_shard(
                    executor,
                    shard,
                    works
                        .iter()
                        .map(|(_, _, desired, progress)| (&**desired, &**progress))
                        .collect(),
                )
                .await
            {
                executor
                    .unsaved
                    .shards
                    .lock()
                    .extend(shards.into_keys().chain([shard]));
                return Err(error);
            }
            let registry = &mut *executor.registry.lock();
            for (key, version, desired, _) in works {
                // The slot may be a later Work's under the same name, whose count has started
                // again.
                registry
                    .works
                    .get_mut(&key)
                    .filter(|entry| entry.desired.directive.sequence == desired.directive.sequence)
                    .into_iter()
                    .for_each(|entry| entry.saved = version);
            }
            executor.registry_changed.send_replace(());
        }
        let unused: Vec<_> = self
            .parts
            .iter()
            .filter(|part| !self.used.values().any(|used| used.contains(*part)))
            .cloned()
            .collect();
        for part in unused {
            // One that may be gone must be written again before it is named again.
            self.parts.remove(&part);
            executor.context.secrets.delete(&part).await?;
        }
        Ok(())
    }

    async fn write_shard(
        &mut self,
        executor: &Executor,
        index: u8,
        works: Vec<(&Desired, &Progress)>,
    ) -> Result<(), ApiError> {
        let (secrets, mut named) = (&executor.context.secrets, BTreeSet::new());
        let mut shard = Shard {
            broker_id: executor.context.membership.broker_id.clone(),
            works: Vec::new(),
        };
        for (desired, progress) in works {
            let mut contents: Vec<_> = contents(desired, progress).collect();
            contents.dedup_by_key(|content| content.digest());
            let mut bundles = Vec::new();
            for packed in contents.into_iter().map(|content| &content.packed) {
                let blob = self
                    .store(secrets, packed.digest, &packed.bytes, INLINE_BUNDLE_BYTES)
                    .await?;
                named.extend(blob.parts.clone());
                bundles.push(SavedBundle {
                    digest: packed.digest.to_string(),
                    blob: Some(blob),
                });
            }
            shard.works.push(SavedWork::new(desired, progress, bundles));
        }
        let bytes = compress(&shard.encode_to_vec());
        let blob = self
            .store(secrets, Digest::of(&bytes), &bytes, PART_BYTES)
            .await?;
        named.extend(blob.parts.clone());
        // A write that fails may still have landed.
        self.used.entry(index).or_default().extend(named.clone());
        let head = ShardHeader {
            format: FORMAT,
            shard: Some(blob),
        };
        secrets
            .put(
                &shard_name(index),
                "shard",
                [(KEY.into(), head.encode_to_vec())].into(),
            )
            .await?;
        self.used.insert(index, named);
        Ok(())
    }

    async fn store(
        &mut self,
        secrets: &Secrets,
        digest: Digest,
        bytes: &Bytes,
        most_inline: usize,
    ) -> Result<Blob, ApiError> {
        if bytes.len() <= most_inline {
            return Ok(Blob {
                inline: bytes.clone(),
                parts: Vec::new(),
            });
        }
        let mut blob = Blob::default();
        for (index, part) in bytes.chunks(PART_BYTES).enumerate() {
            // The length tells apart two compressions of one bundle.
            let name = format!(
                "towline-state-{}-{}-{index}",
                hex::encode(&digest.0[..12]),
                bytes.len()
            );
            if !self.parts.contains(&name) {
                secrets
                    .put(&name, "part", [(KEY.into(), part.to_vec())].into())
                    .await?;
                self.parts.insert(name.clone());
            }
            blob.parts.push(name);
        }
        Ok(blob)
    }
}
