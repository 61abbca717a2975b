//! Waiting for a condition with a deadline. A check is an async closure that fails, saying what it
//! saw, until it holds.

use std::{panic::Location, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long to wait for what should be prompt. It only costs time when a test fails, so it allows
/// for a busy machine.
pub const WAIT_TIMEOUT: Duration = secs(60);

const MAX_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Repeats `check` until it succeeds, for at most [`WAIT_TIMEOUT`].
#[track_caller]
pub fn eventually<T>(
    what: &str,
    check: impl AsyncFnMut() -> Result<T>,
) -> impl Future<Output = Result<T>> {
    within(WAIT_TIMEOUT, what, check)
}

/// Repeats `check` until it succeeds, for at most `limit`.
#[track_caller]
pub fn within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> impl Future<Output = Result<T>> {
    let caller = Location::caller();
    async move {
        let deadline = Instant::now() + limit;
        let mut pause = Duration::from_millis(10);
        let mut last = anyhow!("the check never returned");
        while Instant::now() < deadline {
            match timeout_at(deadline, check()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => last = error,
                Err(_) => break,
            }
            sleep(pause).await;
            pause = MAX_POLL_INTERVAL.min(pause * 2);
        }
        Err(last.context(format!("{caller}: waited {limit:?} in vain for {what}")))
    }
}

/// Repeats `check` for all of `period`, and fails as soon as it does.
///
/// A starved process passes this. Use it only where `period` outlasts a timer of the product, and
/// follow it with a barrier: see `tests/e2e/support/barriers.rs`.
#[track_caller]
pub fn consistently<T>(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> impl Future<Output = Result<()>> {
    let caller = Location::caller();
    async move {
        let start = Instant::now();
        loop {
            let is_last = start.elapsed() >= period;
            timeout(WAIT_TIMEOUT, check())
                .await
                .unwrap_or_else(|_| Err(anyhow!("the check never returned")))
                .with_context(|| {
                    format!(
                        "{caller}: after {:.1?} it was no longer so that {what}",
                        start.elapsed()
                    )
                })?;
            if is_last {
                return Ok(());
            }
            sleep(MAX_POLL_INTERVAL).await;
        }
    }
}
