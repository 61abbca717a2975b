//! The decisions that the passing of time prompts.

use super::{
    Fleet, Tx,
    placement::failover,
    records::{Key, Work},
    rollout::planner,
    stopwatch::Stopwatch,
};

impl Work {
    pub(super) fn is_timed(&self) -> bool {
        self.rollout.is_some() || self.failover_after().is_some()
    }
}

impl Fleet {
    /// For a broker that has just started.
    pub(crate) fn start_stopwatch(&self) -> Stopwatch {
        let mut stopwatch = Stopwatch::default();
        if self
            .clusters
            .values()
            .any(|cluster| cluster.member.is_some())
        {
            stopwatch.interrupt();
        }
        stopwatch
    }

    /// No agent at all is heard, not even one that no rollout could have silenced. The fault may then be the broker's.
    pub(crate) fn is_cut_off(&self) -> bool {
        if self.timed.is_empty() || self.clusters.values().any(|cluster| cluster.link.connected) {
            return false;
        }
        let is_in_flight = |host: &Key| {
            let on_trial = |record: &Key| {
                self.assignments_on(record)
                    .any(|(_, assignment)| assignment.is_unproven())
            };
            self.records_of(host).iter().any(on_trial)
        };
        self.clusters
            .iter()
            .any(|(key, cluster)| cluster.link.confirmed > 0 && !is_in_flight(key))
    }

    /// The Works for which [`tick`] has something to do.
    pub(crate) fn due(&self, stopwatch: &Stopwatch) -> Vec<Key> {
        let is_due = |key: &&Key| {
            let work = &self.works[*key];
            planner::next_move(self, key, work, stopwatch).is_some()
                || failover::next_move(self, key, work, stopwatch).is_some()
        };
        self.timed.iter().filter(is_due).cloned().collect()
    }
}

/// Each move is decided afresh on the state that it changes, so it does no harm if two brokers ask.
pub(crate) fn tick(tx: &mut Tx, works: &[Key]) {
    for key in works {
        tx.fail_over(key);
        tx.advance_rollout(key);
    }
}
