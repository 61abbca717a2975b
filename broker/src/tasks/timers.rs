//! The small tasks that look now and then for something that is due.

use std::{convert::Infallible, time::Duration};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};
use towline_common::{model::clock::Time, runtime::server::Monitor};

use super::lease::Lease;
use crate::{
    agents::sessions::SessionLimit,
    fleet::{
        auth::{identity::remove_old_revocations, tokens::remove_expired_tokens},
        due::{
            holds::{end_due_holds, has_due_holds},
            timers::{due_works, run_due},
        },
    },
    state::{STORE_BLOCKER, State},
};

const DEADLINE_INTERVAL: Duration = Duration::from_millis(500);
/// A look at what is due may go through every cluster for each Work that cannot fail over. The pause
/// after it is at least this many times as long, which bounds its share of a core.
const PAUSE_PER_LOOK: u32 = 10;
const MAX_PAUSE: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// On the leader: ends soaks and holds, enforces deadlines, and fails over.
pub(crate) async fn fire_deadlines(state: &State, lease: &Lease) -> Infallible {
    let mut pause = DEADLINE_INTERVAL;
    loop {
        sleep(pause).await;
        let fleet = state.fleet();
        let stopwatch = state.stopwatch().lock().clone();
        if !lease.is_leader(&fleet) {
            continue;
        }
        let holds_end = has_due_holds(&fleet, Time::now());
        let started = Instant::now();
        let due = if fleet.has_timed_works() {
            // A task is cancelled only as the broker stops.
            let look = spawn_blocking(move || due_works(&fleet, &stopwatch));
            look.await.unwrap_or_default()
        } else {
            drop(fleet);
            Vec::new()
        };
        pause = (started.elapsed() * PAUSE_PER_LOOK).clamp(DEADLINE_INTERVAL, MAX_PAUSE);
        // The writer logs a failure, and what is due stays so.
        if holds_end {
            drop(state.write_as_broker(end_due_holds).await);
        }
        if !due.is_empty() {
            // A report that has arrived may forestall a deadline, or fail a soak.
            let run = state.write_behind_agents(move |tx| {
                run_due(tx, &due);
                Ok(())
            });
            drop(run.await);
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

/// Forgets old tokens and revocations, and the rate limits of quiet clusters. An agent's certificate
/// counts for `certificate_lifetime`, with its grace.
pub(crate) async fn sweep(
    state: &State,
    session_limit: &SessionLimit,
    certificate_lifetime: Duration,
) -> Infallible {
    loop {
        session_limit.sweep();
        let swept = state.write_as_broker(move |tx| {
            remove_expired_tokens(tx);
            remove_old_revocations(tx, certificate_lifetime);
        });
        // The writer logs a failure, and the next sweep makes up for it.
        drop(swept.await);
        sleep(SWEEP_INTERVAL).await;
    }
}
