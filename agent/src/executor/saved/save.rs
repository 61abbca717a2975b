//! Writes the shards that have changed, soon after the change and not too often.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use prost::Message;
use towline_common::model::bundle::{Digest, compress};

use super::{
    FREEZES_SHARD, KEY, SHARDS, UnsavedShards,
    format::{Blob, FORMAT, SavedBundle, SavedWork, Shard, ShardHeader},
    freezes::SavedFreezes,
    shard_name, shard_of,
};
use crate::{
    blockers,
    executor::{
        Executor,
        decide::state::{
            desired::Desired,
            progress::{Progress, kept_contents},
        },
    },
    member::{ApiError, secrets::Secrets},
    work::WorkKey,
};

/// Well under the 1 MiB that a Secret holds.
const PART_BYTES: usize = 768 << 10;
/// A larger bundle is not rewritten whenever its neighbours change.
const INLINE_BUNDLE_BYTES: usize = 32 << 10;
/// Most Works are applied within this, and are then saved once instead of twice.
const SAVE_DELAY: Duration = Duration::from_millis(50);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// So many changes in one interval dirty every shard. Writing them all costs the API server as much
/// as some hundreds of applies, so the next save waits for the burst to end.
const BURST_CHANGES: usize = 100;
/// The longest pause between two saves, in intervals.
const MAX_BURST_INTERVALS: u32 = 5;
const SAVE_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Writes the shards, and knows which parts they need.
pub(crate) struct Saver {
    /// The parts that the member has.
    parts: BTreeSet<String>,
    /// By shard, the parts that the member's copy of it may name.
    used: HashMap<u8, BTreeSet<String>>,
}

/// One Work as the registry had it when a save began.
struct WorkToSave {
    key: WorkKey,
    version: u64,
    desired: Arc<Desired>,
    progress: Arc<Progress>,
}

pub(crate) async fn keep_saved(executor: Arc<Executor>, saver: Arc<tokio::sync::Mutex<Saver>>) {
    let unsaved = &executor.unsaved;
    let monitor = &executor.context.monitor;
    loop {
        unsaved.marked.notified().await;
        tokio::time::sleep(SAVE_DELAY).await;
        let outcome = saver.lock().await.save(&executor).await;
        match outcome {
            Ok(()) => {
                monitor.unblock(blockers::STATE);
                tokio::select! {
                    biased;
                    () = unsaved.awaited.notified() => {}
                    () = pause(unsaved) => {}
                }
            }
            Err(error) => {
                if monitor.block(blockers::STATE, error.to_string()) {
                    tracing::warn!("cannot save the Works, so nothing is pruned for now: {error}");
                }
                unsaved.marked.notify_one();
                tokio::time::sleep(SAVE_RETRY_DELAY).await;
            }
        }
    }
}

async fn pause(unsaved: &UnsavedShards) {
    unsaved.changes.store(0, Ordering::Relaxed);
    for _ in 0..MAX_BURST_INTERVALS {
        tokio::time::sleep(SAVE_INTERVAL).await;
        if unsaved.changes.swap(0, Ordering::Relaxed) < BURST_CHANGES {
            return;
        }
    }
}

impl Saver {
    pub(super) fn new(parts: BTreeSet<String>, used: HashMap<u8, BTreeSet<String>>) -> Self {
        Self { parts, used }
    }

    /// Writes every Work anew, as the Secrets called `lost` are not what the agent wrote.
    pub(crate) async fn save_again(
        &mut self,
        executor: &Executor,
        lost: &BTreeSet<String>,
    ) -> Result<(), ApiError> {
        self.parts.retain(|part| !lost.contains(part));
        for key in executor.registry.lock().works.keys() {
            executor.unsaved.mark(key);
        }
        if !executor.registry.lock().freezes_to_save().list.is_empty() {
            executor.unsaved.mark_freezes();
        }
        // A shard that a restore has put back may hold Works that have gone since.
        let lost_shards = (0..SHARDS).filter(|shard| lost.contains(&shard_name(*shard)));
        executor.unsaved.shards.lock().extend(lost_shards);
        self.save(executor).await
    }

