//! Reads a window as `cluster set --window` takes it. The broker checks the cron line and the zone.

use towline_common::model::clock::{DurationError, parse_duration};
use towline_proto::v1;

#[derive(Debug, thiserror::Error)]
pub(super) enum WindowError {
    #[error("expected 'CRON for DURATION [in ZONE]', such as '0 2 * * * for 3h in Europe/London'")]
    Malformed,
    #[error(transparent)]
    Duration(#[from] DurationError),
}

pub(super) fn parse(text: &str) -> Result<v1::Window, WindowError> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (cron, duration, time_zone) = match words.as_slice() {
        [cron @ .., "for", duration, "in", zone] => (cron, *duration, *zone),
        [cron @ .., "for", duration] => (cron, *duration, ""),
        _ => return Err(WindowError::Malformed),
    };
    if cron.is_empty() {
        return Err(WindowError::Malformed);
    }
    parse_duration(duration)?;
    Ok(v1::Window {
        cron: cron.join(" "),
        duration: duration.into(),
        time_zone: time_zone.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::holds;

    #[test]
    fn a_window_is_shown_as_it_is_typed() {
        for text in [
            "0 2 * * * for 3h in Europe/London",
            "0 0 * * SAT,SUN for 1h30m",
        ] {
            assert_eq!(holds::window(&parse(text).unwrap()), text);
        }
    }

    #[test]
    fn a_missing_part_is_refused() {
        for text in [
            "",
            "0 2 * * *",
            "for 3h",
            "0 2 * * * for 3",
            "0 2 * * * for 3h UTC",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
