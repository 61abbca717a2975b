//! Wall-clock time as it is stored and sent, and durations as users type them.

use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use super::text::quote;

/// Microseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn from_seconds(seconds: i64) -> Self {
        let seconds = u64::try_from(seconds).unwrap_or(0);
        Self(seconds.saturating_mul(1_000_000))
    }

    pub fn seconds(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(micros(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl From<Time> for prost_types::Timestamp {
    fn from(time: Time) -> Self {
        Self {
            seconds: time.seconds(),
            nanos: (time.0 % 1_000_000) as i32 * 1000,
        }
    }
}

impl From<prost_types::Timestamp> for Time {
    fn from(time: prost_types::Timestamp) -> Self {
        Self::from_seconds(time.seconds)
            + Duration::from_nanos(u64::try_from(time.nanos).unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        prost_types::Timestamp {
            seconds: self.seconds(),
            nanos: 0,
        }
        .fmt(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{} is too long for a duration", quote(.0))]
    TooManyDigits(String),
    #[error("{0:?} must be longer than zero")]
    Zero(String),
    #[error("{0:?} is longer than 100 years")]
    TooLong(String),
    #[error("{0:?} is not a duration such as 30s, 5m or 24h")]
    Malformed(String),
}

/// Reads "90s", "5m" or "1h30m". The cap keeps every sum with a clock in range.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);
    // The parser panics on sums that overflow, which take more digits than this.
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    if text.len() > 32 || numbers.any(|digits| digits.len() > 9) {
        return Err(DurationError::TooManyDigits(text.into()));
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() => Err(DurationError::Zero(text.into())),
        Ok(duration) if duration > MAX_DURATION => Err(DurationError::TooLong(text.into())),
        Ok(duration) => Ok(duration),
        Err(_) => Err(DurationError::Malformed(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_duration_overflows() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_mins(90)));
        for text in [
            "18446744073709551615s 1000000000ns",
            "999999999y 999999999y 999999999y",
            "0s",
            "5",
            "-1s",
            "",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
