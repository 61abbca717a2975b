//! Brings assignments in line with placements, after a Work or a cluster has changed.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::names::Name;
use towline_proto::v1::Placement;

use super::{
    assign::assign,
    choose::{choose_among, choose_clusters},
    divide::{replica_shares, replica_weight},
    filter::{Candidate, candidates_among, filter_reason},
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{AssignmentKey, Cluster, Key, Work},
};

/// The clusters of one workspace that a change has edited, by name.
type Edited<'a> = BTreeMap<&'a Name, Candidate<'a>>;

/// A Work's clusters, as chosen in `fleet`.
struct Choice<'a> {
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
    chosen: Vec<Candidate<'a>>,
}

/// Whether a cluster that has not changed may now be chosen for a Work that it lacks.
#[derive(Clone, Copy, PartialEq)]
enum Vacancy {
    None,
    Open,
}

/// Brings one Work's assignments in line with it.
pub(crate) fn place_work(tx: &mut Tx, key: &Key, reissue: Reissue) {
    let fleet = &Fleet::clone(tx);
    let Some(work) = fleet.works.get(key) else {
        return;
    };
    let choice = Choice {
        fleet,
        key,
        work,
        chosen: choose_clusters(fleet, key, work),
    };
    choice.carry_out(tx, reissue, |_| true);
}

/// For a Work that is itself as it was. Only the `edited` clusters are decided afresh, and those
/// that gain it, lose it, or get another share.
fn rebalance(tx: &mut Tx, key: &Key, edited: &Edited<'_>, vacancy: Vacancy) {
    let fleet = &Fleet::clone(tx);
    let Some(work) = fleet.works.get(key) else {
        return;
    };
    let chosen = match vacancy {
        Vacancy::Open => choose_clusters(fleet, key, work),
        Vacancy::None => {
            let assigned = fleet.work_assignments(key).map(|(at, _)| &at.cluster.name);
            let names: BTreeSet<_> = assigned.chain(edited.keys().copied()).collect();
            let allowed = candidates_among(fleet, key, work, names.into_iter().cloned());
            choose_among(fleet, key, work, allowed)
        }
    };
    let choice = Choice {
        fleet,
        key,
        work,
        chosen,
    };
    choice.carry_out(tx, Reissue::None, |name| edited.contains_key(name));
}

impl Choice<'_> {
    /// An assignment that the choice leaves as it is gets decided again only if it `is_stale`.
    fn carry_out(&self, tx: &mut Tx, reissue: Reissue, is_stale: impl Fn(&Name) -> bool) {
        let Self {
            fleet, key, work, ..
        } = *self;
        let mut shares = replica_shares(key, work, &self.chosen).into_iter();
        for candidate in &self.chosen {
            let name = &candidate.key.name;
            let shares = shares.next();
            let is_as_chosen = || {
                let old = fleet.assignment(key, name);
                old.is_some_and(|old| !old.is_leaving() && old.shares == shares)
            };
            if is_stale(name) || !is_as_chosen() {
                let at = AssignmentKey::new(key, name);
                assign(tx, &at, work, candidate.cluster, shares, reissue);
            }
        }

        let chosen: BTreeSet<_> = self.chosen.iter().map(|it| &it.key.name).collect();
        for (at, old) in fleet.work_assignments(key) {
            let name = &at.cluster.name;
            if chosen.contains(name) || (old.is_leaving() && !is_stale(name)) {
                continue;
            }
            let Some(cluster) = fleet.clusters.get(&at.cluster) else {
                continue;
            };
            let is_being_replaced = work.failed_over.contains(name)
                && !old.is_leaving()
                && filter_reason(fleet, key, work, &at.cluster, cluster).is_none();
            if is_being_replaced {
                assign(tx, at, work, cluster, old.shares.clone(), reissue);
            } else {
                unassign(tx, at, work, reissue);
            }
        }
    }
}

