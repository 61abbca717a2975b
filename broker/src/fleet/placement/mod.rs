//! Decides which clusters run which Works.

mod divide;
pub(super) mod failover;
mod fit;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub(crate) use fit::explain;
use towline_common::model::names::Name;
use towline_proto::v1::Placement;

use super::{
    Fleet, Tx,
    assigning::{Reissue, Shares},
    records::{AssignmentKey, Cluster, Key, Work},
    status::Connectivity,
    within,
};

impl Work {
    pub(super) fn placement(&self) -> &Placement {
        static NOWHERE: std::sync::LazyLock<Placement> =
            std::sync::LazyLock::new(Placement::default);
        self.spec.placement.as_ref().unwrap_or(&NOWHERE)
    }
}

impl Fleet {
    /// Whether the cluster has the Work, or is waiting for it, and has not been told to let it go.
    pub(super) fn holds(&self, work: &Key, cluster: &Name) -> bool {
        self.assignments
            .get(&AssignmentKey::new(work, cluster))
            .is_some_and(|assignment| !assignment.is_leaving())
    }

    pub(super) fn holders(&self, work: &Key) -> impl Iterator<Item = &Name> {
        let staying = self
            .assignments_of(work, Name::default())
            .filter(|(_, assignment)| !assignment.is_leaving());
        staying.map(|(key, _)| &key.cluster.name)
    }

    /// The clusters that the placement allows, before any counting.
    pub(super) fn candidates<'a>(
        &'a self,
        key: &'a Key,
        work: &Work,
    ) -> Vec<(&'a Key, &'a Cluster)> {
        let named: Vec<_> = match &work.placement().clusters[..] {
            [] => within(&self.clusters, &key.workspace, Name::default()).collect(),
            names => {
                let keys = names
                    .iter()
                    .filter_map(|name| Some(key.beside(&Name::cluster(name).ok()?)));
                keys.filter_map(|key| self.clusters.get_key_value(&key))
                    .collect()
            }
        };
        let fitting = named
            .into_iter()
            .filter(|(cluster, record)| self.filter_reason(key, work, cluster, record).is_none());
        fitting.map(|(key, cluster)| (key, &**cluster)).collect()
    }

    fn choose<'a>(&'a self, key: &'a Key, work: &Work) -> Vec<(&'a Key, &'a Cluster)> {
        let mut candidates = self.candidates(key, work);
        candidates.retain(|(cluster, _)| !work.failed_over.contains(&cluster.name));
        let Some(count) = work.placement().count else {
            return candidates;
        };
        let (mut kept, mut spare): (Vec<_>, Vec<_>) = candidates
            .into_iter()
            .partition(|(cluster, _)| self.holds(key, &cluster.name));
        if work.failover_after().is_some() {
            let is_up = |(cluster, _): &(&Key, &Cluster)| {
                Connectivity::of(self, cluster) == Connectivity::Up
            };
            spare.retain(is_up);
            // Of too many copies, those that are out of reach go first.
            if kept.len() > count as usize {
                (kept, spare) = kept.into_iter().partition(is_up);
            }
        }
        spread::pick(
            key,
            &work.placement().spread_by,
            kept,
            spare,
            count as usize,
        )
    }
}

impl Tx {
    /// Brings one Work's assignments in line with it.
    pub(super) fn place_work(&mut self, key: &Key, reissue: Reissue) {
        let fleet = Fleet::clone(self);
        let Some(work) = fleet.works.get(key) else {
            return;
        };
        let chosen = fleet.choose(key, work);
        let mut shares = divide::shares(key, work, &chosen).into_iter();
        for (cluster, record) in &chosen {
            self.assign(
                &AssignmentKey::new(key, &cluster.name),
                work,
                record,
                shares.next(),
                reissue,
            );
        }
        let chosen: BTreeSet<_> = chosen.iter().map(|(cluster, _)| &cluster.name).collect();
        for (assignment, old) in fleet.assignments_of(key, Name::default()) {
            let name = &assignment.cluster.name;
            if let Some(cluster) = fleet
                .clusters
                .get(&assignment.cluster)
                .filter(|_| !chosen.contains(name))
            {
                let is_being_replaced = work.failed_over.contains(name)
                    && !old.is_leaving()
                    && fleet
                        .filter_reason(key, work, &assignment.cluster, cluster)
                        .is_none();
                self.place(
                    assignment,
                    work,
                    cluster,
                    is_being_replaced.then(|| old.shares.clone()),
                    reissue,
                );
            }
        }
    }

    /// Brings one cluster's assignments in line with it. Returns the Works that it is now leaving.
    pub(super) fn place_cluster(&mut self, key: &Key) -> Vec<Key> {
        let fleet = Fleet::clone(self);
        let Some(cluster) = fleet.clusters.get(key) else {
            return Vec::new();
        };
        let mut left = Vec::new();
        for (work_key, work) in within(&fleet.works, &key.workspace, Name::default()) {
            let (held, fits) = (
                fleet.holds(work_key, &key.name),
                fleet.filter_reason(work_key, work, key, cluster).is_none(),
            );
            let Placement {
                count,
                divide_replicas,
                ..
            } = work.placement();
            let is_full = |count: u32| {
                work.failed_over.is_empty() && fleet.tally(work_key).targets() >= count
            };
            let is_reweighed = |division| {
                let was = self
                    .before()
                    .clusters
                    .get(key)
                    .map(|old| divide::weight(division, &old.meta.labels));
                was != Some(divide::weight(division, &cluster.meta.labels))
            };
            match (held, fits) {
                (false, true) if count.is_some_and(is_full) => {}
                // These bear on the other clusters too.
                (true, false) | (false, true) if count.is_some() => {
                    self.place_work(work_key, Reissue::None)
                }
                (true, false) | (false, true) if divide_replicas.is_some() => {
                    self.place_work(work_key, Reissue::None)
                }
                (true, true) if divide_replicas.as_ref().is_some_and(is_reweighed) => {
                    self.place_work(work_key, Reissue::None)
                }
                _ => {
                    let assignment = AssignmentKey::new(work_key, &key.name);
                    let shares = self
                        .assignments
                        .get(&assignment)
                        .and_then(|old| old.shares.clone());
                    self.place(
                        &assignment,
                        work,
                        cluster,
                        fits.then_some(shares),
                        Reissue::None,
                    );
                }
            }
            left.extend((held && !self.holds(work_key, &key.name)).then(|| work_key.clone()));
            if work.names(&key.name) || work.awaited.contains(&key.name) {
                self.touch_work(work_key);
            }
        }
        left
    }

    /// `seat` is set if the Work belongs on the cluster.
    fn place(
        &mut self,
        key: &AssignmentKey,
        work: &Work,
        cluster: &Cluster,
        seat: Option<Shares>,
        reissue: Reissue,
    ) {
        match seat {
            Some(shares) => self.assign(key, work, cluster, shares, reissue),
            None => self.unassign(key, work, reissue),
        }
    }

    /// After a cluster is gone: others take its seat, or its replicas.
    pub(super) fn place_without(&mut self, cluster: &Key) {
        let fleet = Fleet::clone(self);
        for (key, work) in within(&fleet.works, &cluster.workspace, Name::default()) {
            if work.failed_over.contains(&cluster.name) {
                let mut work = (**work).clone();
                work.failed_over.remove(&cluster.name);
                self.put_work(key, Some(work));
            }
            if work.awaited.contains(&cluster.name) {
                self.touch_work(key);
            }
            if work.placement().count.is_some() || work.placement().divide_replicas.is_some() {
                self.place_work(key, Reissue::None);
            }
        }
    }
}
