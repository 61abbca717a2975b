//! The decisions that the passing of time prompts.

use super::rollouts::advance_rollout;
use crate::fleet::{
    model::{fleet::Fleet, stopwatch::Stopwatch, tx::Tx},
    placement::failover::{fail_over, next_failover_action},
    records::Key,
    rollout::planner::next_rollout_action,
};

/// For a broker that has just started.
pub(crate) fn start_stopwatch(fleet: &Fleet) -> Stopwatch {
    let mut stopwatch = Stopwatch::default();
    if fleet.clusters.values().any(|it| it.member.is_some()) {
        stopwatch.interrupt();
    }
    stopwatch
}

/// No agent at all is heard, not even one that no rollout could have silenced. The fault may then
/// be the broker's.
pub(crate) fn hears_no_agent(fleet: &Fleet) -> bool {
    if fleet.timed.is_empty() || fleet.clusters.values().any(|it| it.agent.connected) {
        return false;
    }
    let has_unfinished_update = |record: &Key| {
        fleet
            .assignments_on(record)
            .any(|(_, it)| it.has_yet_to_become_healthy())
    };
    let is_in_flight = |host: &Key| fleet.records_of(host).iter().any(has_unfinished_update);
    fleet
        .clusters
        .iter()
        .any(|(key, cluster)| cluster.agent.confirmed > 0 && !is_in_flight(key))
}

/// The Works for which [`run_due`] has something to do.
pub(crate) fn due_works(fleet: &Fleet, stopwatch: &Stopwatch) -> Vec<Key> {
    let is_due = |key: &&Key| {
        let work = &fleet.works[*key];
        next_rollout_action(fleet, key, work, stopwatch).is_some()
            || next_failover_action(fleet, key, work, stopwatch).is_some()
    };
    fleet.timed.iter().filter(is_due).cloned().collect()
}

/// Each action is decided afresh on the state that it changes, so it does no harm if two brokers
/// ask.
pub(crate) fn run_due(tx: &mut Tx, works: &[Key]) {
    for key in works {
        fail_over(tx, key);
        advance_rollout(tx, key);
    }
}
