//! Words a Work's repairs, and decides how often its status tells of them.

use std::time::Duration;

use tokio::time::Instant;
use towline_common::model::{
    clock::Time,
    manifest::ObjectId,
    text::{clip, list_some},
};
use towline_proto::v1::{Drift, Repair};

use super::Pass;
use crate::executor::decide::apply::step::Action;

const SHORTEST_QUIET: Duration = Duration::from_mins(1);
const LONGEST_QUIET: Duration = Duration::from_hours(1);

/// What a repair has put right. It names fields and managers, and no value.
pub(crate) fn describe(id: &ObjectId, action: Action, drift: &[Drift]) -> String {
    let what = match action {
        Action::Create => "it had been deleted, and was made again".into(),
        Action::Label => "its labels and annotations were put back".into(),
        _ if drift.is_empty() => "Towline's label and annotation were put back".into(),
        _ => {
            let paths = list_some(drift.iter().map(|it| &it.path));
            match drift.iter().find(|it| !it.manager.is_empty()) {
                Some(first) => format!("undid a change by {} to {paths}", first.manager),
                None => format!("undid the removal of {paths}"),
            }
        }
    };
    clip(&format!("{id}: {what}"), 1024)
}

/// A Work has this only once something of it has been repaired.
#[derive(Default)]
pub(crate) struct RepairLog {
    reported: Option<Repair>,
    /// The latest, with the count of all since the reported one.
    unreported: Option<Repair>,
    quiet: Option<Quiet>,
}

/// The time after a report in which no other follows.
#[derive(Clone, Copy)]
struct Quiet {
    length: Duration,
    until: Instant,
}

impl RepairLog {
    pub(crate) fn note(&mut self, message: String, time: Time) {
        let earlier = self.unreported.as_ref().map_or(0, |it| it.count);
        self.unreported = Some(Repair {
            time: Some(time.into()),
            count: earlier.saturating_add(1),
            message,
        });
    }

    /// What the status says now. If a repair must wait, there is another pass when it is due.
    pub(crate) fn report(&mut self, pass: &mut Pass) -> Option<Repair> {
        if self.unreported.is_some() && self.quiet.is_none_or(|it| pass.is_due(it.until)) {
            // The fight is over once a whole further quiet time has gone by without a repair.
            let length = match self.quiet {
                Some(last) if pass.now < last.until + last.length => 2 * last.length,
                _ => SHORTEST_QUIET,
            };
            let length = length.min(LONGEST_QUIET);
            self.quiet = Some(Quiet {
                length,
                until: pass.now + length,
            });
            self.reported = self.unreported.take();
        }
        self.reported.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minute and the count of each report in five hours, with a repair in each of `minutes`.
    fn reports(minutes: impl Fn(u64) -> u32) -> Vec<(u64, u32)> {
        let start = Instant::now();
        let mut log = RepairLog::default();
        let mut last = None;
        let mut reports = Vec::new();
        for minute in 0..300 {
            for _ in 0..minutes(minute) {
                log.note(String::new(), Time(minute));
                let shown = log.report(&mut Pass::new(start + Duration::from_mins(minute)));
                if shown != last {
                    reports.push((minute, shown.as_ref().unwrap().count));
                    last = shown;
                }
            }
        }
        reports
    }

    #[test]
    fn a_fight_is_told_ever_more_seldom_down_to_once_an_hour() {
        let (minutes, counts): (Vec<_>, Vec<_>) = reports(|_| 1).into_iter().unzip();
        assert_eq!(minutes, [0, 1, 3, 7, 15, 31, 63, 123, 183, 243]);
        assert_eq!(counts.iter().sum::<u32>(), 244);
    }

    #[test]
    fn a_calm_spell_brings_the_shortest_quiet_time_back() {
        let twice = reports(|minute| matches!(minute, 0..=7 | 100..=101).into());
        assert_eq!(twice[3..], [(7, 4), (100, 1), (101, 1)]);
    }

    #[test]
    fn a_repair_in_the_quiet_time_is_told_when_that_ends() {
        let mut log = RepairLog::default();
        let mut pass = Pass::new(Instant::now());
        for message in ["first", "second", "third"] {
            log.note(message.into(), Time(0));
            assert_eq!(log.report(&mut pass).unwrap().message, "first");
        }
        assert_eq!(pass.requeue_at, Some(pass.now + SHORTEST_QUIET));
        let told = log.report(&mut Pass::new(pass.now + SHORTEST_QUIET));
        let told = told.unwrap();
        assert_eq!((told.count, told.message.as_str()), (2, "third"));
    }
}
