//! A token bucket.

use std::time::{Duration, Instant};

pub struct TokenBucket {
    rate: f64,
    burst: f64,
    /// Below zero while callers wait for what they have already taken.
    level: f64,
    filled: Instant,
}

impl TokenBucket {
    /// `rate` is per second.
    pub fn new(rate: f64, burst: f64) -> Self {
        Self {
            rate,
            burst,
            level: burst,
            filled: Instant::now(),
        }
    }

    fn refill(&mut self) {
        let since = std::mem::replace(&mut self.filled, Instant::now()).elapsed();
        self.level = self.burst.min(self.level + since.as_secs_f64() * self.rate);
    }

    /// Always takes, and returns how long to wait before using it.
    pub fn take(&mut self, amount: f64) -> Duration {
        self.refill();
        self.level -= amount;
        Duration::from_secs_f64((-self.level / self.rate).max(0.0))
    }

    pub fn try_take(&mut self) -> bool {
        self.refill();
        self.level >= 1.0 && self.take(1.0).is_zero()
    }

    pub fn is_full(&mut self) -> bool {
        self.refill();
        self.level >= self.burst
    }
}
