//! Shares the API server between Works: a bound on all requests, and a narrower one on those that
//! are repeated.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use towline_common::runtime::rate::TokenBucket;

use crate::{executor::decide::pass::request::Attempt, options::LoadOptions};

const RETRIES_A_SECOND: f64 = 50.0;
/// A request that takes this long is most likely stuck in a webhook, and costs the API server
/// little.
const SLOW_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// A request holds its object parsed several times over, each at several times the size of its
/// text. So the manifests of at least this size share a budget.
const LARGE_MANIFEST_BYTES: usize = 64 << 10;
const LARGE_BYTES_IN_FLIGHT: u32 = 1 << 20;

/// Bounds the requests of all Works together.
pub(crate) struct RequestLimiter {
    /// For requests in flight.
    main: Semaphore,
    /// For those that have taken longer than `SLOW_REQUEST_TIMEOUT`.
    slow: Semaphore,
    /// For the bytes of large manifests.
    large: Semaphore,
    retries: Mutex<TokenBucket>,
    explanations: Mutex<TokenBucket>,
}

impl RequestLimiter {
    pub(crate) fn new(load: LoadOptions) -> Self {
        let width = usize::from(load.concurrency);
        let bucket = || Mutex::new(TokenBucket::new(RETRIES_A_SECOND, RETRIES_A_SECOND));
        Self {
            main: Semaphore::new(width),
            slow: Semaphore::new(2 * width),
            large: Semaphore::new(LARGE_BYTES_IN_FLIGHT as usize),
            retries: bucket(),
            explanations: bucket(),
        }
    }

    /// Reads that only add to a status have a budget of their own, and never wait for it.
    pub(crate) fn may_explain(&self) -> bool {
        self.explanations.lock().try_take()
    }

    /// The queue is fair and no Work has more than `--concurrency` waiting, so a small Work waits
    /// one round at most.
    pub(crate) async fn run<T, F: Future<Output = T>>(
        &self,
        attempt: Attempt,
        request: impl FnOnce() -> F,
    ) -> T {
        self.run_with_manifest(attempt, 0, request).await
    }

    /// As `run`, for a request that carries a manifest of this size.
    pub(crate) async fn run_with_manifest<T, F: Future<Output = T>>(
        &self,
        attempt: Attempt,
        manifest_bytes: usize,
        request: impl FnOnce() -> F,
    ) -> T {
        if attempt == Attempt::Retry {
            let delay = self.retries.lock().take(1.0);
            tokio::time::sleep(delay).await;
        }
        // First, so that no small request waits behind a large one that is itself waiting.
        let room = self.large.acquire_many(weight(manifest_bytes)).await;
        let main = self.main.acquire().await;
        // Made only now, so that thousands of waiting Works do not each hold a request's memory.
        let mut request = Box::pin(request());
        if let Ok(outcome) = tokio::time::timeout(SLOW_REQUEST_TIMEOUT, &mut request).await {
            return outcome;
        }
        // It gives its place to the next request, unless too many are slow.
        let slow = self.slow.try_acquire();
        if slow.is_ok() {
            drop(main);
            drop(room);
        }
        request.await
    }
}

/// What a manifest takes of the budget for large ones.
fn weight(manifest_bytes: usize) -> u32 {
    if manifest_bytes < LARGE_MANIFEST_BYTES {
        return 0;
    }
    manifest_bytes.min(LARGE_BYTES_IN_FLIGHT as usize) as u32
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::executor::testing::default_load;

    /// How long each of these requests waits, if all come at once and each takes `duration`.
    async fn waits(manifests: [usize; 3], duration: Duration) -> Vec<Duration> {
        let limiter = RequestLimiter::new(default_load());
        let start = Instant::now();
        let request = async || {
            let waited = start.elapsed();
            sleep(duration).await;
            waited
        };
        let all = manifests.map(|bytes| limiter.run_with_manifest(Attempt::First, bytes, request));
        futures::future::join_all(all).await
    }

    #[tokio::test(start_paused = true)]
    async fn large_manifests_take_turns_and_hold_up_no_small_one() {
        let duration = Duration::from_millis(100);
        let waits = waits([3 << 20, 3 << 20, 1000], duration).await;
        assert_eq!(waits, [Duration::ZERO, duration, Duration::ZERO]);
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_hangs_gives_up_its_turn() {
        let waits = waits([3 << 20; 3], Duration::from_secs(30)).await;
        assert_eq!(waits, [0, 1, 2].map(|turn| turn * SLOW_REQUEST_TIMEOUT));
    }
}
