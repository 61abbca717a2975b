//! Reads a cluster's windows, and says when they are open.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{
    SignedDuration, Timestamp, ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};
use towline_common::model::{
    AtField, Invalid,
    clock::{Time, parse_duration},
    text::quote,
};
use towline_proto::v1;

use crate::fleet::records::Window;

const MAX_WINDOWS: usize = 16;
const MAX_CRON_BYTES: usize = 128;
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(366 * 24);

/// Whether a cluster may change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum WindowState {
    /// None if it has no windows.
    Open { until: Option<Time> },
    /// None if none of them ever opens again.
    Closed { opens: Option<Time> },
}

#[derive(Debug, thiserror::Error)]
enum WindowError {
    #[error("it is over the limit of {MAX_CRON_BYTES} bytes")]
    LongCron,
    #[error(
        "{} is not five cron fields such as \"0 2 * * *\": {cause}",
        quote(text)
    )]
    Cron {
        text: String,
        cause: croner::errors::CronError,
    },
    #[error("{} names no day that ever comes", quote(.0))]
    NeverOpens(String),
    #[error("it is longer than a year")]
    LongDuration,
    #[error("{} is not an IANA time zone such as Europe/London", quote(.0))]
    Zone(String),
}

/// A window with its texts parsed.
struct Schedule {
    cron: Cron,
    duration: SignedDuration,
    zone: TimeZone,
}

impl Schedule {
    fn read(window: &Window) -> Result<Self, Invalid> {
        let duration = parse_duration(&window.duration).at("duration")?;
        let duration = SignedDuration::try_from(duration).ok();
        let duration = duration.filter(|duration| *duration <= MAX_DURATION);
        Ok(Self {
            cron: read_cron(&window.cron).at("cron")?,
            duration: duration.ok_or(WindowError::LongDuration).at("duration")?,
            zone: read_zone(&window.time_zone).at("timeZone")?,
        })
    }

    /// The end of the last opening that has begun.
    fn last_end(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        let start = self.cron.find_previous_occurrence(now, true).ok()?;
        let elapsed = start.timestamp().checked_add(self.duration).ok()?;
        // Where the clocks go forward meanwhile, it must not reach further into the morning.
        let on_the_clock = start.datetime().checked_add(self.duration).ok()?;
        let on_the_clock = self.zone.to_ambiguous_timestamp(on_the_clock).later();
        Some(elapsed.min(on_the_clock.ok()?))
    }

    fn state(&self, now: Time) -> Option<WindowState> {
        let now = Timestamp::from_second(now.seconds()).ok()?;
        let local = now.to_zoned_datetime(self.zone.clone());
        let time = |at: Timestamp| Time::from_seconds(at.as_second());
        if let Some(end) = self.last_end(&local).filter(|end| now < *end) {
            let until = Some(time(end));
            return Some(WindowState::Open { until });
        }
        let next = self.cron.find_next_occurrence(&local, false).ok()?;
        let opens = Some(time(next.timestamp()));
        Some(WindowState::Closed { opens })
    }
}

