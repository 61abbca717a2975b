//! Reads the saved Works back.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use prost::Message;
use towline_common::model::bundle::decompress;

use super::{
    KEY, SHARDS,
    format::{Blob, FORMAT, Shard, ShardHeader},
    save::Saver,
    shard_name,
};
use crate::{
    executor::decide::state::{desired::Desired, progress::Progress},
    freezes::Freezes,
    member::{
        ApiError,
        secrets::{Data, Secrets},
    },
    work::WorkKey,
};

const MAX_SHARD_BYTES: usize = 1 << 30;

/// A later release has written the state, so this one must not act on it or overwrite it.
#[derive(Debug, thiserror::Error)]
#[error(
    "the Secret {secret} has format {format}, and this release reads up to {FORMAT}; run a newer agent"
)]
pub struct NewerFormat {
    secret: String,
    format: u32,
}

pub(crate) struct RestoredWork {
    pub(crate) key: WorkKey,
    pub(crate) desired: Desired,
    pub(crate) progress: Progress,
}

/// All that was saved for one broker.
pub(crate) struct Opened {
    pub(crate) works: Vec<RestoredWork>,
    pub(crate) freezes: Freezes,
    pub(crate) saver: Saver,
}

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

    /// None if a part is missing.
    fn read(&self, blob: Blob) -> Option<Bytes> {
        let mut pieces = vec![&blob.inline[..]];
        for name in &blob.parts {
            pieces.push(self.parts.get(name)?.get(KEY)?);
        }
        Some(pieces.concat().into())
    }

    /// None if it is damaged.
    fn read_shard(&self, blob: Blob) -> Option<Shard> {
        let encoded = decompress(&self.read(blob)?, MAX_SHARD_BYTES).ok()?;
        Shard::decode(&encoded[..]).ok()
    }

    /// What was saved for another broker is left out, and goes with the next write of its shard.
    pub(crate) fn open(self, broker_id: &str) -> Result<Opened, NewerFormat> {
        let mut freezes = Freezes::default();
        let mut works = Vec::new();
        let mut used_by_shard = HashMap::<u8, BTreeSet<String>>::new();
        for index in 0..SHARDS {
            let name = shard_name(index);
            let Some(data) = self.shards.get(&name) else {
                continue;
            };
            let header = data
                .get(KEY)
                .and_then(|bytes| ShardHeader::decode(&bytes[..]).ok())
                .unwrap_or_default();
            if header.format > FORMAT {
                return Err(NewerFormat {
                    secret: name,
                    format: header.format,
                });
            }
            let used = used_by_shard.entry(index).or_default();
            used.extend(header.shard.iter().flat_map(|blob| blob.parts.clone()));
            let Some(shard) = header.shard.and_then(|blob| self.read_shard(blob)) else {
                tracing::warn!(
                    "the Secret {name} is damaged; its Works will come from the broker again"
                );
                continue;
            };
            if shard.broker_id != broker_id {
                continue;
            }
            if let Some(saved) = shard.freezes {
                freezes = saved.restore();
            }
            for work in shard.works {
                let blobs = work.bundles.iter().flat_map(|bundle| &bundle.blob);
                used.extend(blobs.flat_map(|blob| blob.parts.clone()));
                if let Some((desired, progress)) =
                    work.restore(header.format, |blob| self.read(blob))
                    && let Some(key) =
                        WorkKey::parse(&desired.directive.workspace, &desired.directive.name)
                {
                    works.push(RestoredWork {
                        key,
                        desired,
                        progress,
                    });
                }
            }
        }
        let parts = self.parts.into_keys().collect();
        Ok(Opened {
            works,
            freezes,
            saver: Saver::new(parts, used_by_shard),
        })
    }
}
