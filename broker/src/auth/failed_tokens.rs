//! Slows an address that keeps presenting bad tokens. A valid token always works, as many clients
//! share an address.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::error::AuthError;
use crate::metrics::Metrics;

const RESET_INTERVAL: Duration = Duration::from_secs(60);
const FREE_FAILURES: u32 = 20;
const MAX_ADDRESSES: usize = 65_536;
const PENALTY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct FailedTokens {
    window: Mutex<Window>,
    metrics: Metrics,
}

/// The failures of each address since `started`.
struct Window {
    started: Instant,
    counts: HashMap<IpAddr, u32>,
}

impl Window {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            counts: HashMap::new(),
        }
    }
}

impl FailedTokens {
    pub(crate) fn new(metrics: Metrics) -> Self {
        Self {
            window: Mutex::new(Window::new()),
            metrics,
        }
    }

    /// Counts a failure, and returns the refusal to send, late if the address is over the limit.
    pub(crate) async fn refuse(&self, remote: IpAddr, refusal: AuthError) -> AuthError {
        if self.count_failure(remote) <= FREE_FAILURES {
            self.metrics.refused("token");
            tracing::info!(%remote, "refused a token: {refusal}");
            return refusal;
        }
        self.metrics.refused("failed_tokens");
        tokio::time::sleep(PENALTY_DELAY).await;
        AuthError::TooManyFailures {
            refusal: Box::new(refusal),
            limit: FREE_FAILURES,
        }
    }

    fn count_failure(&self, remote: IpAddr) -> u32 {
        let mut window = self.window.lock();
        if window.started.elapsed() > RESET_INTERVAL || window.counts.len() >= MAX_ADDRESSES {
            *window = Window::new();
        }
        let count = window.counts.entry(remote).or_default();
        *count = count.saturating_add(1);
        *count
    }
}
