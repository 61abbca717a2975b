//! Whether a workload that was Healthy, and lacks some replicas, is only growing or being
//! replaced.

use std::time::Duration;

use tokio::time::Instant;
use towline_proto::v1::Replicas;

use crate::executor::decide::object::finding::{Finding, NOT_OBSERVED, ROLLING_OUT};

/// With no further replica available for this long, it has stalled.
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

/// The replicas that a workload had available when it was last Healthy, and must not lose.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Capacity {
    /// It does not rise on the way, as a rollout retires the replicas of its surge again.
    least: u32,
    /// Only more than this is progress.
    most: u32,
    /// Set while it is not as its spec wants.
    pub(crate) stalls_at: Option<Instant>,
}

impl Capacity {
    /// Of a workload that is Healthy.
    pub(crate) fn of(replicas: Replicas) -> Self {
        Self::at_rest(replicas.available.min(replicas.desired))
    }

    /// Of a workload that this agent has not seen Healthy since it started. Any replica that it
    /// lacks may have been lost.
    pub(crate) fn wanted(replicas: Replicas) -> Self {
        Self::at_rest(replicas.desired)
    }

    fn at_rest(available: u32) -> Self {
        Self {
            least: available,
            most: available,
            stalls_at: None,
        }
    }

    /// For a workload that is not Healthy. None if it has lost a replica that it still wants, has
    /// stalled, or has some other trouble.
    pub(crate) fn follow(self, health: &Finding, replicas: Replicas, now: Instant) -> Option<Self> {
        let available = replicas.available.min(replicas.desired);
        let least = self.least.min(replicas.desired);
        let stalls_at = match self.stalls_at {
            Some(at) if available <= self.most => at,
            _ => now + STALL_TIMEOUT,
        };
        let is_on_its_way = [ROLLING_OUT, NOT_OBSERVED].contains(&&*health.reason);
        (is_on_its_way && available >= least && now < stalls_at).then_some(Self {
            least,
            most: self.most.min(replicas.desired).max(available),
            stalls_at: Some(stalls_at),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Starts with 3 of 3. Each step has a second, the replicas wanted, and those available.
    fn goes_well(reason: &'static str, steps: &[(u64, u32, u32)]) -> bool {
        let start = Instant::now();
        let replicas = |desired, available| Replicas {
            desired,
            available,
            ..Replicas::default()
        };
        let health = Finding::progressing(reason, "");
        let follow = |capacity: Capacity, &(second, desired, available): &(u64, u32, u32)| {
            let now = start + Duration::from_secs(second);
            capacity.follow(&health, replicas(desired, available), now)
        };
        let full = Capacity::of(replicas(3, 3));
        steps.iter().try_fold(full, follow).is_some()
    }

    #[test]
    fn growing_shrinking_and_surging_go_well() {
        assert!(goes_well(
            ROLLING_OUT,
            &[(0, 6, 3), (100, 6, 4), (200, 6, 5)]
        ));
        assert!(goes_well(ROLLING_OUT, &[(0, 1, 2), (1, 1, 1)]));
        assert!(goes_well(ROLLING_OUT, &[(0, 3, 4), (1, 3, 3)]));
        // It is scaled up while a rollout retires its surge.
        assert!(goes_well(ROLLING_OUT, &[(0, 3, 4), (1, 6, 4), (2, 6, 3)]));
    }

    #[test]
    fn one_that_is_first_seen_on_its_way_must_have_every_replica() {
        let goes_well = |desired, available| {
            let replicas = Replicas {
                desired,
                available,
                ..Replicas::default()
            };
            let health = Finding::progressing(ROLLING_OUT, "");
            let next = Capacity::wanted(replicas).follow(&health, replicas, Instant::now());
            next.is_some()
        };
        assert!(goes_well(3, 3));
        assert!(!goes_well(3, 2));
    }

    #[test]
    fn a_lost_replica_a_stall_and_any_other_trouble_do_not() {
        assert!(!goes_well(ROLLING_OUT, &[(0, 3, 2)]));
        assert!(!goes_well(ROLLING_OUT, &[(0, 6, 5), (1, 6, 2)]));
        let flapping = [(0, 6, 5), (50, 6, 4), (100, 6, 5), (120, 6, 5)];
        assert!(!goes_well(ROLLING_OUT, &flapping));
        assert!(!goes_well(ROLLING_OUT, &[(0, 6, 3), (120, 9, 3)]));
        assert!(!goes_well("FailedCreate", &[(0, 6, 3)]));
    }
}
