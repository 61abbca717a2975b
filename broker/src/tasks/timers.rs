//! The small tasks that look now and then for something that is due.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;
use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::lease::Lease;
use crate::{
    agents::sessions::SessionLimit,
    fleet::{
        auth::tokens::remove_expired_tokens,
        due::{
            holds::{end_due_holds, has_due_holds},
            timers::{due_works, run_due},
        },
    },
    state::{STORE_BLOCKER, State},
};

const DEADLINE_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// On the leader: ends soaks and holds, enforces deadlines, and fails over.
pub(crate) async fn fire_deadlines(state: &State, lease: &Lease) -> Infallible {
    loop {
        sleep(DEADLINE_INTERVAL).await;
        let fleet = state.fleet();
        let stopwatch = state.stopwatch().lock().clone();
        if !lease.is_leader(&fleet) {
            continue;
        }
        let due = due_works(&fleet, &stopwatch);
        let holds_end = has_due_holds(&fleet, Time::now());
        drop(fleet);
        // The writer logs a failure, and what is due stays so.
        if holds_end {
            drop(state.write_as_broker(end_due_holds).await);
        }
        if !due.is_empty() {
            drop(state.write_as_broker(move |tx| run_due(tx, &due)).await);
        }
    }
}

/// A quiet fleet writes nothing, and would never show that the store works again.
pub(crate) async fn probe_store(state: &State, monitor: &Monitor) -> Infallible {
    loop {
        sleep(PROBE_INTERVAL).await;
        if monitor.blocker(STORE_BLOCKER).is_some() {
            let rewrite = state.write_as_broker(|tx| tx.put_authority((*tx.authority).clone()));
            // The writer tells the monitor how it went.
            drop(rewrite.await);
        }
    }
}

/// Forgets old tokens, and the rate limits of quiet clusters.
pub(crate) async fn sweep(state: &State, session_limit: &SessionLimit) -> Infallible {
    loop {
        session_limit.sweep();
        // The writer logs a failure, and the next sweep makes up for it.
        drop(state.write_as_broker(remove_expired_tokens).await);
        sleep(SWEEP_INTERVAL).await;
    }
}