    pub(crate) async fn save(&mut self, executor: &Executor) -> Result<(), ApiError> {
        let mut shards = take_unsaved(executor);
        if shards.is_empty() {
            return Ok(());
        }
        while let Some((shard, works)) = shards.pop_first() {
            if let Err(error) = self.write_shard(executor, shard, &works).await {
                let unwritten = shards.into_keys().chain([shard]);
                executor.unsaved.shards.lock().extend(unwritten);
                return Err(error);
            }
            note_saved(executor, works);
        }
        self.delete_unused_parts(&executor.context.secrets).await
    }

    async fn delete_unused_parts(&mut self, secrets: &Secrets) -> Result<(), ApiError> {
        let is_unused = |part: &&String| !self.used.values().any(|used| used.contains(*part));
        let unused: Vec<_> = self.parts.iter().filter(is_unused).cloned().collect();
        for part in unused {
            // One that may be gone must be written again before it is named again.
            self.parts.remove(&part);
            secrets.delete(&part).await?;
        }
        Ok(())
    }

    async fn write_shard(
        &mut self,
        executor: &Executor,
        index: u8,
        works: &[WorkToSave],
    ) -> Result<(), ApiError> {
        let secrets = &executor.context.secrets;
        let mut named = BTreeSet::new();
        let mut shard = Shard {
            broker_id: executor.context.membership.broker_id.clone(),
            works: Vec::new(),
            freezes: None,
        };
        if index == FREEZES_SHARD {
            shard.freezes = SavedFreezes::new(&executor.registry.lock().freezes_to_save());
        }
        for work in works {
            let mut contents: Vec<_> = kept_contents(&work.desired, &work.progress).collect();
            contents.dedup_by_key(|content| content.digest());
            let mut bundles = Vec::new();
            for content in contents {
                let packed = &content.packed;
                let blob = self
                    .store(secrets, packed.digest, &packed.bytes, INLINE_BUNDLE_BYTES)
                    .await?;
                named.extend(blob.parts.clone());
                bundles.push(SavedBundle {
                    digest: packed.digest.to_string(),
                    blob: Some(blob),
                });
            }
            shard
                .works
                .push(SavedWork::new(&work.desired, &work.progress, bundles));
        }
        let bytes = compress(&shard.encode_to_vec());
        let blob = self
            .store(secrets, Digest::of(&bytes), &bytes, PART_BYTES)
            .await?;
        named.extend(blob.parts.clone());
        // A write that fails may still have landed.
        self.used.entry(index).or_default().extend(named.clone());
        let header = ShardHeader {
            format: FORMAT,
            shard: Some(blob),
        };
        let data = [(KEY.into(), header.encode_to_vec())].into();
        secrets.put(&shard_name(index), "shard", data).await?;
        self.used.insert(index, named);
        Ok(())
    }

    /// Writes the parts that the member lacks, if there is more than `max_inline`.
    async fn store(
        &mut self,
        secrets: &Secrets,
        digest: Digest,
        bytes: &Bytes,
        max_inline: usize,
    ) -> Result<Blob, ApiError> {
        if bytes.len() <= max_inline {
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
                    .put_new(&name, "part", [(KEY.into(), part.to_vec())].into())
                    .await?;
                self.parts.insert(name.clone());
            }
            blob.parts.push(name);
        }
        Ok(blob)
    }
}

/// The shards that have changed, each with all of its Works.
fn take_unsaved(executor: &Executor) -> BTreeMap<u8, Vec<WorkToSave>> {
    // Locked first, so that no Work is taken that came after a freeze which is not.
    let registry = executor.registry.lock();
    let unsaved = std::mem::take(&mut *executor.unsaved.shards.lock());
    let mut shards: BTreeMap<_, _> = unsaved
        .into_iter()
        .map(|shard| (shard, Vec::new()))
        .collect();
    if shards.is_empty() {
        return shards;
    }
    for (key, entry) in &registry.works {
        if let Some(works) = shards.get_mut(&shard_of(key)) {
            works.push(WorkToSave {
                key: key.clone(),
                version: entry.version,
                desired: entry.desired.clone(),
                progress: entry.progress.clone(),
            });
        }
    }
    shards
}

fn note_saved(executor: &Executor, works: Vec<WorkToSave>) {
    let mut registry = executor.registry.lock();
    for work in works {
        // The entry may be a later Work's under the same name, whose count has started again.
        if let Some(entry) = registry.works.get_mut(&work.key)
            && entry.desired.directive.sequence == work.desired.directive.sequence
        {
            entry.saved = work.version;
        }
    }
    executor.registry_changed.send_replace(());
}
