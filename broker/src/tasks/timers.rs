//! What the broker does that no request prompts. None of it writes to the store unless something is due.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;
use tonic_health::{ServingStatus, server::HealthReporter};
use towline_common::{
    model::clock::Time,
    runtime::{
        net::{Address, HEARTBEAT_INTERVAL},
        server::Monitor,
    },
};

use crate::{
    Broker,
    data_dir::DataDir,
    fleet::{timers, tokens},
};

pub(crate) const STALE_FILES: &str =
    "cannot bring ca.crt and admin.yaml up to date, and will try again";
const TICK: Duration = Duration::from_millis(250);

/// Keeps the health service and the files in the data folder in step. It never waits for the store.
pub(crate) async fn publish(
    broker: &Broker,
    dir: &DataDir,
    addresses: &[Address],
    monitor: &Monitor,
    health: &HealthReporter,
    mut is_stale: bool,
) -> Infallible {
    let (mut generation, mut was_ready) = (broker.ledger.fleet().authority.generation(), true);
    let mut marked = Time::default();
    loop {
        let (fleet, is_ready) = (broker.ledger.fleet(), monitor.is_ready());
        if std::mem::replace(&mut was_ready, is_ready) != is_ready {
            health
                .set_service_status(
                    "",
                    if is_ready {
                        ServingStatus::Serving
                    } else {
                        ServingStatus::NotServing
                    },
                )
                .await;
        }
        let is_beat = Time::now().since(marked) >= HEARTBEAT_INTERVAL;
        if is_beat {
            marked = Time::now();
            dir.mark_serving();
        }
        let is_new = std::mem::replace(&mut generation, fleet.authority.generation()) != generation;
        if is_new || is_stale && is_beat {
            let written = dir.publish(&fleet, addresses);
            is_stale = written
                .inspect_err(|error| tracing::warn!("{STALE_FILES}: {error}"))
                .is_err();
        }
        drop(fleet);
        sleep(TICK).await;
    }
}

/// Ends soaks, enforces deadlines, and fails over.
pub(crate) async fn keep_time(broker: &Broker) -> Infallible {
    loop {
        sleep(TICK * 2).await;
        let fleet = broker.ledger.fleet();
        let stopwatch = broker.ledger.stopwatch.lock().clone();
        let due = if broker.lease.is_senior(&fleet) {
            fleet.due(&stopwatch)
        } else {
            Vec::new()
        };
        drop(fleet);
        if !due.is_empty() {
            drop(broker.ledger.chore(move |tx| timers::tick(tx, &due)).await);
        }
    }
}

/// A quiet fleet writes nothing, and would never show that the store works again.
pub(crate) async fn probe_store(broker: &Broker, monitor: &Monitor) -> Infallible {
    loop {
        sleep(Duration::from_secs(1)).await;
        if monitor.blocker("store").is_some() {
            drop(
                broker
                    .ledger
                    .chore(|tx| tx.put_authority((*tx.authority).clone()))
                    .await,
            );
        }
    }
}

pub(crate) async fn sweep(broker: &Broker) -> Infallible {
    loop {
        broker.session_limit.sweep();
        drop(broker.ledger.chore(tokens::sweep).await);
        sleep(Duration::from_hours(1)).await;
    }
}
