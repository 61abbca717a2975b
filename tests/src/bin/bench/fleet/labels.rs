//! The labels of simulated clusters.

use std::collections::BTreeMap;

/// Each cluster has the label `pool`, with a number below this. Its other labels follow from that.
pub(super) const POOLS: usize = 100;
/// Each cluster has the label `shard`, with a number below this.
pub(super) const SHARDS: usize = 10;
pub(super) const REGIONS: [&str; 4] = ["north", "east", "south", "west"];

pub(super) fn labels_of(pool: usize) -> BTreeMap<String, String> {
    let region = REGIONS[pool % REGIONS.len()];
    BTreeMap::from([
        ("pool".into(), pool.to_string()),
        ("shard".into(), (pool % SHARDS).to_string()),
        ("region".into(), region.into()),
    ])
}
