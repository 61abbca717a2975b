//! Each cluster's share of a Work's pods, its room, and what bounds that.

use towline_proto::v1::{ClusterShare, WorkloadShare};

use super::{
    bounds::{Extent, SHOW_ALL},
    table,
};

const CLUSTERS_SHOWN: usize = 12;

fn replicas(share: &WorkloadShare) -> String {
    let mut text = share.replicas.to_string();
    if share.replicas_before != share.replicas {
        text = format!("{} -> {text}", share.replicas_before);
    }
    if share.max_replicas > 0 {
        text += &format!(" ({} to {})", share.min_replicas, share.max_replicas);
    }
    text
}

fn rows(cluster: &ClusterShare) -> Vec<Vec<String>> {
    let name = match (cluster.chosen_before, cluster.chosen) {
        (false, true) => format!("{} (gains it)", cluster.cluster),
        (true, false) => format!("{} (loses it)", cluster.cluster),
        _ => cluster.cluster.clone(),
    };
    let row = |share: &WorkloadShare| {
        let room = share.room.map(|room| room.to_string()).unwrap_or_default();
        let bound = if cluster.problem.is_empty() {
            &share.bound
        } else {
            &cluster.problem
        };
        vec![
            name.clone(),
            share.workload.clone(),
            replicas(share),
            room,
            bound.clone(),
        ]
    };
    if cluster.workloads.is_empty() {
        return vec![vec![
            name,
            String::new(),
            String::new(),
            String::new(),
            cluster.problem.clone(),
        ]];
    }
    cluster.workloads.iter().map(row).collect()
}

/// Empty if there is nothing to say.
pub(crate) fn shares(clusters: &[ClusterShare], extent: Extent) -> String {
    let has_news = |it: &&ClusterShare| {
        !it.workloads.is_empty() || !it.problem.is_empty() || it.chosen != it.chosen_before
    };
    let mut shown: Vec<_> = clusters.iter().filter(has_news).collect();
    if shown.is_empty() {
        return String::new();
    }
    let rest = extent.cut(&mut shown, CLUSTERS_SHOWN);
    let header = ["CLUSTER", "WORKLOAD", "SHARE", "ROOM", "BOUND BY"];
    let mut text = table::render(&header, shown.into_iter().flat_map(rows));
    if !rest.is_empty() {
        text += &format!("and {} more; {SHOW_ALL}\n", rest.len());
    }
    text
}
