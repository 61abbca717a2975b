//! Retry delays with jitter, so that a fleet that failed together does not retry together.

use std::time::Duration;

/// A ceiling that starts at `first`, and doubles with each failure up to `most`.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    fn ceiling(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(30);
        self.first.saturating_mul(1 << doublings).min(self.most)
    }

    /// Anywhere from zero to the ceiling: spreads many clients best.
    pub fn full_jitter(self, failures: u32) -> Duration {
        self.ceiling(failures).mul_f64(fastrand::f64())
    }

    /// At least half of the ceiling: for when the point is to slow down.
    pub fn half_jitter(self, failures: u32) -> Duration {
        self.ceiling(failures).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_retry_is_spread_and_the_last_is_capped() {
        let backoff = Backoff {
            first: Duration::from_secs(1),
            most: Duration::from_secs(8),
        };
        let firsts: Vec<_> = (0..500)
            .map(|_| backoff.full_jitter(1).as_millis())
            .collect();
        assert!(firsts.iter().all(|ms| *ms <= 1000));
        assert!(firsts.iter().any(|ms| *ms < 250) && firsts.iter().any(|ms| *ms > 750));
        assert!((4..=8).contains(&backoff.half_jitter(u32::MAX).as_secs()));
    }
}
