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

/// Bounds the requests of all Works together.
pub(crate) struct RequestLimiter {
    /// For requests in flight.
    main: Semaphore,
    /// For those that have taken longer than `SLOW_REQUEST_TIMEOUT`.
    slow: Semaphore,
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
        if attempt == Attempt::Retry {
            let delay = self.retries.lock().take(1.0);
            tokio::time::sleep(delay).await;
        }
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
        }
        request.await
    }
}
