//! Counts the uses of what records share: bundles and platforms. Each goes with its last use.

use std::sync::Arc;

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
};

use super::{changes::RecordKey, tx::Tx};
use crate::fleet::records::Platform;

impl Tx {
    pub(in crate::fleet) fn add_bundle(&mut self, bundle: PackedBundle) {
        self.changes.bundles.insert(bundle.digest, Some(bundle));
    }

    /// For a bundle that has only just come into use. It stays whole unless the delta's base is, so
    /// that reading one never takes more than two.
    pub(in crate::fleet) fn store_as_delta(&mut self, digest: Digest, delta: &Delta) {
        let is_whole = |digest| self.uses_bundle(digest) && !self.bundle_bases.contains_key(digest);
        let is_stored = self.before().uses_bundle(&digest);
        if is_stored || digest == delta.base || !is_whole(&digest) || !is_whole(&delta.base) {
            return;
        }
        self.put_bundle_base(digest, Some(delta.base));
        self.changes.deltas.insert(digest, delta.clone());
    }

    pub(super) fn put_bundle_base(&mut self, digest: Digest, base: Option<Digest>) {
        let old = match base {
            Some(base) => self.fleet.bundle_bases.insert(digest, base),
            None => self.fleet.bundle_bases.remove(&digest),
        };
        self.recount_bundles(Vec::from_iter(old), base.into_iter());
        self.changes.records.insert(RecordKey::BundleBase(digest));
    }

    /// A record that used the bundles `old` now uses `new`.
    pub(super) fn recount_bundles(
        &mut self,
        mut old: Vec<Digest>,
        new: impl Iterator<Item = Digest>,
    ) {
        for digest in new {
            if let Some(index) = old.iter().position(|kept| *kept == digest) {
                old.swap_remove(index);
            } else {
                self.use_bundle(digest);
            }
        }
        for digest in old {
            self.release_bundle(digest);
        }
    }

    pub(super) fn use_bundle(&mut self, digest: Digest) {
        *self.fleet.bundle_uses.entry(digest).or_default() += 1;
        // It went out of use earlier in this change, and must now stay in the store.
        if matches!(self.changes.bundles.get(&digest), Some(None)) {
            self.changes.bundles.remove(&digest);
        }
    }

    pub(super) fn release_bundle(&mut self, digest: Digest) {
        let uses = self.fleet.bundle_uses.entry(digest).or_default();
        *uses -= 1;
        if *uses == 0 {
            self.fleet.bundle_uses.remove(&digest);
            self.changes.bundles.insert(digest, None);
        }
    }

    /// A cluster must name it by the end of the transaction.
    pub(in crate::fleet) fn add_platform(&mut self, digest: Digest, platform: Platform) {
        if !self.platforms.contains_key(&digest) {
            self.put_platform(digest, Some(Arc::new(platform)));
        }
    }

    pub(super) fn put_platform(&mut self, digest: Digest, platform: Option<Arc<Platform>>) {
        match platform {
            Some(platform) => self.fleet.platforms.insert(digest, platform),
            None => self.fleet.platforms.remove(&digest),
        };
        self.changes.records.insert(RecordKey::Platform(digest));
    }

    /// A cluster that had the platform `old` now has `new`.
    pub(super) fn recount_platforms(&mut self, old: Option<Digest>, new: Option<Digest>) {
        if old == new {
            return;
        }
        if let Some(new) = new {
            *self.fleet.platform_uses.entry(new).or_default() += 1;
        }
        if let Some(old) = old {
            let uses = self.fleet.platform_uses.entry(old).or_default();
            *uses -= 1;
            if *uses == 0 {
                self.fleet.platform_uses.remove(&old);
                self.unused_platforms.push(old);
            }
        }
    }

    /// Only at the end of a transaction, as what has lost its last use may gain another until then.
    pub(super) fn remove_unused_content(&mut self) {
        for digest in std::mem::take(&mut self.unused_platforms) {
            if !self.platform_uses.contains_key(&digest) {
                self.put_platform(digest, None);
            }
        }
        let is_unused_delta =
            |digest: &Digest| self.bundle_bases.contains_key(digest) && !self.uses_bundle(digest);
        let changed = self.changes.bundles.keys().copied();
        for digest in changed.filter(is_unused_delta).collect::<Vec<_>>() {
            self.put_bundle_base(digest, None);
        }
    }
}
