//! What an agent is sent for a bundle: all of it, or its differences from one that the agent has.

use std::{any::Any, sync::Arc};

use bytes::Bytes;
use towline_common::model::{
    bundle::Digest,
    delta::{Delta, MIN_BYTES_FOR_DELTA},
    manifest::ObjectHashes,
};

use super::{
    cache::{Bundles, LARGE_JOB_BYTES, NotLoaded, Reader},
    reading::spec_of,
};
use crate::store::error::StoreError;

/// A payload of more than this is sent with the hashes of its objects.
const SHORT_PAYLOAD_BYTES: usize = 32 << 10;

/// Asks for a bundle.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Wanted {
    pub(crate) digest: Digest,
    /// One that the agent is thought to have.
    pub(crate) base: Option<Digest>,
}

pub(crate) struct Payload {
    pub(crate) bytes: Bytes,
    /// Set if `bytes` is a delta.
    pub(crate) base: Option<Digest>,
    pub(crate) object_hashes: Option<ObjectHashes>,
    /// Keeps it at hand for the other agents.
    _cell: Arc<dyn Any + Send + Sync>,
}

impl Bundles {
    /// [`Self::payload`], if that takes no reading and no work.
    pub(crate) fn payload_at_hand(&self, wanted: Wanted) -> Option<Payload> {
        let mut payload = self.bytes_at_hand(wanted)?;
        if payload.bytes.len() > SHORT_PAYLOAD_BYTES {
            let cell = self.object_hashes.loaded(&wanted.digest)?;
            payload.object_hashes.clone_from(cell.get()?);
        }
        Some(payload)
    }

    fn bytes_at_hand(&self, wanted: Wanted) -> Option<Payload> {
        let mut goes_whole = wanted.base.is_none();
        if let Some(base) = wanted.base
            && let Some(cell) = self.deltas.loaded(&(base, wanted.digest))
        {
            match cell.get()?.clone() {
                Some(delta) => return Some(delta_payload(delta, cell)),
                None => goes_whole = true,
            }
        }
        let cell = self.whole.loaded(&wanted.digest)?;
        let bytes = cell.get()?.bytes.clone();
        (goes_whole || bytes.len() < MIN_BYTES_FOR_DELTA).then(|| whole_payload(bytes, cell))
    }

    /// None if the bundle is no longer stored.
    pub(crate) async fn payload(&self, wanted: Wanted) -> Result<Option<Payload>, StoreError> {
        match self.load_payload(wanted).await {
            Ok(payload) => Ok(Some(payload)),
            Err(NotLoaded::Absent) => Ok(None),
            Err(NotLoaded::Failed(error)) => Err(error),
        }
    }

    async fn load_payload(&self, wanted: Wanted) -> Result<Payload, NotLoaded> {
        let mut payload = self.load_bytes(wanted).await?;
        if payload.bytes.len() > SHORT_PAYLOAD_BYTES {
            payload.object_hashes = self.hash_objects(wanted.digest).await?;
        }
        Ok(payload)
    }

    async fn hash_objects(&self, digest: Digest) -> Result<Option<ObjectHashes>, NotLoaded> {
        let cell = self.object_hashes.cell(digest);
        let make = async || {
            let (bundle, _at_hand) = self.load(digest, Reader::Agent).await?;
            let opened_bytes = bundle.opened_bytes();
            // The agent reports what is wrong with a bundle.
            let hash = move || {
                let spec = spec_of(&bundle).ok();
                Ok(spec.and_then(|spec| ObjectHashes::of(&spec.manifests).ok()))
            };
            let hashes = self.in_lane(Reader::Agent, opened_bytes, hash).await?;
            let bytes = hashes.as_ref().map_or(0, |hashes| hashes.0.len());
            self.object_hashes.keep_recent(cell.clone(), bytes);
            Ok::<_, NotLoaded>(hashes)
        };
        cell.get_or_try_init(make).await.cloned()
    }

    async fn load_bytes(&self, wanted: Wanted) -> Result<Payload, NotLoaded> {
        let (bundle, whole_cell) = self.load(wanted.digest, Reader::Agent).await?;
        let is_large = bundle.bytes.len() >= MIN_BYTES_FOR_DELTA;
        let Some(base) = wanted.base.filter(|_| is_large) else {
            return Ok(whole_payload(bundle.bytes, whole_cell));
        };
        if bundle.opened_bytes() <= LARGE_JOB_BYTES {
            return self.compare(wanted.digest, base).await;
        }
        let _turn = match self.large_comparisons.try_acquire() {
            Ok(turn) => Ok(turn),
            Err(_) => {
                drop(bundle);
                drop(whole_cell);
                self.large_comparisons.acquire().await
            }
        };
        match self.bytes_at_hand(wanted) {
            Some(payload) => Ok(payload),
            None => self.compare(wanted.digest, base).await,
        }
    }

    async fn compare(&self, digest: Digest, base: Digest) -> Result<Payload, NotLoaded> {
        let (bundle, whole_cell) = self.load(digest, Reader::Agent).await?;
        let cell = self.deltas.cell((base, digest));
        let make = async || {
            // A base that is gone or damaged only means that the whole bundle goes.
            let base = self.load(base, Reader::Agent).await.ok();
            let mut delta = None;
            if let Some((base, _at_hand)) = base {
                let target = bundle.clone();
                let opened_bytes = base.opened_bytes() + target.opened_bytes();
                let compare = move || Ok(Delta::between(&base, &target).unwrap_or_default());
                delta = self.in_lane(Reader::Agent, opened_bytes, compare).await?;
            }
            let bytes = delta.as_ref().map_or(0, |delta| delta.bytes.len());
            self.deltas.keep_recent(cell.clone(), bytes);
            Ok::<_, StoreError>(delta)
        };
        Ok(match cell.get_or_try_init(make).await?.clone() {
            Some(delta) => delta_payload(delta, cell),
            None => whole_payload(bundle.bytes, whole_cell),
        })
    }
}

fn whole_payload(bytes: Bytes, cell: Arc<dyn Any + Send + Sync>) -> Payload {
    Payload {
        bytes,
        base: None,
        object_hashes: None,
        _cell: cell,
    }
}

fn delta_payload(delta: Delta, cell: Arc<dyn Any + Send + Sync>) -> Payload {
    Payload {
        base: Some(delta.base),
        ..whole_payload(delta.bytes, cell)
    }
}
