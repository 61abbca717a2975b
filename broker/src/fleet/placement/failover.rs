//! Moves a Work off clusters that stay silent, and removes the old copy once the new one is
//! Healthy.

use towline_common::model::{names::Name, states::AssignmentState, text::list_some};

use super::{
    filter::{candidates, candidates_among},
    place::place_work,
};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    hold::active::freezes_of_work,
    model::{
        assignment_state::Connectivity,
        event::Event,
        fleet::{Fleet, within},
        stopwatch::Stopwatch,
        tx::Tx,
    },
    records::{AssignmentKey, Key, Work},
};

/// One step of a failover. The names are clusters'.
pub(crate) enum FailoverAction {
    /// They have been silent for too long, and others are to be chosen.
    Replace(Vec<Name>),
    /// A cluster has become Ready while the Work has too few.
    Fill,
    /// Their replacements are Healthy.
    Retire(Vec<Name>),
    /// Clusters that failed over earlier are back, and are needed.
    Readmit(Vec<Name>),
}

pub(crate) fn next_failover_action(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    stopwatch: &Stopwatch,
) -> Option<FailoverAction> {
    let after = work.failover_after().filter(|_| !work.is_scheduled())?;
    let is_frozen = freezes_of_work(fleet, key).next().is_some();
    if work.deletion.is_some() || work.spec.suspend || is_frozen {
        return None;
    }
    let counts = fleet.state_counts(key);
    let placement = work.placement();
    // A missed deadline or a failed rendering hides a silence.
    let may_be_silent =
        counts.of(AssignmentState::Unknown) + counts.of(AssignmentState::Failed) > 0;
    if !may_be_silent && work.failed_over.is_empty() && counts.targets() >= placement.count() {
        return None;
    }
    let evicted = work
        .failed_over
        .iter()
        .filter(|name| !fleet.holds(key, name));
    let evicted: Vec<_> = evicted.cloned().collect();
    if placement.count.is_some() && !evicted.is_empty() {
        return Some(FailoverAction::Retire(evicted));
    }

    let clusters = WorkClusters { fleet, key, work };
    let (leaving, chosen): (Vec<_>, Vec<_>) = fleet
        .holders(key)
        .cloned()
        .partition(|name| work.failed_over.contains(name));
    if chosen.len() < placement.count() as usize && clusters.spares(1) > 0 {
        return Some(FailoverAction::Fill);
    }
    let is_healthy = |name| clusters.is_healthy(name);
    if !leaving.is_empty() && !chosen.is_empty() && chosen.iter().all(is_healthy) {
        return Some(FailoverAction::Retire(leaving));
    }

    let is_overdue = |name: &&Name| {
        let silent_since = clusters.silent_since(name);
        silent_since.is_some_and(|since| stopwatch.has_run_out(since, after))
    };
    let mut overdue: Vec<_> = chosen.iter().filter(is_overdue).cloned().collect();
    // Taking a cluster back removes nothing that runs, so it is safe also while most are silent.
    let needs_more = chosen.is_empty() || !overdue.is_empty();
    if needs_more && !work.failed_over.is_empty() && clusters.spares(1) == 0 {
        let returned = clusters.returned();
        if !returned.is_empty() {
            return Some(FailoverAction::Readmit(returned));
        }
    }
    if overdue.is_empty() {
        return None;
    }

    let reachable: Vec<_> = chosen.iter().filter(|name| clusters.is_up(name)).collect();
    let runs_nowhere =
        work.divides_replicas() && !reachable.iter().any(|name| clusters.has_replicas(name));
    if is_mostly_silent(fleet, &key.workspace) && !runs_nowhere {
        return None;
    }
    // Replicas can go to the clusters that remain; a whole copy needs a spare one.
    if !work.divides_replicas() || reachable.is_empty() {
        overdue.truncate(clusters.spares(overdue.len()));
    }
    (!overdue.is_empty()).then_some(FailoverAction::Replace(overdue))
}

/// Answers questions about clusters, by name, as they bear on one Work.
struct WorkClusters<'a> {
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
}

