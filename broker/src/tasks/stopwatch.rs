//! Runs the ledger's stopwatch, and stops it whenever this broker may be missing what agents say.

use std::{
    collections::HashMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use towline_common::{model::clock::Time, runtime::server::Monitor};

use crate::{
    fleet::{Fleet, brokers::RENEW_EVERY},
    state::Ledger,
};

const TICK: Duration = Duration::from_millis(250);
/// A tick or a commit that takes longer means that the process or the store has stood still.
const STALL: Duration = Duration::from_secs(3);
/// A broker whose lease is this old may be recording nothing of what its agents say.
const STALE_LEASE: Duration = RENEW_EVERY.saturating_mul(3);

/// By broker: its last renewal, and when that was first seen here.
#[derive(Default)]
struct Renewals(HashMap<String, (Time, Instant)>);

impl Renewals {
    /// Whether some cluster counts as connected through a broker that has stopped renewing. One without agents, such as
    /// one that crashes as it starts, hides nothing.
    fn hide_a_cluster(&mut self, fleet: &Fleet, now: Instant) -> bool {
        self.0.retain(|id, (renewed, _)| {
            fleet
                .brokers
                .get(id)
                .is_some_and(|lease| lease.renewed == *renewed)
        });
        for (id, lease) in &fleet.brokers {
            self.0.entry(id.clone()).or_insert((lease.renewed, now));
        }
        let serves = |id: &String| {
            fleet
                .clusters
                .values()
                .any(|it| it.link.connected && it.link.broker == *id)
        };
        self.0
            .iter()
            .any(|(id, (_, seen))| now - *seen > STALE_LEASE && serves(id))
    }
}

/// It never waits for the store.
pub(crate) async fn run(ledger: &Ledger, monitor: &Monitor) -> Infallible {
    let mut renewals = Renewals::default();
    let mut last_tick = Instant::now();
    loop {
        tokio::time::sleep(TICK).await;
        let fleet = ledger.fleet();
        let now = Instant::now();
        let passed = now - std::mem::replace(&mut last_tick, now);
        let cannot_record = renewals.hide_a_cluster(&fleet, now)
            || ledger.busy_for() > STALL
            || monitor.blocker("store").is_some();
        let cannot_hear = passed > STALL || fleet.is_cut_off();
        let stopwatch = &mut *ledger.stopwatch.lock();
        if cannot_record || cannot_hear {
            stopwatch.interrupt();
        } else {
            stopwatch.advance(passed, fleet.sequence);
        }
    }
}
