//! Each cluster's share of a Work, and its room, as the API shows them.

use towline_common::model::names::Name;
use towline_proto::v1::{ClusterShare, WorkloadShare};

use super::{
    knowledge::{Knowledge, capacity},
    situation::Situation,
};
use crate::render::Workload;

/// Each is asked for its room.
const MAX_SHOWN: usize = 100;

/// Those that have the Work, before or after a change, and then the next that it would go to.
pub(crate) fn shown_clusters(after: &Situation<'_>, before: Option<&Situation<'_>>) -> Vec<Name> {
    let holders = [after]
        .into_iter()
        .chain(before)
        .flat_map(|it| it.fleet.holders(it.key));
    let mut shown = Vec::new();
    for name in holders.chain(after.ranked().map(|it| it.name)) {
        if shown.len() == MAX_SHOWN {
            break;
        }
        if !shown.contains(name) {
            shown.push(name.clone());
        }
    }
    shown
}

/// `before` is None for a Work that is new. `knowledge` is of `after`'s revision.
pub(crate) fn cluster_share(
    after: &Situation<'_>,
    before: Option<&Situation<'_>>,
    knowledge: &Knowledge,
    cluster: &Name,
) -> ClusterShare {
    let share = |workload: &Workload| {
        let new = after.part(cluster, workload);
        let room = knowledge.room(cluster, &workload.key);
        WorkloadShare {
            workload: workload.id.to_string(),
            replicas: new.pods(),
            replicas_before: before.map_or(0, |before| before.part(cluster, workload).pods()),
            min_replicas: new.min,
            max_replicas: new.max,
            room: room.map(capacity),
            bound: room.map(|it| it.bound.clone()).unwrap_or_default(),
        }
    };
    let workloads = knowledge
        .demand(cluster, after.revision)
        .map(|it| &it.workloads);
    let problem = knowledge
        .estimates
        .get(cluster)
        .and_then(|it| it.as_ref().err());
    ClusterShare {
        cluster: cluster.to_string(),
        chosen: after.holding(cluster).is_some(),
        chosen_before: before.is_some_and(|it| it.holding(cluster).is_some()),
        workloads: workloads.into_iter().flatten().map(share).collect(),
        problem: problem.map(ToString::to_string).unwrap_or_default(),
    }
}
