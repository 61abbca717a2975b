//! The counts of a cluster's nodes and pods, which facts and estimates of fit share.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{counter::ResourceCounter, nodes::Node, pods::Pod};

pub(crate) struct Census {
    pub(super) nodes: ResourceCounter<Node>,
    pub(super) pods: ResourceCounter<Pod>,
    pub(super) changed: Arc<Notify>,
}

impl Default for Census {
    fn default() -> Self {
        let changed = Arc::new(Notify::new());
        Self {
            nodes: ResourceCounter::new(changed.clone()),
            pods: ResourceCounter::new(changed.clone()),
            changed,
        }
    }
}
