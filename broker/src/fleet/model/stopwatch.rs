//! The time that counts towards soaks, deadlines and failovers: that in which this broker could
//! hear and record.
//!
//! A timer is stored as the sequence at which it started. The stopwatch knows when it first saw
//! each sequence, so no wall clock has a part in it: neither a step of this broker's, nor the skew
//! of another's.

use std::{sync::Arc, time::Duration};

use towline_common::runtime::net::HEARTBEAT_TIMEOUT;

/// Old marks are thinned out, which makes a timer late by at most its age divided by this.
const PRECISION: u32 = 1024;

/// How much time had been counted when a sequence was first seen.
#[derive(Clone, Copy)]
struct Mark {
    sequence: u64,
    elapsed: Duration,
}

#[derive(Clone)]
pub(crate) struct Stopwatch {
    elapsed: Duration,
    /// Since the last interruption.
    uninterrupted: Duration,
    /// Oldest first.
    marks: Arc<Vec<Mark>>,
}

impl Default for Stopwatch {
    /// For a fleet in which no agent can be on its way back.
    fn default() -> Self {
        Self {
            elapsed: Duration::ZERO,
            uninterrupted: HEARTBEAT_TIMEOUT,
            marks: Arc::default(),
        }
    }
}

impl Stopwatch {
    /// Counts `time`, at the end of which the fleet stood at `sequence`.
    pub(crate) fn advance(&mut self, time: Duration, sequence: u64) {
        self.elapsed += time;
        self.uninterrupted += time;
        if self
            .marks
            .last()
            .is_some_and(|last| last.sequence == sequence)
        {
            return;
        }
        // A store that has gone back leaves marks of sequences that it no longer has.
        let earlier = &self.marks[..self.marks.partition_point(|mark| mark.sequence < sequence)];
        let mut marks = self.thinned(earlier);
        marks.push(Mark {
            sequence,
            elapsed: self.elapsed,
        });
        self.marks = Arc::new(marks);
    }

    fn thinned(&self, marks: &[Mark]) -> Vec<Mark> {
        let mut kept: Vec<Mark> = Vec::with_capacity(marks.len() + 1);
        for mark in marks {
            let tolerance = (self.elapsed - mark.elapsed) / PRECISION;
            if let [.., before, _] = kept[..]
                && mark.elapsed - before.elapsed < tolerance
            {
                kept.pop();
            }
            kept.push(*mark);
        }
        kept
    }

    /// The broker could not hear or record for a while, which does not count.
    pub(crate) fn interrupt(&mut self) {
        self.uninterrupted = Duration::ZERO;
    }

    pub(crate) fn since(&self, sequence: u64) -> Duration {
        let first_seen = self
            .marks
            .get(self.marks.partition_point(|mark| mark.sequence < sequence));
        first_seen.map_or(Duration::ZERO, |mark| self.elapsed - mark.elapsed)
    }

    /// Agents may still be dialling again, so a cluster's silence says nothing yet.
    pub(crate) fn agents_may_be_reconnecting(&self) -> bool {
        self.uninterrupted < HEARTBEAT_TIMEOUT
    }

    /// Whether a cluster has used up the time that it had, and has had its chance to be heard since
    /// any interruption.
    pub(crate) fn has_run_out(&self, since: u64, allowed: Duration) -> bool {
        self.since(since) >= allowed && self.has_heard_enough(allowed)
    }

    /// Whether a cluster that has `allowed` in all has had its chance since any interruption.
    pub(crate) fn has_heard_enough(&self, allowed: Duration) -> bool {
        self.uninterrupted >= allowed.min(HEARTBEAT_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn an_interruption_stops_the_time_and_gives_agents_a_moment_after_it() {
        let mut stopwatch = Stopwatch::default();
        stopwatch.advance(SECOND, 10);
        stopwatch.advance(59 * SECOND, 20);
        stopwatch.interrupt();
        stopwatch.advance(SECOND, 20);
        assert_eq!(
            [10, 11, 21].map(|sequence| stopwatch.since(sequence).as_secs()),
            [60, 1, 0]
        );
        assert!(!stopwatch.has_run_out(10, 60 * SECOND));
        stopwatch.advance(HEARTBEAT_TIMEOUT, 20);
        assert!(stopwatch.has_run_out(10, 60 * SECOND));
    }

    #[test]
    fn a_busy_fleet_leaves_few_marks_and_no_timer_is_early() {
        let mut stopwatch = Stopwatch::default();
        for sequence in 1..=8000 {
            stopwatch.advance(SECOND, sequence);
        }
        assert!(
            stopwatch.marks.len() < 5500,
            "{} marks",
            stopwatch.marks.len()
        );
        for sequence in 1..=8000 {
            let age = SECOND * (8000 - sequence as u32);
            assert!((age - age / PRECISION..=age).contains(&stopwatch.since(sequence)));
        }
    }

    #[test]
    fn a_sequence_that_a_rewound_store_issues_again_starts_afresh() {
        let mut stopwatch = Stopwatch::default();
        stopwatch.advance(SECOND, 50);
        stopwatch.advance(60 * SECOND, 20);
        assert_eq!(stopwatch.since(30), Duration::ZERO);
    }
}
