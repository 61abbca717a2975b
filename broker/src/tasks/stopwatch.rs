//! Runs the stopwatch that soaks and deadlines are measured by, and stops it whenever this broker
//! may be missing what agents say.

use std::{
    collections::HashMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::lease::{has_connected_clusters, is_last_renewal};
use crate::{
    fleet::{Fleet, due::timers::hears_no_agent, session::brokers::LEASE_RENEW_INTERVAL},
    state::{STORE_BLOCKER, State},
};

const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// A tick or a commit that takes longer means that the process or the store has stood still.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker whose lease is this old may be recording nothing of what its agents say.
const STALE_LEASE_AGE: Duration = LEASE_RENEW_INTERVAL.saturating_mul(3);

/// The last renewal of each broker's lease.
#[derive(Default)]
struct Renewals(HashMap<String, Renewal>);

struct Renewal {
    /// By that broker's clock.
    renewed: Time,
    first_seen: Instant,
}

impl Renewals {
    fn observe(&mut self, fleet: &Fleet, now: Instant) {
        self.0
            .retain(|id, renewal| is_last_renewal(fleet, id, renewal.renewed));
        for (id, lease) in &fleet.brokers {
            self.0.entry(id.clone()).or_insert(Renewal {
                renewed: lease.renewed,
                first_seen: now,
            });
        }
    }

    /// Whether some cluster counts as connected through a broker that has stopped renewing. One
    /// without agents, such as one that crashes as it starts, hides nothing.
    fn has_cluster_on_stale_broker(&self, fleet: &Fleet, now: Instant) -> bool {
        self.0.iter().any(|(id, renewal)| {
            now - renewal.first_seen > STALE_LEASE_AGE && has_connected_clusters(fleet, id)
        })
    }
}

/// It never waits for the store.
pub(crate) async fn run(state: &State, monitor: &Monitor) -> Infallible {
    let mut renewals = Renewals::default();
    let mut last_tick = Instant::now();
    loop {
        tokio::time::sleep(TICK_INTERVAL).await;
        let fleet = state.fleet();
        let now = Instant::now();
        let passed = now - last_tick;
        last_tick = now;
        renewals.observe(&fleet, now);
        let cannot_record = renewals.has_cluster_on_stale_broker(&fleet, now)
            || state.busy_for() > STALL_TIMEOUT
            || monitor.blocker(STORE_BLOCKER).is_some();
        let cannot_hear = passed > STALL_TIMEOUT || hears_no_agent(&fleet);
        let mut stopwatch = state.stopwatch().lock();
        if cannot_record || cannot_hear {
            stopwatch.interrupt();
        } else {
            stopwatch.advance(passed, fleet.sequence);
        }
    }
}
