//! Places what a change of clusters bears on, and nothing else.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    sync::Arc,
};

use towline_common::model::names::Name;
use towline_proto::v1::Placement;

use super::{
    assign::assign,
    divide::{replica_weight, weight_in},
    filter::{Candidate, filter_reason},
    place::{Vacancy, rebalance},
    redivide::{Entrant, redivide},
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    model::{
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{Assignment, AssignmentKey, Cluster, Desired, Key, Work},
};

/// The clusters of one workspace that a change has edited, by name.
type Edited<'a> = BTreeMap<&'a Name, EditedCluster<'a>>;

struct EditedCluster<'a> {
    candidate: Candidate<'a>,
    /// In the order of their Works, as they were before any was placed. Finding one here is many
    /// times quicker than in the fleet.
    assignments: Vec<(&'a Name, &'a Assignment)>,
}

impl EditedCluster<'_> {
    fn assignment(&self, work: &Key) -> Option<&Assignment> {
        let found = self
            .assignments
            .binary_search_by_key(&&work.name, |(name, _)| name);
        found.ok().map(|index| self.assignments[index].1)
    }

    fn holds(&self, work: &Key) -> bool {
        self.assignment(work).is_some_and(|it| !it.is_leaving())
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
            let assignments = fleet.assignments_on(key).map(|(at, it)| (&at.work, &**it));
            let cluster = EditedCluster {
                candidate: Candidate { key, cluster },
                assignments: assignments.collect(),
            };
            edited.insert(&key.name, cluster);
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
    let is_scheduled = work.is_scheduled();
    let placement = work.placement();
    if !is_scheduled
        && chooses_as_a_whole(placement)
        && let Some(vacancy) = bearing_on_others(tx, key, work, edited)
    {
        if !move_shares(tx, key, edited.keys().copied(), None) {
            rebalance(tx, key, &edited.keys().copied().collect(), vacancy);
        }
        return;
    }
    for cluster in edited.values() {
        let candidate = cluster.candidate;
        let old = cluster.assignment(key);
        // A Work that chooses as a whole has enough clusters, and keeps them. The scheduler sees a new
        // cluster for itself.
        let gains_none = is_scheduled || chooses_as_a_whole(placement);
        if old.is_none() && gains_none {
            // What the cluster leaves may hold objects that this Work is to take over.
            let is_newly_selected =
                || tx.selects(work, candidate.key) && !tx.before().selects(work, candidate.key);
            if is_scheduled && !cluster.assignments.is_empty() && is_newly_selected() {
                tx.call_scheduler(key);
            }
            continue;
        }
        let is_allowed = filter_reason(tx, key, work, candidate.key, candidate.cluster).is_none();
        let at = || AssignmentKey::new(key, &candidate.key.name);
        match old {
            None if is_allowed => assign(tx, &at(), work, candidate.cluster, None, Reissue::None),
            None => {}
            Some(old) if !is_allowed => {
                if !old.is_leaving() {
                    tx.call_scheduler(key);
                }
                unassign(tx, &at(), work, Reissue::None);
            }
            Some(old) if old.is_leaving() && gains_none => {}
            Some(old) if is_the_same_on_any_cluster(work, old) => {}
            Some(old) => {
                let shares = old.shares.clone();
                assign(tx, &at(), work, candidate.cluster, shares, Reissue::None);
            }
        }
    }
}

/// Does what [`rebalance`] would for a Work that is divided among all that it allows, without
/// looking at the clusters that keep their shares. Returns false, and changes nothing, if it cannot.
/// `dropped` is the assignment of a cluster that has been deleted.
fn move_shares<'a>(
    tx: &mut Tx,
    key: &Key,
    edited: impl Iterator<Item = &'a Name>,
    dropped: Option<(&Name, &Assignment)>,
) -> bool {
    let fleet = &Fleet::clone(tx);
    let is_divided_among_all =
        |work: &&Arc<Work>| work.placement().count.is_none() && work.failed_over.is_empty();
    let Some(work) = fleet.works.get(key).filter(is_divided_among_all) else {
        return false;
    };
    let mut entrants = Vec::new();
    for name in edited {
        let at = key.beside(name);
        let cluster = &fleet.clusters[&at];
        let is_allowed = filter_reason(fleet, key, work, &at, cluster).is_none();
        let old = fleet.assignment(key, name).map(Arc::as_ref);
        entrants.push(Entrant {
            cluster: name,
            old: old.filter(|old| !old.is_leaving()),
            weight: weight_in(work, cluster).filter(|_| is_allowed),
        });
    }
    entrants.extend(dropped.map(|(cluster, old)| Entrant {
        cluster,
        old: Some(old),
        weight: None,
    }));
    let Some(new_shares) = redivide(fleet, key, work, &entrants) else {
        return false;
    };
    for (name, shares) in new_shares {
        let at = AssignmentKey::new(key, &name);
        let cluster = &fleet.clusters[&at.cluster];
        assign(tx, &at, work, cluster, Some(shares), Reissue::None);
    }
    for entrant in entrants.iter().filter(|it| it.weight.is_none()) {
        let at = AssignmentKey::new(key, entrant.cluster);
        unassign(tx, &at, work, Reissue::None);
    }
    true
}

/// Whether an assignment is settled on content that takes nothing from its cluster, so that no edit
/// of the cluster can change it.
fn is_the_same_on_any_cluster(work: &Work, assignment: &Assignment) -> bool {
    let latest = Desired::Run {
        revision: work.latest.number,
        digest: work.latest.digest,
    };
    work.rollout.is_none()
        && work.latest.template.is_none()
        && assignment.desired == latest
        && assignment.suspend == work.spec.suspend
        && !assignment.retained
        && assignment.rendering.is_none()
        && assignment.withheld.is_none()
        && assignment.pin.is_none()
        && assignment.divergence.is_none()
}

/// None if the edits change neither which clusters are chosen nor their shares.
fn bearing_on_others(tx: &Tx, key: &Key, work: &Work, edited: &Edited<'_>) -> Option<Vacancy> {
    let placement = work.placement();
    let is_full = placement.count.is_some_and(|count| {
        work.failed_over.is_empty() && tx.state_counts(key).targets() >= count
    });
    let mut has_bearing = false;
    for edited in edited.values() {
        let Candidate { key: at, cluster } = edited.candidate;
        let is_allowed = || filter_reason(tx, key, work, at, cluster).is_none();
        if !edited.holds(key) {
            has_bearing = has_bearing || (!is_full && is_allowed());
        } else if is_allowed() {
            has_bearing = has_bearing || has_new_weight(tx.before(), at, cluster, placement);
        } else {
            return Some(vacancy_after_a_loss(placement));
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
pub(crate) fn place_without(tx: &mut Tx, cluster: &Key, had: &[(AssignmentKey, Arc<Assignment>)]) {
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
        if work.schedule.displaced.contains_key(&cluster.name) {
            tx.call_scheduler(key);
        }
    }
    for (at, old) in had.iter().filter(|(_, old)| !old.is_leaving()) {
        let key = &at.work_key();
        tx.call_scheduler(key);
        let work = fleet.works.get(key);
        let Some(work) = work.filter(|it| chooses_as_a_whole(it.placement()) && !it.is_scheduled())
        else {
            continue;
        };
        // The replicas of a cluster that had failed over are with the others already.
        let is_done = !work.failed_over.contains(&cluster.name)
            && move_shares(tx, key, iter::empty(), Some((&cluster.name, old)));
        if !is_done {
            rebalance(
                tx,
                key,
                &BTreeSet::new(),
                vacancy_after_a_loss(work.placement()),
            );
        }
    }
}
