//! Moves a Work off clusters that stay silent, and removes the old copy once the new one is Healthy.

use std::time::Duration;

use towline_common::model::{
    clock::parse_duration, names::Name, states::AssignmentState, text::some_of,
};

use crate::fleet::{
    Fleet, Tx,
    assigning::Reissue,
    events::Event,
    records::{AssignmentKey, Key, Work},
    status::Connectivity,
    stopwatch::Stopwatch,
    within,
};

pub(in crate::fleet) enum FailoverAction {
    Replace(Vec<Name>),
    /// A cluster has become Ready for a seat that is empty.
    Fill,
    Retire(Vec<Name>),
    /// Clusters that failed over earlier are back, and are needed.
    Readmit(Vec<Name>),
}

impl Work {
    pub(in crate::fleet) fn failover_after(&self) -> Option<Duration> {
        Some(&self.placement().failover_after)
            .filter(|text| !text.is_empty())
            .and_then(|text| parse_duration(text).ok())
    }
}

pub(in crate::fleet) fn next_move(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    stopwatch: &Stopwatch,
) -> Option<FailoverAction> {
    let after = work
        .failover_after()
        .filter(|_| work.deletion.is_none() && !work.spec.suspend)?;
    let (tally, placement) = (fleet.tally(key), work.placement());
    // A missed deadline or a failed rendering hides a silence.
    let may_be_silent = tally.of(AssignmentState::Unknown) + tally.of(AssignmentState::Failed) > 0;
    if !may_be_silent && work.failed_over.is_empty() && tally.targets() >= placement.count() {
        return None;
    }
    let evicted: Vec<_> = work
        .failed_over
        .iter()
        .filter(|name| !fleet.holds(key, name))
        .cloned()
        .collect();
    if placement.count.is_some() && !evicted.is_empty() {
        return Some(FailoverAction::Retire(evicted));
    }
    let (leaving, chosen): (Vec<_>, Vec<_>) = fleet
        .holders(key)
        .cloned()
        .partition(|name| work.failed_over.contains(name));
    let connectivity = |name: &Name| Connectivity::of(fleet, &key.beside(name));
    let spare = || {
        let is_spare = |name: &Name| {
            !fleet.holds(key, name)
                && !work.failed_over.contains(name)
                && connectivity(name) == Connectivity::Up
        };
        fleet
            .candidates(key, work)
            .iter()
            .filter(|(cluster, _)| is_spare(&cluster.name))
            .count()
    };
    if chosen.len() < placement.count() as usize && spare() > 0 {
        return Some(FailoverAction::Fill);
    }
    let is_healthy = |name: &Name| {
        let key = AssignmentKey::new(key, name);
        fleet.assignment_state(&key, &fleet.assignments[&key]) == AssignmentState::Healthy
    };
    if !leaving.is_empty() && !chosen.is_empty() && chosen.iter().all(is_healthy) {
        return Some(FailoverAction::Retire(leaving));
    }
    let is_overdue = |name: &&Name| {
        let host = fleet.clusters.get(&key.beside(name).host());
        let silent_since = host.map(|host| host.link.silent_since.max(host.meta.created.0));
        connectivity(name) == Connectivity::Silent
            && silent_since.is_some_and(|since| stopwatch.has_run_out(since, after))
    };
    let mut overdue: Vec<_> = chosen.iter().filter(is_overdue).cloned().collect();
    // Taking a cluster back removes nothing that runs, so it is safe also while most are silent.
    if (chosen.is_empty() || !overdue.is_empty()) && !work.failed_over.is_empty() && spare() == 0 {
        let qualified = fleet
            .candidates(key, work)
            .into_iter()
            .map(|(cluster, _)| cluster.name.clone());
        let back: Vec<_> = qualified
            .filter(|name| {
                work.failed_over.contains(name) && connectivity(name) == Connectivity::Up
            })
            .collect();
        if !back.is_empty() {
            return Some(FailoverAction::Readmit(back));
        }
    }
    let has_replicas = |name: &Name| {
        let shares = &fleet.assignments[&AssignmentKey::new(key, name)].shares;
        shares.as_ref().is_none_or(|shares| {
            shares
                .iter()
                .all(|(total, share)| *share > 0 || *total == 0)
        })
    };
    let reachable: Vec<_> = chosen
        .iter()
        .filter(|name| connectivity(name) == Connectivity::Up)
        .collect();
    let runs_nowhere =
        placement.divide_replicas.is_some() && !reachable.iter().copied().any(has_replicas);
    if overdue.is_empty() || is_mostly_silent(fleet, &key.workspace) && !runs_nowhere {
        return None;
    }
    // Replicas can go to the clusters that remain; a whole copy needs a spare one.
    if placement.divide_replicas.is_none() || reachable.is_empty() {
        overdue.truncate(spare());
    }
    (!overdue.is_empty()).then_some(FailoverAction::Replace(overdue))
}

/// Then the fault is more likely on the broker's side of the network.
fn is_mostly_silent(fleet: &Fleet, workspace: &Name) -> bool {
    let members = within(&fleet.clusters, workspace, Name::default())
        .filter(|(_, cluster)| cluster.accepts_work());
    members
        .map(|(key, _)| {
            if Connectivity::of(fleet, key) == Connectivity::Silent {
                1
            } else {
                -1
            }
        })
        .sum::<i64>()
        > 0
}

impl Tx {
    pub(in crate::fleet) fn fail_over(&mut self, key: &Key) {
        while let Some(mut work) = self.works.get(key).map(|work| (**work).clone())
            && let Some(step) = next_move(self, key, &work, &self.stopwatch)
        {
            match step {
                FailoverAction::Fill => {}
                FailoverAction::Replace(clusters) => {
                    let message = format!(
                        "silent for {}: {}",
                        work.placement().failover_after,
                        some_of(&clusters)
                    );
                    self.note(Event::new("WorkFailedOver", message).on_work(key));
                    work.failed_over.extend(clusters);
                }
                FailoverAction::Readmit(clusters) => {
                    let message =
                        format!("back in place of silent clusters: {}", some_of(&clusters));
                    self.note(Event::new("WorkFailedOver", message).on_work(key));
                    work.failed_over.retain(|name| !clusters.contains(name));
                }
                FailoverAction::Retire(clusters) => {
                    for cluster in clusters {
                        self.unassign(&AssignmentKey::new(key, &cluster), &work, Reissue::None);
                        // A count keeps its choices. Without one, only this list stops the replicas from going back.
                        if work.placement().count.is_some() {
                            work.failed_over.remove(&cluster);
                        }
                    }
                }
            }
            self.put_work(key, Some(work));
            self.place_work(key, Reissue::None);
        }
    }
}
