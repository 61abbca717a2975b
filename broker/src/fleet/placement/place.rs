//! Chooses a Work's clusters and their shares, and brings its assignments in line with those.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use towline_common::model::names::Name;

use super::{
    assign::assign,
    choose::{choose_among, choose_clusters},
    divide::replica_shares,
    filter::{Candidate, candidates_among, filter_reason},
    scheduled::keep_allowed,
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Key, Work},
};

/// A Work's clusters, as chosen in `fleet`.
struct Choice<'a> {
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
    chosen: Vec<Candidate<'a>>,
    assigned: Vec<(&'a AssignmentKey, &'a Arc<Assignment>)>,
}

/// Whether a cluster that has not changed may now be chosen for a Work that it lacks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Vacancy {
    None,
    Open,
}

/// Brings one Work's assignments in line with it.
pub(crate) fn place_work(tx: &mut Tx, key: &Key, reissue: Reissue) {
    if tx.scheduled.contains(key) {
        return keep_allowed(tx, key, reissue);
    }
    if tx
        .works
        .get(key)
        .is_some_and(|work| work.schedule != Arc::default())
    {
        tx.edit_work(key, |work| work.schedule = Arc::default());
    }
    let fleet = &Fleet::clone(tx);
    let Some(work) = fleet.works.get(key) else {
        return;
    };
    let choice = Choice {
        fleet,
        key,
        work,
        chosen: choose_clusters(fleet, key, work),
        assigned: fleet.work_assignments(key).collect(),
    };
    choice.carry_out(tx, reissue, |_| true);
}

/// For a Work that is itself as it was. Only the `edited` clusters are decided afresh, and those
/// that gain it, lose it, or get another share.
pub(super) fn rebalance(tx: &mut Tx, key: &Key, edited: &BTreeSet<&Name>, vacancy: Vacancy) {
    let fleet = &Fleet::clone(tx);
    let Some(work) = fleet.works.get(key) else {
        return;
    };
    let assigned: Vec<_> = fleet.work_assignments(key).collect();
    let chosen = match vacancy {
        Vacancy::Open => choose_clusters(fleet, key, work),
        Vacancy::None => {
            let names = assigned.iter().map(|(at, _)| &at.cluster.name);
            let names: BTreeSet<_> = names.chain(edited.iter().copied()).collect();
            let allowed = candidates_among(fleet, key, work, names.into_iter().cloned());
            choose_among(fleet, key, work, allowed)
        }
    };
    let choice = Choice {
        fleet,
        key,
        work,
        chosen,
        assigned,
    };
    choice.carry_out(tx, Reissue::None, |name| edited.contains(name));
}

impl Choice<'_> {
    /// An assignment that the choice leaves as it is gets decided again only if it `is_stale`.
    fn carry_out(&self, tx: &mut Tx, reissue: Reissue, is_stale: impl Fn(&Name) -> bool) {
        let Self {
            fleet, key, work, ..
        } = *self;
        let mut shares = replica_shares(key, work, &self.chosen).into_iter();
        let assigned = self.assigned.iter();
        let mut unchosen: HashMap<_, _> = assigned.map(|(at, it)| (&at.cluster.name, it)).collect();
        for candidate in &self.chosen {
            let name = &candidate.key.name;
            let shares = shares.next();
            let old = unchosen.remove(name);
            let is_as_chosen = old.is_some_and(|old| {
                let lacks_weight = old.weight.is_none() && shares.is_some();
                !old.is_leaving() && old.shares == shares && !lacks_weight
            });
            if !is_as_chosen || is_stale(name) {
                let at = AssignmentKey::new(key, name);
                assign(tx, &at, work, candidate.cluster, shares, reissue);
            }
        }

        for (at, old) in &self.assigned {
            let name = &at.cluster.name;
            if !unchosen.contains_key(name) || (old.is_leaving() && !is_stale(name)) {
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
