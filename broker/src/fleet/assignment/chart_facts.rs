//! What a chart sees of a cluster without asking it: its Kubernetes version and its APIs.

use towline_common::model::bundle::Digest;

use crate::fleet::{
    model::fleet::Fleet,
    records::{Chart, Key, Platform},
};

/// None until the agent has found out both.
pub(crate) fn platform_for_charts<'a>(fleet: &'a Fleet, cluster: &Key) -> Option<&'a Platform> {
    let platform = fleet.platform(cluster);
    platform.filter(|platform| platform.is_complete())
}

/// Of what `chart` reads, so that a change in the rest renders nothing again.
pub(crate) fn hash_facts_read_by(chart: &Chart, platform: &Platform) -> Digest {
    let mut read = Vec::new();
    if chart.reads_version {
        read.extend(Digest::of(platform.kubernetes_version.as_bytes()).0);
    }
    let groups = chart.api_groups.as_ref();
    for api in platform.api_hashes() {
        if groups.is_none_or(|groups| groups.contains(&*api.group)) {
            read.extend(api.hash.0);
        }
    }
    Digest::of(&read)
}
