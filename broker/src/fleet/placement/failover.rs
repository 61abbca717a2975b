//! Moves a Work off clusters that stay silent, and removes the old copy once the new one is Healthy.

use std::time::Duration;

use towline_common::{
    clock::{Time, parse_duration},
    names::Name,
    states::AssignmentState,
    text::some_of,
};

use crate::fleet::{
    Fleet, Tx,
    assigning::Reissue,
    events::Event,
    records::{AssignmentKey, Key, Work},
    status::Reach,
    within,
};

pub(in crate::fleet) enum Move {
    Replace(Vec<Name>),
    /// A cluster has become Ready for a seat that is empty.
    Fill,
    Retire(Vec<Name>),
}

impl Work {
    pub(in crate::fleet) fn failover_after(&self) -> Option<Duration> {
        Some(&self.placement().failover_after)
            .filter(|text| !text.is_empty())
            .and_then(|text| parse_duration(text).ok())
    }
}

pub(in crate::fleet) fn next_move(fleet: &Fleet, key: &Key, work: &Work, now: Time) -> Option<Move> {
    let after = work.failover_after().filter(|_| work.deletion.is_none() && !work.spec.suspend)?;
    let (tally, placement) = (fleet.tally(key), work.placement());
    // A missed deadline or a failed rendering hides a silence.
    let may_be_silent = tally.of(AssignmentState::Unknown) + tally.of(AssignmentState::Failed) > 0;
    if !may_be_silent && work.failed_over.is_empty() && tally.targets() >= placement.count() {
        return None;
    }
    let evicted: Vec<_> = work.failed_over.iter().filter(|name| !fleet.holds(key, name)).cloned().collect();
    if placement.count.is_some() && !evicted.is_empty() {
        return Some(Move::Retire(evicted));
    }
    let (leaving, chosen): (Vec<_>, Vec<_>) =
        fleet.holders(key).cloned().partition(|name| work.failed_over.contains(name));
    let reach = |name: &Name| Reach::of(fleet, &key.beside(name));
    let spare = || {
        let is_spare =
            |name: &Name| !fleet.holds(key, name) && !work.failed_over.contains(name) && reach(name) == Reach::Up;
        fleet.candidates(key, work).iter().filter(|(cluster, _)| is_spare(&cluster.name)).count()
    };
    if chosen.len() < placement.count() as usize && spare() > 0 {
        return Some(Move::Fill);
    }
    let is_healthy = |name: &Name| {
        let key = AssignmentKey::new(key, name);
        fleet.assignment_state(&key, &fleet.assignments[&key]) == AssignmentState::Healthy
    };
    if !leaving.is_empty() && !chosen.is_empty() && chosen.iter().all(is_healthy) {
        return Some(Move::Retire(leaving));
    }
    let is_overdue = |name: &&Name| {
        let last_seen =
            fleet.clusters.get(&key.beside(name).host()).map(|host| host.link.last_seen.unwrap_or(host.meta.created));
        reach(name) == Reach::Silent
            && last_seen.is_some_and(|seen| seen.max(fleet.lineage.serving_since) + after <= now)
    };
    let mut overdue: Vec<_> = chosen.iter().filter(is_overdue).cloned().collect();
    if overdue.is_empty() || is_mostly_silent(fleet, &key.workspace) {
        return None;
    }
    // Replicas can go to the clusters that remain; a whole copy needs a spare one.
    if placement.divide_replicas.is_none() || !chosen.iter().any(|name| reach(name) == Reach::Up) {
        overdue.truncate(spare());
    }
    (!overdue.is_empty()).then_some(Move::Replace(overdue))
}

/// Then the fault is more likely on the broker's side of the network.
fn is_mostly_silent(fleet: &Fleet, workspace: &Name) -> bool {
    let members = within(&fleet.clusters, workspace, Name::default()).filter(|(_, cluster)| cluster.takes_work());
    members.map(|(key, _)| if Reach::of(fleet, key) == Reach::Silent { 1 } else { -1 }).sum::<i64>() > 0
}

impl Tx {
    pub(in crate::fleet) fn fail_over(&mut self, key: &Key) {
        while let Some(mut work) = self.works.get(key).map(|work| (**work).clone())
            && let Some(step) = next_move(self, key, &work, self.now)
        {
            match step {
                Move::Fill => {}
                Move::Replace(clusters) => {
                    let message = format!("silent for {}: {}", work.placement().failover_after, some_of(&clusters));
                    self.note(Event::new("WorkFailedOver", message).on_work(key));
                    work.failed_over.extend(clusters);
                }
                Move::Retire(clusters) => {
                    for cluster in clusters {
                        self.unassign(&AssignmentKey::new(key, &cluster), false, false, Reissue::None);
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
