//! Brings assignments in line with placements, after a Work or a cluster has changed.

use std::collections::BTreeSet;

use towline_common::model::names::Name;
use towline_proto::v1::Placement;

use super::{
    assign::assign,
    choose::choose_clusters,
    divide::{replica_shares, replica_weight},
    filter::filter_reason,
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{AssignmentKey, Cluster, Key, Work},
};

/// Brings one Work's assignments in line with it.
pub(crate) fn place_work(tx: &mut Tx, work_key: &Key, reissue: Reissue) {
    let fleet = Fleet::clone(tx);
    let Some(work) = fleet.works.get(work_key) else {
        return;
    };
    let chosen = choose_clusters(&fleet, work_key, work);
    let mut shares = replica_shares(work_key, work, &chosen).into_iter();
    for candidate in &chosen {
        let assignment_key = AssignmentKey::new(work_key, &candidate.key.name);
        assign(
            tx,
            &assignment_key,
            work,
            candidate.cluster,
            shares.next(),
            reissue,
        );
    }
    let chosen: BTreeSet<_> = chosen.iter().map(|candidate| &candidate.key.name).collect();
    for (assignment_key, old) in fleet.work_assignments(work_key) {
        let name = &assignment_key.cluster.name;
        if chosen.contains(name) {
            continue;
        }
        let Some(cluster) = fleet.clusters.get(&assignment_key.cluster) else {
            continue;
        };
        let is_being_replaced = work.failed_over.contains(name)
            && !old.is_leaving()
            && filter_reason(&fleet, work_key, work, &assignment_key.cluster, cluster).is_none();
        if is_being_replaced {
            assign(
                tx,
                assignment_key,
                work,
                cluster,
                old.shares.clone(),
                reissue,
            );
        } else {
            unassign(tx, assignment_key, work, reissue);
        }
    }
}

/// Brings one cluster's assignments in line with it.
pub(crate) fn place_cluster(tx: &mut Tx, cluster_key: &Key) {
    place_among(tx, cluster_key, &mut BTreeSet::new());
}

/// [`place_cluster`], for one of several whose records have all been stored. `placed_whole` has the
/// Works that were placed as a whole for an earlier one, which need not be done again.
pub(crate) fn place_among(tx: &mut Tx, cluster_key: &Key, placed_whole: &mut BTreeSet<Key>) {
    let fleet = Fleet::clone(tx);
    let Some(cluster) = fleet.clusters.get(cluster_key) else {
        return;
    };
    for (work_key, work) in within(&fleet.works, &cluster_key.workspace, Name::default()) {
        let placement = work.placement();
        let holds = fleet.holds(work_key, &cluster_key.name);
        let is_allowed = filter_reason(&fleet, work_key, work, cluster_key, cluster).is_none();
        let is_full = |count: u32| {
            work.failed_over.is_empty() && fleet.state_counts(work_key).targets() >= count
        };
        let affects_others = if holds == is_allowed {
            holds && has_new_weight(tx.before(), cluster_key, cluster, placement)
        } else {
            chooses_as_a_whole(placement)
        };
        if !holds && is_allowed && placement.count.is_some_and(is_full) {
            // The Work has enough clusters, and keeps them.
        } else if affects_others {
            if placed_whole.insert(work_key.clone()) {
                place_work(tx, work_key, Reissue::None);
            }
        } else {
            let assignment_key = AssignmentKey::new(work_key, &cluster_key.name);
            if is_allowed {
                let shares = tx
                    .assignments
                    .get(&assignment_key)
                    .and_then(|old| old.shares.clone());
                assign(tx, &assignment_key, work, cluster, shares, Reissue::None);
            } else {
                unassign(tx, &assignment_key, work, Reissue::None);
            }
        }
        if work.names_cluster(&cluster_key.name) || work.awaited.contains(&cluster_key.name) {
            tx.touch_work(work_key);
        }
    }
}

/// Whether one cluster's coming or going bears on the others.
fn chooses_as_a_whole(placement: &Placement) -> bool {
    placement.count.is_some() || placement.divide_replicas.is_some()
}

fn has_new_weight(before: &Fleet, key: &Key, cluster: &Cluster, placement: &Placement) -> bool {
    let Some(division) = &placement.divide_replicas else {
        return false;
    };
    let weight = |cluster: &Cluster| replica_weight(division, &cluster.meta.labels);
    before
        .clusters
        .get(key)
        .is_none_or(|old| weight(old) != weight(cluster))
}

/// After a cluster is gone: others take its place, or its replicas.
pub(crate) fn place_without(tx: &mut Tx, cluster: &Key) {
    let fleet = Fleet::clone(tx);
    for (key, work) in within(&fleet.works, &cluster.workspace, Name::default()) {
        if work.failed_over.contains(&cluster.name) {
            let mut work = Work::clone(work);
            work.failed_over.remove(&cluster.name);
            tx.put_work(key, Some(work));
        }
        if work.awaited.contains(&cluster.name) {
            tx.touch_work(key);
        }
        if chooses_as_a_whole(work.placement()) {
            place_work(tx, key, Reissue::None);
        }
    }
}
