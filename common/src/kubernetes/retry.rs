//! Which requests are sent again, and when.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header, request::Parts};
use tokio::time::Instant;

/// As many as client-go makes.
const MAX_RETRIES: u32 = 10;
/// What is left of a deadline for the last answer to arrive in.
const MARGIN: Duration = Duration::from_secs(1);
/// For a request without a [`Deadline`]. It is below the time that the operator gives a call.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(9);

/// As an extension of a request: when its sender stops waiting.
#[derive(Clone, Copy)]
pub struct Deadline(pub Instant);

/// The pause that a response asks for. As with client-go, only whole seconds count.
pub fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let seconds: u32 = text.trim().parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// What to do about a response that asks for a pause.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    RetryAt(Instant),
    /// The refusal is held back until then, as its receiver may well ask again at once.
    GiveUpAt(Instant),
}

/// One request's allowance for obeying Retry-After.
pub(super) struct RetryBudget {
    /// No retry starts after this.
    last_start: Instant,
    retries: u32,
}

impl RetryBudget {
    pub(super) fn new(deadline: Option<Deadline>, now: Instant) -> Self {
        let end = deadline.map_or(now + DEFAULT_TIMEOUT, |deadline| deadline.0);
        Self {
            last_start: end.checked_sub(MARGIN).unwrap_or(now),
            retries: 0,
        }
    }

    pub(super) fn next(&mut self, pause: Duration, now: Instant) -> Next {
        self.retries += 1;
        let due = now + pause;
        if self.retries > MAX_RETRIES || due > self.last_start {
            return Next::GiveUpAt(due.min(self.last_start));
        }
        Next::RetryAt(due)
    }
}

/// Whether sending it twice leaves the cluster as sending it once does.
pub(super) fn is_idempotent(request: &Parts) -> bool {
    let content_type = request
        .headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    match request.method {
        Method::PATCH => matches!(
            content_type,
            Some("application/apply-patch+yaml" | "application/merge-patch+json")
        ),
        // A GET that upgrades its connection runs a command.
        _ => request.method.is_idempotent() && !request.headers.contains_key(header::UPGRADE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_429_and_5xx_with_whole_seconds_ask_for_a_pause() {
        let asked = |code, value: &str| {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, value.parse().unwrap())]);
            retry_after(StatusCode::from_u16(code).unwrap(), &headers)
        };
        assert_eq!(asked(429, "2"), Some(2 * SECOND));
        assert_eq!(asked(504, "0"), Some(Duration::ZERO));
        assert_eq!(asked(403, "2"), None);
        for value in [
            "-1",
            "1.5",
            "99999999999999999999",
            "Fri, 31 Dec 1999 23:59:59 GMT",
        ] {
            assert_eq!(asked(503, value), None);
        }
    }

    #[test]
    fn retries_end_with_their_count_or_before_the_deadline() {
        let now = Instant::now();
        let budget = || RetryBudget::new(Some(Deadline(now + 40 * SECOND)), now);
        assert_eq!(
            budget().next(3600 * SECOND, now),
            Next::GiveUpAt(now + 39 * SECOND)
        );
        let mut budget = budget();
        for _ in 0..MAX_RETRIES {
            assert_eq!(budget.next(SECOND, now), Next::RetryAt(now + SECOND));
        }
        assert_eq!(budget.next(SECOND, now), Next::GiveUpAt(now + SECOND));
    }

    #[test]
    fn what_adds_something_each_time_is_not_idempotent() {
        let is = |method: &str, name: &str, value: &str| {
            is_idempotent(
                &http::Request::builder()
                    .method(method)
                    .header(name, value)
                    .body(())
                    .unwrap()
                    .into_parts()
                    .0,
            )
        };
        assert!(is("GET", "accept", "*/*"));
        assert!(is("PATCH", "content-type", "application/apply-patch+yaml"));
        assert!(!is("PATCH", "content-type", "application/json-patch+json"));
        assert!(!is("POST", "content-type", "application/json"));
        assert!(!is("GET", "upgrade", "websocket"));
    }
}
