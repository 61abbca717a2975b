//! A revision's bundle, opened once for many clusters.

use std::sync::{Arc, OnceLock};

use towline_common::model::{
    bundle::{BundleError, Digest, PackedBundle},
    spec::policy::Existing,
};
use towline_proto::v1::{Bundle, HelmChart, WorkSpec};

use crate::render::PlainObjects;

pub(crate) struct OpenRevision {
    pub(super) digest: Digest,
    pub(super) bundle: Bundle,
    pub(super) packed: PackedBundle,
    /// Of its chart's archive, which is too large to hash for each cluster.
    pub(super) archive: Digest,
    plain_objects: OnceLock<PlainObjects>,
}

impl OpenRevision {
    pub(super) fn open(packed: &PackedBundle) -> Result<Arc<Self>, BundleError> {
        let mut bundle = packed.unpack()?;
        let spec = bundle.spec.get_or_insert_default();
        let archive = chart_of(spec).map_or(&[][..], |chart| &chart.archive);
        Ok(Arc::new(Self {
            digest: packed.digest,
            archive: Digest::of(archive),
            bundle,
            packed: packed.clone(),
            plain_objects: OnceLock::new(),
        }))
    }

    pub(crate) fn spec(&self) -> &WorkSpec {
        self.bundle.spec.as_ref().expect("`open` has set it")
    }

    /// The first call takes about as long as a rendering.
    pub(super) fn plain_objects(&self) -> &PlainObjects {
        self.plain_objects
            .get_or_init(|| PlainObjects::of(self.spec()))
    }

    pub(super) fn chart(&self) -> Option<&HelmChart> {
        chart_of(self.spec())
    }

    /// The release's.
    pub(super) fn namespace(&self) -> &str {
        match self.spec().default_namespace.as_str() {
            "" => "default",
            named => named,
        }
    }

    /// Whether it adopts any object that it finds.
    pub(super) fn adopts(&self) -> bool {
        let spec = self.spec();
        let of_rules = spec.rules.iter().filter_map(|rule| rule.policy.as_ref());
        let mut policies = spec.policy.iter().chain(of_rules);
        policies.any(|policy| policy.existing == Existing::Adopt)
    }
}

fn chart_of(spec: &WorkSpec) -> Option<&HelmChart> {
    spec.from.as_ref()?.helm.as_ref()
}
