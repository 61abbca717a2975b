//! A moment that the broker names as a time from now, so that the two clocks need not agree.

use std::time::Duration;

use tokio::time::Instant;
use towline_common::model::clock::Time;

/// Keeps every sum with a clock in range.
const LONGEST: Duration = Duration::from_hours(100 * 366 * 24);

/// One moment, by both of the agent's clocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    /// Only this one outlasts a restart, and runs while the machine sleeps.
    pub(crate) wall_time: Time,
}

impl Deadline {
    /// A `delay` that is negative has passed.
    pub(crate) fn after(delay: impl TryInto<Duration>) -> Self {
        let delay = delay.try_into().unwrap_or_default().min(LONGEST);
        Self {
            at: Instant::now() + delay,
            wall_time: Time::now() + delay,
        }
    }

    /// One that was saved.
    pub(crate) fn restored(wall_time: Time) -> Self {
        Self {
            wall_time,
            ..Self::after(wall_time.since(Time::now()))
        }
    }

    pub(crate) fn has_passed_by_either_clock(self) -> bool {
        self.at <= Instant::now() || self.wall_time <= Time::now()
    }
}