fn read_cron(text: &str) -> Result<Cron, WindowError> {
    if text.len() > MAX_CRON_BYTES {
        return Err(WindowError::LongCron);
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    parser.parse(text).map_err(|cause| WindowError::Cron {
        text: text.into(),
        cause,
    })
}

fn read_zone(name: &str) -> Result<TimeZone, WindowError> {
    if name.is_empty() {
        return Ok(TimeZone::UTC);
    }
    let zone = TimeZoneDatabase::bundled().get(name).ok();
    zone.filter(|zone| !zone.is_unknown())
        .ok_or_else(|| WindowError::Zone(name.into()))
}

/// An error's field is `windows`, or within it.
pub(crate) fn read_windows(windows: Vec<v1::Window>) -> Result<Vec<Window>, Invalid> {
    if windows.len() > MAX_WINDOWS {
        let problem = format!("{} are over the limit of {MAX_WINDOWS}", windows.len());
        return Err(Invalid::new("windows", problem));
    }
    let read =
        |(index, window)| read_window(window).map_err(|it| it.within(format!("windows[{index}]")));
    windows.into_iter().enumerate().map(read).collect()
}

fn read_window(window: v1::Window) -> Result<Window, Invalid> {
    let window = Window {
        cron: window.cron,
        duration: window.duration,
        time_zone: window.time_zone,
    };
    // With five fields, what comes once comes again, so any time will do to start from.
    if Schedule::read(&window)?.state(Time::default()).is_none() {
        return Err(WindowError::NeverOpens(window.cron)).at("cron");
    }
    Ok(window)
}

/// Open while any of them is. One that can no longer be read stays closed.
pub(crate) fn window_state(windows: &[Window], now: Time) -> WindowState {
    if windows.is_empty() {
        return WindowState::Open { until: None };
    }
    let mut open_until = None;
    let mut next_openings = Vec::new();
    for window in windows {
        match Schedule::read(window).ok().and_then(|it| it.state(now)) {
            Some(WindowState::Open { until }) => open_until = open_until.max(until),
            Some(WindowState::Closed { opens }) => next_openings.extend(opens),
            None => {}
        }
    }
    if open_until.is_some() {
        return WindowState::Open { until: open_until };
    }
    let opens = next_openings.into_iter().min();
    WindowState::Closed { opens }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(cron: &str, duration: &str, time_zone: &str) -> v1::Window {
        v1::Window {
            cron: cron.into(),
            duration: duration.into(),
            time_zone: time_zone.into(),
        }
    }

    fn time(text: &str) -> Time {
        Time::from_seconds(text.parse::<Timestamp>().unwrap().as_second())
    }

    /// The first opening after `from`, and its end.
    fn next_opening(windows: &[v1::Window], from: &str) -> (Time, Time) {
        let windows = read_windows(windows.to_vec()).unwrap();
        let WindowState::Closed { opens: Some(opens) } = window_state(&windows, time(from)) else {
            panic!("it is open at {from}");
        };
        let WindowState::Open { until: Some(until) } = window_state(&windows, opens) else {
            panic!("it is closed at {opens}");
        };
        let is_open = |at| matches!(window_state(&windows, at), WindowState::Open { .. });
        assert!(!is_open(Time(opens.0 - 1)) && is_open(Time(until.0 - 1)) && !is_open(until));
        (opens, until)
    }

    #[test]
    fn a_window_follows_its_zones_clocks_across_their_changes() {
        let london = "Europe/London";
        let new_york = "America/New_York";
        #[rustfmt::skip]
        let cases = [
            ("0 2 * * *", "3h", london, "2027-01-10T12:00Z", "2027-01-11T02:00Z", "2027-01-11T05:00Z"),
            ("0 2 * * *", "3h", london, "2027-07-10T12:00Z", "2027-07-11T01:00Z", "2027-07-11T04:00Z"),
            // 02:30 does not exist, so it opens when the clocks have gone forward.
            ("30 2 * * *", "1h", new_york, "2027-03-13T12:00Z", "2027-03-14T07:00Z", "2027-03-14T08:00Z"),
            // It still ends at 06:00, after seven hours.
            ("0 22 * * *", "8h", new_york, "2027-03-13T12:00Z", "2027-03-14T03:00Z", "2027-03-14T10:00Z"),
            // It still lasts eight hours, until 05:00.
            ("0 22 * * *", "8h", new_york, "2027-11-06T12:00Z", "2027-11-07T02:00Z", "2027-11-07T10:00Z"),
            // 01:15 comes twice, and it opens only at the first.
            ("15 1 * * *", "30m", london, "2027-10-30T12:00Z", "2027-10-31T00:15Z", "2027-10-31T00:45Z"),
            ("15 1 * * *", "30m", london, "2027-10-31T01:20Z", "2027-11-01T01:15Z", "2027-11-01T01:45Z"),
            ("0 23 * * SAT", "2h", "Asia/Kolkata", "2027-01-04T00:00Z", "2027-01-09T17:30Z", "2027-01-09T19:30Z"),
            ("0 0 29 2 *", "1h", "", "2027-01-01T00:00Z", "2028-02-29T00:00Z", "2028-02-29T01:00Z"),
        ];
        for (cron, duration, zone, from, opens, closes) in cases {
            let found = next_opening(&[window(cron, duration, zone)], from);
            assert_eq!(found, (time(opens), time(closes)), "{cron} from {from}");
        }
    }

    #[test]
    fn of_several_windows_the_first_opens_and_the_last_closes() {
        let windows = [
            window("0 4 * * *", "1h", ""),
            window("0 2 * * *", "1h", ""),
            window("0 2 * * *", "90m", ""),
        ];
        let expected = (time("2027-01-02T02:00Z"), time("2027-01-02T03:30Z"));
        assert_eq!(next_opening(&windows, "2027-01-01T12:00Z"), expected);
    }

    #[test]
    fn a_bad_window_is_refused_with_its_field() {
        for (cron, duration, zone, field) in [
            ("0 25 * * *", "1h", "", "cron"),
            ("0 0 2 * * *", "1h", "", "cron"),
            ("", "1h", "", "cron"),
            ("é é é é é", "1h", "", "cron"),
            ("*/0 * * * *", "1h", "", "cron"),
            ("0 0 30 2 *", "1h", "", "cron"),
            ("0 2 * * *", "", "", "duration"),
            ("0 2 * * *", "0s", "", "duration"),
            ("0 2 * * *", "2y", "", "duration"),
            ("0 2 * * *", "1h", "Europe/Londn", "timeZone"),
            ("0 2 * * *", "1h", "Etc/Unknown", "timeZone"),
            ("0 2 * * *", "1h", "../UTC", "timeZone"),
        ] {
            let windows = vec![window("0 2 * * *", "1h", ""), window(cron, duration, zone)];
            let refusal = read_windows(windows).map(drop).unwrap_err().to_string();
            assert!(
                refusal.starts_with(&format!("windows[1].{field}: ")),
                "{refusal}"
            );
        }
    }
}
