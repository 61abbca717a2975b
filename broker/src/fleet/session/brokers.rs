//! The leases of the brokers that share a store. When one ends, so do the sessions that it kept.

use std::time::Duration;

use towline_common::model::clock::Time;

use super::lifecycle::close_session;
use crate::fleet::{
    model::{event::Event, fleet::Fleet, tx::Tx},
    records::BrokerLease,
};

pub(crate) const LEASE_RENEW_INTERVAL: Duration = Duration::from_secs(2);

/// A lease lapses when another broker has renewed its own this often without seeing it change.
pub(crate) const MISSED_RENEWALS: u32 = 5;

/// For a broker that has the store to itself: no session is open, whatever the store says.
pub(crate) fn start_alone(tx: &mut Tx, last_served: Time) {
    let fleet = Fleet::clone(tx);
    for id in fleet.brokers.keys() {
        tx.put_broker(id, None);
    }
    for (key, cluster) in &fleet.clusters {
        close_session(tx, key, cluster.agent.session, last_served);
    }
}

/// Clocks may differ, so only a lease far older than any that is kept is judged by its date.
pub(crate) fn start_among_others(tx: &mut Tx) {
    let long_ago = tx.now - LEASE_RENEW_INTERVAL * MISSED_RENEWALS * 3;
    let last_renewed = tx.brokers.values().map(|lease| lease.renewed).max();
    if last_renewed.is_none_or(|renewed| renewed < long_ago) {
        start_alone(tx, last_renewed.unwrap_or_default());
    }
}

pub(crate) fn start_after_restore(tx: &mut Tx) {
    start_alone(tx, Time::default());
    let message = "restored from a backup; join tokens are void";
    tx.record_action(Event::new("StoreRestored", message));
}

/// Returns whether the lease was still held.
pub(crate) fn renew_lease(tx: &mut Tx, id: &String, address: &str) -> bool {
    let was_held = tx.brokers.contains_key(id);
    let lease = BrokerLease {
        address: address.into(),
        renewed: tx.now,
    };
    tx.put_broker(id, Some(lease));
    was_held
}

/// Ends a lease, unless it has been renewed since `renewed`. Its clusters turn Unknown unless they
/// have moved.
pub(crate) fn end_lease(tx: &mut Tx, id: &String, renewed: Option<Time>) {
    let fleet = Fleet::clone(tx);
    let Some(lease) = fleet.brokers.get(id) else {
        return;
    };
    if renewed.is_some_and(|seen| seen != lease.renewed) {
        return;
    }
    tx.put_broker(id, None);
    if renewed.is_some() {
        let message = format!("the broker at {} stopped renewing its lease", lease.address);
        tx.record_state(Event::new("BrokerLost", message));
    }
    for (key, cluster) in &fleet.clusters {
        if cluster.agent.broker == *id {
            close_session(tx, key, cluster.agent.session, lease.renewed);
        }
    }
}
