//! The leases of the brokers that share a store.

use std::time::Duration;

use towline_common::model::clock::Time;

use super::{Fleet, Tx, events::Event, links, records::BrokerLease};

pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A lease lapses when another broker has renewed its own this often without seeing it change.
pub(crate) const MISSED_RENEWALS: u32 = 5;

/// For a broker that has the store to itself: no session is open, whatever the store says.
pub(crate) fn start_alone(tx: &mut Tx, last_served: Time) {
    let fleet = Fleet::clone(tx);
    fleet.brokers.keys().for_each(|id| tx.put_broker(id, None));
    for (key, cluster) in &fleet.clusters {
        links::close(tx, key, cluster.link.session, last_served);
    }
}

/// Clocks may differ, so only a lease far older than any that is kept is judged by its date.
pub(crate) fn start_among_others(tx: &mut Tx) {
    let fleet = Fleet::clone(tx);
    let long_ago = tx.now - RENEW_EVERY * MISSED_RENEWALS * 3;
    if fleet.brokers.values().all(|lease| lease.renewed < long_ago) {
        start_alone(
            tx,
            fleet
                .brokers
                .values()
                .map(|lease| lease.renewed)
                .max()
                .unwrap_or_default(),
        );
    }
}

/// Returns whether the lease was still held.
pub(crate) fn renew(tx: &mut Tx, id: &String, address: &str) -> bool {
    let was_held = tx.brokers.contains_key(id);
    tx.put_broker(
        id,
        Some(BrokerLease {
            address: address.into(),
            renewed: tx.now,
        }),
    );
    was_held
}

/// Ends a lease, unless it has been renewed since `renewed`. Its clusters turn Unknown unless they have moved.
pub(crate) fn end(tx: &mut Tx, id: &String, renewed: Option<Time>) {
    let fleet = Fleet::clone(tx);
    let Some(lease) = fleet
        .brokers
        .get(id)
        .filter(|lease| renewed.is_none_or(|seen| seen == lease.renewed))
    else {
        return;
    };
    tx.put_broker(id, None);
    if renewed.is_some() {
        tx.note(Event::new(
            "BrokerLost",
            format!("the broker at {} stopped renewing its lease", lease.address),
        ));
    }
    for (key, cluster) in fleet
        .clusters
        .iter()
        .filter(|(_, cluster)| cluster.link.broker == *id)
    {
        links::close(tx, key, cluster.link.session, lease.renewed);
    }
}
