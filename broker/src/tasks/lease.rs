//! This broker's place among others on a shared store: its lease, its watch on theirs, and its leaving.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Status;
use towline_common::{
    model::{clock::Time, crypto::random},
    runtime::net::Address,
};

use crate::{
    Broker,
    fleet::{
        Fleet, Tx,
        brokers::{self, MISSED_RENEWALS, RENEW_EVERY},
    },
};

/// The longest pause between two agents that are handed over, so that a few do not take the whole of --drain.
const HAND_OVER_EVERY: Duration = Duration::from_millis(200);
/// For the last agents to show up at another broker, so that they are never Unknown.
const ARRIVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub(crate) struct Lease {
    /// Empty unless the store is shared.
    id: String,
    address: String,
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

    /// The oldest broker does the chores that any could do.
    pub(crate) fn is_senior(&self, fleet: &Fleet) -> bool {
        fleet
            .brokers
            .keys()
            .next()
            .is_none_or(|oldest| *oldest == self.id)
    }

    /// Returns whether it was still held.
    pub(crate) fn renew(&self, tx: &mut Tx) -> bool {
        brokers::renew(tx, &self.id, &self.address)
    }
}

/// Others are timed by this broker's own renewals, so neither a wrong clock nor an outage of the store ends a lease.
pub(crate) async fn keep(broker: &Broker) -> Infallible {
    if broker.lease.id.is_empty() {
        return std::future::pending().await;
    }
    let mut seen = HashMap::<String, (Time, u32)>::new();
    loop {
        sleep(RENEW_EVERY).await;
        let lease = broker.lease.clone();
        match broker.ledger.chore(move |tx| lease.renew(tx)).await {
            Ok(true) => {}
            Ok(false) => {
                tracing::warn!("this broker's lease had lapsed, so its agents must connect again");
                broker
                    .sessions
                    .end_all("the broker's lease on the store had lapsed");
            }
            Err(_) => {
                seen.clear();
                continue;
            }
        }
        let fleet = broker.ledger.fleet();
        seen.retain(|id, (renewed, _)| {
            fleet
                .brokers
                .get(id)
                .is_some_and(|lease| lease.renewed == *renewed)
        });
        for (id, lease) in &fleet.brokers {
            let (renewed, missed) = *seen
                .entry(id.clone())
                .and_modify(|(_, missed)| *missed += 1)
                .or_insert((lease.renewed, 0));
            if missed >= MISSED_RENEWALS {
                tracing::warn!(
                    address = lease.address,
                    "another broker has stopped renewing its lease"
                );
                let id = id.clone();
                drop(
                    broker
                        .ledger
                        .chore(move |tx| brokers::end(tx, &id, Some(renewed)))
                        .await,
                );
            }
        }
    }
}

/// Ends the sessions one by one, so that the other brokers are not hit by all of them at once.
pub(crate) async fn hand_over(broker: &Broker, within: Duration) {
    if broker.peers(&broker.ledger.fleet()).is_empty() {
        return;
    }
    let (sessions, start) = (broker.sessions.all(), Instant::now());
    let pause = HAND_OVER_EVERY.min(within / sessions.len().max(1) as u32);
    for (turn, session) in (0..).zip(sessions) {
        sleep_until(start + pause * turn).await;
        session.end(Status::unavailable("the broker is stopping"));
    }
    let is_awaited = |fleet: &Fleet| {
        fleet
            .clusters
            .values()
            .any(|it| it.link.connected && it.link.broker == broker.lease.id)
    };
    let arrival = async {
        while is_awaited(&broker.ledger.fleet()) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    drop(timeout(ARRIVAL, arrival).await);
}

/// If this fails, the lease lapses.
pub(crate) async fn release(broker: &Broker) {
    let id = broker.lease.id.clone();
    if !id.is_empty() {
        drop(
            timeout(
                RENEW_EVERY,
                broker.ledger.chore(move |tx| brokers::end(tx, &id, None)),
            )
            .await,
        );
    }
}
