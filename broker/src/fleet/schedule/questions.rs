//! What a cluster is asked about its room.

use towline_common::model::names::Name;
use towline_proto::v1::{FitQuestion, PodGroup};

use super::situation::Situation;
use crate::render::{Demand, Workload};

fn group(workload: &Workload, given: u32) -> PodGroup {
    PodGroup {
        namespace: workload.id.namespace.clone(),
        name: workload.id.name.clone(),
        is_job: workload.is_job(),
        template: workload.template.clone(),
        given,
        wanted: workload.replicas.max(given),
    }
}

pub(super) fn given(situation: &Situation<'_>, cluster: &Name, workload: &Workload) -> u32 {
    situation.part(cluster, workload).pods()
}

/// In the order of the answer. A Job that a cluster has may have finished, and then needs no room.
pub(crate) fn asked_workloads<'a>(
    situation: &Situation<'_>,
    cluster: &Name,
    demand: &'a Demand,
) -> Vec<&'a Workload> {
    let held = situation.holding(cluster);
    let may_have_run = held.is_some_and(|it| it.reservation().is_none());
    demand
        .workloads
        .iter()
        .filter(|it| !(it.is_job() && may_have_run))
        .collect()
}

pub(crate) fn question(situation: &Situation<'_>, cluster: &Name, demand: &Demand) -> FitQuestion {
    let group = |workload: &Workload| {
        let starts_anew = situation.is_afresh() && situation.divides(workload);
        group(
            workload,
            if starts_anew {
                0
            } else {
                given(situation, cluster, workload)
            },
        )
    };
    let record = situation.fleet.clusters.get(&situation.key.beside(cluster));
    let share = record.and_then(|it| it.share.as_ref());
    FitQuestion {
        groups: asked_workloads(situation, cluster, demand)
            .into_iter()
            .map(group)
            .collect(),
        policies: demand.policies.clone(),
        service_account: share.map_or_else(
            || situation.work.spec.service_account.clone(),
            |it| it.account.to_string(),
        ),
    }
}

/// The pods that a cluster with a reservation for the Work is to have.
pub(crate) fn reserved_groups(
    situation: &Situation<'_>,
    cluster: &Name,
    demand: &Demand,
) -> Vec<PodGroup> {
    let groups = demand
        .workloads
        .iter()
        .map(|it| group(it, given(situation, cluster, it)));
    groups.filter(|it| it.given > 0).collect()
}