impl WorkClusters<'_> {
    fn is_up(&self, name: &Name) -> bool {
        self.fleet.connectivity(&self.key.beside(name)) == Connectivity::Up
    }

    /// The sequence, if it is silent.
    fn silent_since(&self, name: &Name) -> Option<u64> {
        let host = self.fleet.clusters.get(&self.key.beside(name).host())?;
        (!host.agent.connected).then_some(host.agent.silent_since.max(host.meta.created.0))
    }

    fn is_healthy(&self, name: &Name) -> bool {
        let at = AssignmentKey::new(self.key, name);
        let assignment = &self.fleet.assignments[&at];
        self.fleet.assignment_state(&at, assignment) == AssignmentState::Healthy
    }

    fn has_replicas(&self, name: &Name) -> bool {
        let assignment = &self.fleet.assignments[&AssignmentKey::new(self.key, name)];
        let Some(shares) = &assignment.shares else {
            return true;
        };
        shares
            .iter()
            .all(|(total, share)| *share > 0 || *total == 0)
    }

    fn allowed(&self) -> impl Iterator<Item = &Name> {
        candidates(self.fleet, self.key, self.work).map(|candidate| &candidate.key.name)
    }

    /// How many could take the Work, and do not have it. It counts no further than `enough`.
    fn spares(&self, enough: usize) -> usize {
        let is_spare = |name: &&Name| {
            !self.fleet.holds(self.key, name)
                && !self.work.failed_over.contains(*name)
                && self.is_up(name)
        };
        self.allowed().filter(is_spare).take(enough).count()
    }

    /// Those that failed over, and could take the Work again.
    fn returned(&self) -> Vec<Name> {
        let names = self.work.failed_over.iter().cloned();
        let allowed = candidates_among(self.fleet, self.key, self.work, names);
        let allowed = allowed.map(|candidate| candidate.key.name.clone());
        allowed.filter(|name| self.is_up(name)).collect()
    }
}

/// Then the fault is more likely on the broker's side of the network.
pub(crate) fn is_mostly_silent(fleet: &Fleet, workspace: &Name) -> bool {
    let mut silent = 0;
    let mut heard = 0;
    for (key, cluster) in within(&fleet.clusters, workspace, Name::default()) {
        if !cluster.is_active_member() {
            continue;
        }
        match fleet.connectivity(key) {
            Connectivity::Silent => silent += 1,
            _ => heard += 1,
        }
    }
    silent > heard
}

/// Carries out every action that is due.
pub(crate) fn fail_over(tx: &mut Tx, key: &Key) {
    while let Some(work) = tx.works.get(key)
        && let Some(action) = next_failover_action(tx, key, work, &tx.stopwatch)
    {
        let mut work = Work::clone(work);
        match action {
            FailoverAction::Fill => {}
            FailoverAction::Replace(clusters) => {
                let after = &work.placement().failover_after;
                let message = format!("silent for {after}: {}", list_some(&clusters));
                tx.record_state(Event::new("WorkFailedOver", message).on_work(key));
                work.failed_over.extend(clusters);
            }
            FailoverAction::Readmit(clusters) => {
                let message = format!("back in place of silent clusters: {}", list_some(&clusters));
                tx.record_state(Event::new("WorkFailedOver", message).on_work(key));
                work.failed_over.retain(|name| !clusters.contains(name));
            }
            FailoverAction::Retire(clusters) => {
                for cluster in clusters {
                    unassign(tx, &AssignmentKey::new(key, &cluster), &work, Reissue::None);
                    // A count keeps its choices. Without one, only this list stops the replicas
                    // from going back.
                    if work.placement().count.is_some() {
                        work.failed_over.remove(&cluster);
                    }
                }
            }
        }
        tx.put_work(key, Some(work));
        place_work(tx, key, Reissue::None);
    }
}

/// Gives the clusters that failed over, and are back, their share of the replicas again.
pub(crate) fn readmit_failed_over(tx: &mut Tx, key: &Key) {
    let Some(work) = tx
        .live_work(key)
        .filter(|work| work.placement().count.is_none())
    else {
        return;
    };
    let returned = WorkClusters {
        fleet: tx,
        key,
        work,
    }
    .returned();
    if returned.is_empty() {
        return;
    }
    tx.record_action(
        Event::new("WorkRebalanced", format!("to {}", list_some(&returned))).on_work(key),
    );
    tx.edit_work(key, |work| {
        work.failed_over.retain(|name| !returned.contains(name))
    });
    place_work(tx, key, Reissue::None);
}