/// Brings one cluster's assignments in line with it.
pub(crate) fn place_cluster(tx: &mut Tx, key: &Key) {
    place_edited(tx, [key]);
}

/// [`place_cluster`], for several whose records have all been stored. Each Work is placed once.
pub(crate) fn place_edited<'a>(tx: &mut Tx, keys: impl IntoIterator<Item = &'a Key>) {
    let fleet = Fleet::clone(tx);
    let mut by_workspace = BTreeMap::<_, Edited<'_>>::new();
    for key in keys {
        if let Some((key, cluster)) = fleet.clusters.get_key_value(key) {
            let edited = by_workspace.entry(&key.workspace).or_default();
            edited.insert(&key.name, Candidate { key, cluster });
        }
    }
    for (workspace, edited) in &by_workspace {
        for (key, work) in within(&fleet.works, workspace, Name::default()) {
            place_on_edited(tx, key, work, edited);
            let is_told_of =
                |name: &&Name| work.names_cluster(name) || work.awaited.contains(*name);
            if edited.keys().any(is_told_of) {
                tx.touch_work(key);
            }
        }
    }
}

fn place_on_edited(tx: &mut Tx, key: &Key, work: &Work, edited: &Edited<'_>) {
    let placement = work.placement();
    if chooses_as_a_whole(placement)
        && let Some(vacancy) = bearing_on_others(tx, key, work, edited)
    {
        return rebalance(tx, key, edited, vacancy);
    }
    for candidate in edited.values() {
        let at = AssignmentKey::new(key, &candidate.key.name);
        if filter_reason(tx, key, work, candidate.key, candidate.cluster).is_some() {
            unassign(tx, &at, work, Reissue::None);
            continue;
        }
        let old = tx.assignments.get(&at);
        // Otherwise the Work has enough clusters, and keeps them.
        if !chooses_as_a_whole(placement) || old.is_some_and(|old| !old.is_leaving()) {
            let shares = old.and_then(|old| old.shares.clone());
            assign(tx, &at, work, candidate.cluster, shares, Reissue::None);
        }
    }
}

/// None if the edits change neither which clusters are chosen nor their shares.
fn bearing_on_others(tx: &Tx, key: &Key, work: &Work, edited: &Edited<'_>) -> Option<Vacancy> {
    let placement = work.placement();
    let is_full = placement.count.is_some_and(|count| {
        work.failed_over.is_empty() && tx.state_counts(key).targets() >= count
    });
    let mut has_bearing = false;
    for candidate in edited.values() {
        let Candidate { key: at, cluster } = *candidate;
        let is_allowed = filter_reason(tx, key, work, at, cluster).is_none();
        match (tx.holds(key, &at.name), is_allowed) {
            (true, false) => return Some(vacancy_after_a_loss(placement)),
            (true, true) => has_bearing |= has_new_weight(tx.before(), at, cluster, placement),
            (false, true) => has_bearing |= !is_full,
            (false, false) => {}
        }
    }
    // Under a failover, a cluster that was passed over while it was silent may be Ready by now.
    let vacancy = match work.failover_after() {
        Some(_) => vacancy_after_a_loss(placement),
        None => Vacancy::None,
    };
    has_bearing.then_some(vacancy)
}

/// Without a count, every cluster that is allowed has the Work already.
fn vacancy_after_a_loss(placement: &Placement) -> Vacancy {
    match placement.count {
        Some(_) => Vacancy::Open,
        None => Vacancy::None,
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

/// After a cluster is gone: others take its place, or its replicas, in the Works that it `had`.
pub(crate) fn place_without(tx: &mut Tx, cluster: &Key, had: &[Key]) {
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
    }
    for key in had {
        let placement = fleet.works.get(key).map(|work| work.placement());
        if let Some(placement) = placement.filter(|it| chooses_as_a_whole(it)) {
            rebalance(tx, key, &Edited::new(), vacancy_after_a_loss(placement));
        }
    }
}
