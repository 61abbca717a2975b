//! This broker's place among others on a shared store: its lease, its watch on theirs, and its
//! leaving.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use towline_common::model::{address::Address, clock::Time, crypto::random};

use crate::{
    agents::sessions::{EndReason, Sessions},
    fleet::{
        Fleet, Tx,
        session::brokers::{LEASE_RENEW_INTERVAL, MISSED_RENEWALS, end_lease, renew_lease},
    },
    state::State,
};

/// The longest pause between two agents that are handed over, so that a few do not take the whole
/// of --drain.
const MAX_HAND_OVER_INTERVAL: Duration = Duration::from_millis(200);
/// For the last agents to show up at another broker, so that they are never Unknown.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(3);
const ARRIVAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How this broker is known to the others. The default is for a store that is not shared, where no
/// lease is taken.
#[derive(Clone, Default)]
pub(crate) struct Lease {
    /// Empty unless the store is shared.
    id: String,
    /// Where the other brokers reach this one.
    address: String,
}

/// A broker's last renewal, as this one has seen it.
struct Observed {
    renewed: Time,
    /// How often this broker has renewed its own lease since.
    missed: u32,
}

impl Lease {
    /// Ids sort by age.
    pub(crate) fn new(address: &Address) -> Self {
        Self {
            id: format!("{:016x}-{}", Time::now().0, hex::encode(random::<4>())),
            address: address.to_string(),
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// The oldest broker runs the tasks that any could run.
    pub(crate) fn is_leader(&self, fleet: &Fleet) -> bool {
        let oldest = fleet.brokers.keys().next();
        oldest.is_none_or(|oldest| *oldest == self.id)
    }

    /// Returns whether it was still held.
    pub(crate) fn renew(&self, tx: &mut Tx) -> bool {
        renew_lease(tx, &self.id, &self.address)
    }

    /// Renews this lease, and ends those of silent brokers. They are timed by this broker's own
    /// renewals, so neither a wrong clock nor an outage of the store ends a lease.
    pub(crate) async fn keep(&self, state: &State, sessions: &Sessions) -> Infallible {
        if self.id.is_empty() {
            return std::future::pending().await;
        }
        let mut observed = HashMap::new();
        loop {
            sleep(LEASE_RENEW_INTERVAL).await;
            let lease = self.clone();
            let Ok(was_held) = state.write_as_broker(move |tx| lease.renew(tx)).await else {
                // The others may have been unable to renew too.
                observed.clear();
                continue;
            };
            if !was_held {
                tracing::warn!("this broker's lease had lapsed, so its agents must connect again");
                sessions.end_all(|| EndReason::LeaseLapsed);
            }
            end_silent_leases(state, &mut observed).await;
        }
    }

    /// Ends the sessions one by one, so that the other brokers are not hit by all of them at once.
    pub(crate) async fn hand_over(&self, state: &State, sessions: &Sessions, within: Duration) {
        let is_alone = state.fleet().brokers.keys().all(|id| *id == self.id);
        if is_alone {
            return;
        }
        let sessions = sessions.all();
        let start = Instant::now();
        let interval = MAX_HAND_OVER_INTERVAL.min(within / sessions.len().max(1) as u32);
        for (turn, session) in (0..).zip(sessions) {
            sleep_until(start + interval * turn).await;
            session.end(EndReason::Stopping);
        }
        let arrival = async {
            while has_connected_clusters(&state.fleet(), &self.id) {
                sleep(ARRIVAL_POLL_INTERVAL).await;
            }
        };
        // An agent that is late shows as Unknown until it arrives.
        drop(timeout(ARRIVAL_TIMEOUT, arrival).await);
    }

    pub(crate) async fn release(&self, state: &State) {
        if self.id.is_empty() {
            return;
        }
        let id = self.id.clone();
        let release = state.write_as_broker(move |tx| end_lease(tx, &id, None));
        // If this fails, the lease lapses.
        drop(timeout(LEASE_RENEW_INTERVAL, release).await);
    }
}

/// Counts one more renewal against each lease that has not changed. `observed` is by broker.
async fn end_silent_leases(state: &State, observed: &mut HashMap<String, Observed>) {
    let fleet = state.fleet();
    observed.retain(|id, seen| is_last_renewal(&fleet, id, seen.renewed));
    for seen in observed.values_mut() {
        seen.missed += 1;
    }
    for (id, lease) in &fleet.brokers {
        let renewed = lease.renewed;
        let seen = observed
            .entry(id.clone())
            .or_insert(Observed { renewed, missed: 0 });
        if seen.missed >= MISSED_RENEWALS {
            tracing::warn!(
                address = lease.address,
                "another broker has stopped renewing its lease"
            );
            let id = id.clone();
            let end = state.write_as_broker(move |tx| end_lease(tx, &id, Some(renewed)));
            // The writer logs a failure, and the next renewal tries again.
            drop(end.await);
        }
    }
}

pub(super) fn is_last_renewal(fleet: &Fleet, broker: &str, renewed: Time) -> bool {
    let lease = fleet.brokers.get(broker);
    lease.is_some_and(|lease| lease.renewed == renewed)
}

pub(super) fn has_connected_clusters(fleet: &Fleet, broker: &str) -> bool {
    let mut agents = fleet.clusters.values().map(|cluster| &cluster.agent);
    agents.any(|agent| agent.connected && agent.broker == broker)
}
