//! Finds the prune candidates that pods which stay still use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::{manifest::ObjectId, spec::policy::Prune};

use crate::executor::decide::{
    pass::{
        Pass,
        snapshot::{PruneScope, PruneSnapshot},
        summary::ObjectReport,
    },
    prune::{
        candidate::User,
        wait::{Pods, Wait},
    },
    state::work::WorkState,
};

/// The workloads that still have pods of an earlier revision.
pub(super) fn partly_updated(pass: &Pass) -> BTreeSet<&Arc<ObjectId>> {
    let has_old_pods = |report: &&ObjectReport| {
        report
            .examination
            .as_ref()
            .is_some_and(|it| it.has_old_pods)
    };
    let reports = pass.reports.iter().filter(has_old_pods);
    reports.map(|report| &report.id).collect()
}

/// The candidates whose deletion waits for such pods.
pub(super) fn held_by_pods(
    snapshot: &PruneSnapshot<'_>,
    state: &WorkState,
    pass: &Pass,
) -> BTreeMap<Arc<ObjectId>, Wait> {
    let PruneScope {
        owner,
        terms,
        rules,
        ..
    } = snapshot.scope;
    let partly_updated = partly_updated(pass);
    let pods_of = |user: &User| {
        if partly_updated.contains(&user.id) {
            return Some(Pods::Old(user.id.clone()));
        }
        Some(Pods::HandedOver {
            workload: user.id.clone(),
            new_owner: unready_new_owner(snapshot, state, user)?,
        })
    };
    let mut holds = BTreeMap::new();
    for (id, candidate) in &state.progress.prune_candidates {
        let Some(by) = candidate.users.iter().find_map(pods_of) else {
            continue;
        };
        let live = snapshot.owned(id);
        let is_gone = live.is_none() && snapshot.source_of(id).is_watched();
        let stays = candidate.holds_kept
            || candidate.is_kept(terms, rules, id, id, live, &owner.agent)
            || snapshot.new_owners.contains_key(id);
        if !is_gone && !stays && rules.settings(id).policy.prune != Some(Prune::AfterApply) {
            holds.insert(
                id.clone(),
                Wait::InUse {
                    by,
                    is_leaving: terms.is_tombstone(),
                },
            );
        }
    }
    holds
}

/// The Work that a workload goes to, until that is Healthy with it.
fn unready_new_owner(
    snapshot: &PruneSnapshot<'_>,
    state: &WorkState,
    user: &User,
) -> Option<String> {
    if state.plan().is_some_and(|plan| plan.wants(&user.id)) {
        return None;
    }
    match snapshot.new_owners.get(&user.id) {
        Some(new_owner) if new_owner.is_healthy => None,
        Some(new_owner) => Some(new_owner.name.to_string()),
        None => user.new_owner.clone(),
    }
}
