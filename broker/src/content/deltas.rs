//! Finds a smaller form in which to store one cluster's content: its differences from a bundle that
//! all the Work's clusters share.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::{Delta, MIN_BYTES_FOR_DELTA},
};

use super::{error::ContentError, revision::OpenRevision};
use crate::{
    fleet::{Fleet, work::rendered::Content},
    store::bundles::{Bundles, ReadError},
};

/// Past this many deltas or outputs, those that were kept are forgotten.
const MAX_KEPT: usize = 16;

/// For clusters that are rendered one after another.
#[derive(Default)]
pub(super) struct DeltaMaker {
    /// By a revision with a chart, which has no objects to differ from: one cluster's output.
    first_outputs: Mutex<HashMap<Digest, PackedBundle>>,
    /// By bundle, as clusters with equal inputs have the same. None where a delta saves too little.
    made: Mutex<HashMap<Digest, Option<Delta>>>,
}

fn keep<T: Clone>(kept: &Mutex<HashMap<Digest, T>>, key: Digest, value: &T) -> T {
    let mut kept = kept.lock();
    if kept.len() >= MAX_KEPT && !kept.contains_key(&key) {
        kept.clear();
    }
    kept.entry(key).or_insert_with(|| value.clone()).clone()
}

impl DeltaMaker {
    /// By their digests, for those bundles of `content` that are not stored yet.
    pub(super) async fn deltas(
        &self,
        content: &Content,
        fleet: &Fleet,
        revision: &OpenRevision,
        bundles: &Bundles,
    ) -> Result<Vec<(Digest, Delta)>, ContentError> {
        let output = content.chart.as_ref().map(|chart| &chart.bundle);
        let is_worth_trying = |bundle: &&PackedBundle| {
            bundle.bytes.len() >= MIN_BYTES_FOR_DELTA && !fleet.uses_bundle(&bundle.digest)
        };
        let all = output.into_iter().chain(&content.bundle);
        let new: Vec<_> = all.filter(is_worth_trying).collect();
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let base = match output {
            None => revision.packed.clone(),
            Some(output) => match fleet.bundle_bases.get(&output.digest) {
                Some(base) => bundles.get(*base).await?,
                None => keep(&self.first_outputs, revision.digest, output),
            },
        };
        let mut deltas = Vec::new();
        for bundle in new {
            if let Some(delta) = self.delta(&base, bundle).await? {
                deltas.push((bundle.digest, delta));
            }
        }
        Ok(deltas)
    }

    async fn delta(
        &self,
        base: &PackedBundle,
        bundle: &PackedBundle,
    ) -> Result<Option<Delta>, ContentError> {
        if base.digest == bundle.digest {
            return Ok(None);
        }
        if let Some(known) = self.made.lock().get(&bundle.digest) {
            return Ok(known.clone());
        }
        let base = base.clone();
        let target = bundle.clone();
        let made = spawn_blocking(move || Delta::between(&base, &target)).await?;
        let made = made.map_err(ReadError::from)?;
        Ok(keep(&self.made, bundle.digest, &made))
    }
}
