//! Why a Work has failed or degraded, summed up over its clusters.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};
use towline_proto::v1;

use super::listing::{cluster_of, is_broken};

const SHOWN: usize = 3;

/// The commonest causes, each with its first cluster, and how many clusters have others.
///
/// Clusters share a cause only if they say the very same, as the message names the object.
pub(super) fn causes(assignments: &[v1::Assignment]) -> Value {
    let mut clusters_by_cause = BTreeMap::<_, Vec<_>>::new();
    for assignment in assignments.iter().filter(|row| is_broken(row)) {
        if let Some(status) = &assignment.status {
            let cause = (&status.reason, &status.message);
            let clusters = clusters_by_cause.entry(cause).or_default();
            clusters.push(cluster_of(assignment));
        }
    }
    let mut causes: Vec<_> = clusters_by_cause.into_iter().collect();
    causes.sort_by_key(|(_, clusters)| Reverse(clusters.len()));
    let (shown, others) = causes.split_at(causes.len().min(SHOWN));
    let mut rows = Vec::new();
    for ((reason, message), clusters) in shown {
        rows.push(json!({
            "reason": reason,
            "message": message,
            "clusters": clusters.len(),
            "cluster": clusters.first(),
        }));
    }
    let other_clusters: usize = others.iter().map(|(_, clusters)| clusters.len()).sum();
    json!({"rows": rows, "otherClusters": other_clusters})
}
