//! Gives a cluster's record to a decision that is to change it.

use std::collections::BTreeMap;

use crate::fleet::{
    model::{
        error::{Result, check_version},
        tx::Tx,
    },
    records::{AgentStatus, Cluster, ClusterSettings, Key},
};

pub(crate) fn blank_cluster(tx: &Tx) -> Cluster {
    Cluster {
        meta: tx.new_meta(),
        member: None,
        applicant: None,
        share: None,
        removing: false,
        agent: AgentStatus::default(),
        settings: ClusterSettings::default(),
        windows_author: String::new(),
        diverged_works: BTreeMap::new(),
    }
}

/// A copy to edit, at its next version.
pub(crate) fn cluster_to_edit(tx: &Tx, key: &Key, expected_version: &str) -> Result<Cluster> {
    let cluster = tx.cluster(key)?;
    check_version("cluster", key, expected_version, Some(cluster.meta.version))?;
    Ok(at_next_version(tx, cluster))
}

/// Like [`cluster_to_edit`], but a new record if there is none.
pub(crate) fn cluster_or_blank(tx: &Tx, key: &Key) -> Cluster {
    match tx.clusters.get(key) {
        Some(cluster) => at_next_version(tx, cluster),
        None => blank_cluster(tx),
    }
}

fn at_next_version(tx: &Tx, cluster: &Cluster) -> Cluster {
    let mut next = cluster.clone();
    next.meta.version = tx.sequence;
    next
}
