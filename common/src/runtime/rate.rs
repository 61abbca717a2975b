//! A token bucket.

use std::time::{Duration, Instant};

/// Limits a rate, and lets a burst through after a quiet time.
pub struct TokenBucket {
    rate: f64,
    burst: f64,
    /// Below zero while callers wait for what they have already taken.
    level: f64,
    refilled_at: Instant,
}

impl TokenBucket {
    /// `rate` is per second.
    pub fn new(rate: f64, burst: f64) -> Self {
        Self {
            rate,
            burst,
            level: burst,
            refilled_at: Instant::now(),
        }
    }

    fn refill(&mut self) {
        let now = Instant::now();
        let earned = now.duration_since(self.refilled_at).as_secs_f64() * self.rate;
        self.level = self.burst.min(self.level + earned);
        self.refilled_at = now;
    }

    /// Always takes, and returns how long to wait before using it.
    pub fn take(&mut self, amount: f64) -> Duration {
        self.refill();
        self.level -= amount;
        Duration::from_secs_f64((-self.level / self.rate).max(0.0))
    }

    pub fn try_take(&mut self) -> bool {
        self.refill();
        if self.level < 1.0 {
            return false;
        }
        self.level -= 1.0;
        true
    }

    pub fn is_full(&mut self) -> bool {
        self.refill();
        self.level >= self.burst
    }
}
