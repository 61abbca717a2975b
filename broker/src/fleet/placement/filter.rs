//! Whether a placement allows one cluster, and why not.
//!
//! To add a rule:
//!
//! 1. Add a variant of [`FilterReason`] and a check in [`filter_reason`]. The compiler then asks
//!    for its wording in `explain`.
//! 2. If it reads a fact, keep that in the agent's record (`session::update`), as decisions see no
//!    other facts. Make `session::report::record_update` place the cluster again when it changes.
//!    Of the facts, only claims cause that.
//! 3. List its reason at `Choice.reason` in `work.proto`, and in `docs/placement.md`.
//! 4. Show its field in the CLI's `view::placement`, and in the dashboard's `format.js`.

use std::sync::Arc;

use towline_common::model::{names::Name, selector, states::TaintEffect};
use towline_proto::v1::Toleration;

use crate::fleet::{
    model::fleet::{Fleet, within},
    records::{Cluster, Key, Taint, Work},
};

/// The first rule that keeps a Work off a cluster.
pub(crate) enum FilterReason<'a> {
    WorkDeleted,
    NotJoined,
    NotNamed,
    Selector,
    Claims,
    Tainted(&'a Taint),
}

/// None if the placement allows the cluster.
pub(crate) fn filter_reason<'a>(
    fleet: &Fleet,
    work_key: &Key,
    work: &Work,
    cluster_key: &Key,
    cluster: &'a Cluster,
) -> Option<FilterReason<'a>> {
    let placement = work.placement();
    // A rule that asks this only keeps a Work from arriving; any other also removes the Work. A
    // retained copy still runs, so a move that is taken back finds the Work there.
    let is_arriving = || {
        let assignment = fleet.assignment(work_key, &cluster_key.name);
        assignment.is_none_or(|assignment| assignment.has_tombstone())
    };
    if work.deletion.is_some() {
        return Some(FilterReason::WorkDeleted);
    }
    if !cluster.is_active_member() {
        return Some(FilterReason::NotJoined);
    }
    if !placement.clusters.is_empty() && !work.names_cluster(&cluster_key.name) {
        return Some(FilterReason::NotNamed);
    }
    if let Some(wanted) = &placement.selector
        && !selector::matches(wanted, &cluster.meta.labels)
    {
        return Some(FilterReason::Selector);
    }
    if let Some(wanted) = &placement.claim_selector {
        let claims = fleet.claims(cluster_key);
        if !claims.is_some_and(|claims| selector::matches(wanted, claims)) && is_arriving() {
            return Some(FilterReason::Claims);
        }
    }
    for taint in &cluster.settings.taints {
        let is_tolerated = placement.tolerations.iter().any(|it| tolerates(it, taint));
        if !is_tolerated && (taint.effect == TaintEffect::NoExecute || is_arriving()) {
            return Some(FilterReason::Tainted(taint));
        }
    }
    None
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists" || toleration.value == taint.value)
}

/// A cluster that a placement allows.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) key: &'a Key,
    pub(crate) cluster: &'a Cluster,
}

/// The clusters that the placement allows, before any counting.
pub(crate) fn candidates<'a>(
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
) -> Box<dyn Iterator<Item = Candidate<'a>> + 'a> {
    let names = &work.placement().clusters;
    if names.is_empty() {
        let all = within(&fleet.clusters, &key.workspace, Name::default());
        return Box::new(all.filter_map(|record| if_allowed(fleet, key, work, record)));
    }
    let names = names.iter().filter_map(|name| Name::cluster(name).ok());
    Box::new(candidates_among(fleet, key, work, names))
}

/// Those of the [`candidates`] that have these names.
pub(crate) fn candidates_among<'a>(
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
    names: impl Iterator<Item = Name>,
) -> impl Iterator<Item = Candidate<'a>> {
    names
        .filter_map(|name| fleet.clusters.get_key_value(&key.beside(&name)))
        .filter_map(|record| if_allowed(fleet, key, work, record))
}

fn if_allowed<'a>(
    fleet: &Fleet,
    work_key: &Key,
    work: &Work,
    (key, cluster): (&'a Key, &'a Arc<Cluster>),
) -> Option<Candidate<'a>> {
    let is_allowed = filter_reason(fleet, work_key, work, key, cluster).is_none();
    is_allowed.then_some(Candidate { key, cluster })
}
