//! What a change does at once to a Work that the scheduler places: it only ever takes clusters away.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use towline_common::model::selector;

use super::{
    assign::assign,
    filter::{Candidate, candidates_among},
    spread::pick_spread,
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{fleet::Fleet, tx::Tx},
    records::{Cluster, Displacement, Key, Trouble, Work},
};

/// Its place in `prefer`, from 0.
pub(crate) fn tier_of(work: &Work, cluster: &Cluster) -> u32 {
    let selectors = work.placement().prefer.iter().flat_map(|it| &it.selector);
    selectors
        .take_while(|it| !selector::matches(it, &cluster.meta.labels))
        .count() as u32
}

pub(super) fn keep_allowed(tx: &mut Tx, key: &Key, reissue: Reissue) {
    tx.call_scheduler(key);
    if !tx.works[key].failed_over.is_empty() {
        tx.edit_work(key, take_over_failovers);
    }
    let fleet = &Fleet::clone(tx);
    let work = &fleet.works[key];
    let has_failed_over = |name| {
        tx.before()
            .works
            .get(key)
            .is_some_and(|it| it.failed_over.contains(name))
            && work.schedule.displaced.contains_key(name)
    };
    let holders = fleet
        .holders(key)
        .filter(|name| !has_failed_over(*name))
        .cloned();
    let kept = within_count(
        key,
        work,
        candidates_among(fleet, key, work, holders).collect(),
    );
    let kept: BTreeSet<_> = kept.iter().map(|it| it.key).collect();
    for (at, old) in fleet.work_assignments(key) {
        if kept.contains(&at.cluster) {
            let shares = old.shares.clone().filter(|_| work.divides_replicas());
            assign(tx, at, work, &fleet.clusters[&at.cluster], shares, reissue);
        } else {
            unassign(tx, at, work, reissue);
        }
    }
}

/// For a Work that an autoscaler has just brought to the scheduler.
fn take_over_failovers(work: &mut Work) {
    let displaced = &mut Arc::make_mut(&mut work.schedule).displaced;
    for cluster in mem::take(&mut work.failed_over) {
        displaced.insert(cluster, Displacement::new(Trouble::Silent));
    }
}

/// Of too many, the least preferred go.
fn within_count<'a>(key: &Key, work: &Work, holders: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
    let placement = work.placement();
    let Some(count) = placement
        .count
        .map(|it| it as usize)
        .filter(|count| holders.len() > *count)
    else {
        return holders;
    };
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for holder in holders {
        tiers
            .entry(tier_of(work, holder.cluster))
            .or_default()
            .push(holder);
    }
    tiers.into_values().fold(Vec::new(), |kept, tier| {
        pick_spread(key, &placement.spread_by, kept, tier, count)
    })
}
