//! Timers that are stored as they run, and count only while the broker can hear.

use std::time::Duration;

use towline_common::model::{clock::parse_duration, names::Name};

use super::{situation::Situation, sketch::Sketch};
use crate::fleet::records::{Timer, Trouble, Work};

/// A timer is looked at, and its count is stored, about this many times as it runs.
const STEPS: u32 = 10;
const MIN_LOOK_INTERVAL: Duration = Duration::from_millis(500);
pub(super) const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(10);
const MIN_STORE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn allowed_for(work: &Work, trouble: Trouble) -> Option<Duration> {
    let placement = work.placement();
    parse_duration(match trouble {
        Trouble::Silent => &placement.failover_after,
        Trouble::Unschedulable => &placement.reschedule_after,
        Trouble::Unhealthy => &placement.failover_unhealthy_after,
    })
    .ok()
}

/// Lets a timer run, and returns whether it has run out.
pub(super) fn run_timer(
    situation: &Situation<'_>,
    sketch: &mut Sketch,
    timer: &mut Timer,
    allowed: Duration,
) -> bool {
    let stopwatch = &situation.stopwatch;
    let unstored = if timer.since == 0 {
        Duration::ZERO
    } else {
        stopwatch.since(timer.since)
    };
    let elapsed = Duration::from_millis(timer.counted_millis) + unstored;
    if elapsed < allowed && unstored >= (allowed / STEPS).max(MIN_STORE_INTERVAL) {
        *timer = Timer {
            since: 0,
            counted_millis: elapsed.as_millis() as u64,
        };
    }
    let has_run_out = elapsed >= allowed && stopwatch.has_heard_enough(allowed);
    if has_run_out {
        sketch.is_waiting = true;
    } else {
        let pause = (allowed / STEPS).min(allowed.saturating_sub(elapsed));
        sketch.look_again_in(pause.clamp(MIN_LOOK_INTERVAL, MAX_LOOK_INTERVAL));
    }
    has_run_out
}

/// After the cluster has been away, a timer starts again, or goes on from its stored count.
pub(super) fn resumed(
    situation: &Situation<'_>,
    cluster: &Name,
    timer: Timer,
    keeps_count: bool,
) -> Timer {
    let agent = situation.fleet.agent(&situation.key.beside(cluster));
    match agent.is_some_and(|agent| agent.silent_since > timer.since) {
        false => timer,
        true if keeps_count => Timer { since: 0, ..timer },
        true => Timer::default(),
    }
}
