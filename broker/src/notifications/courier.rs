//! Makes one try at handing a message to a notifier's receiver.

use std::time::Duration;

use http::StatusCode;
use jiff::fmt::rfc2822::DateTimeParser;
use towline_common::model::clock::Time;
use towline_fetch::{Fetcher, PostError};

use super::{
    cloud_events,
    message::Message,
    signature::{SecretError, SigningKey},
    slack,
};
use crate::{
    fleet::{
        Fleet,
        records::{NotifierFormat, NotifierSpec},
    },
    metrics::Metrics,
};

/// A receiver's mistake must not silence it for days.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(15);

/// Its text holds no more of the URL than the host, and nothing that the receiver wrote.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DeliveryError {
    #[error(transparent)]
    Post(#[from] PostError),
    #[error("the secret cannot be used: {0}")]
    Secret(#[from] SecretError),
    #[error("the receiver answered {status}{}", advice(*status))]
    Refused {
        status: StatusCode,
        retry_after: Duration,
    },
}

fn advice(status: StatusCode) -> &'static str {
    if status.is_redirection() {
        ", and no redirect is followed"
    } else {
        ""
    }
}

impl DeliveryError {
    /// How long the receiver has asked to be left alone.
    pub(super) fn retry_after(&self) -> Duration {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            Self::Post(_) | Self::Secret(_) => Duration::ZERO,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Courier {
    pub(crate) fetcher: Fetcher,
    pub(crate) metrics: Metrics,
}

impl Courier {
    pub(crate) async fn deliver(
        &self,
        fleet: &Fleet,
        spec: &NotifierSpec,
        message: &Message,
    ) -> Result<(), DeliveryError> {
        let outcome = self.post(fleet, spec, message).await;
        self.metrics.notification_tried(outcome.is_ok());
        outcome
    }

    async fn post(
        &self,
        fleet: &Fleet,
        spec: &NotifierSpec,
        message: &Message,
    ) -> Result<(), DeliveryError> {
        let (content_type, body) = match spec.format {
            NotifierFormat::CloudEvents => (
                cloud_events::CONTENT_TYPE,
                cloud_events::format(message, &fleet.authority.broker_id),
            ),
            NotifierFormat::Slack => (slack::CONTENT_TYPE, slack::format(message)),
        };
        let body = body.to_string();
        let timestamp = Time::now().seconds();
        let mut headers = vec![
            ("content-type", content_type.to_owned()),
            ("webhook-id", message.id.clone()),
            ("webhook-timestamp", timestamp.to_string()),
        ];
        if let Some(key) = SigningKey::parse(&spec.secret)? {
            headers.push(("webhook-signature", key.sign(&message.id, timestamp, &body)));
        }
        let credentials = fleet.credentials_of(&message.key.workspace);
        let posted = self.fetcher.post(&spec.url, headers, body, &credentials);
        let answer = posted.await?;
        if answer.status.is_success() {
            return Ok(());
        }
        let asked = answer.retry_after.unwrap_or_default();
        Err(DeliveryError::Refused {
            status: answer.status,
            retry_after: parse_retry_after(&asked, Time::now()),
        })
    }
}

/// Seconds or an HTTP date. Anything else asks for no wait.
fn parse_retry_after(header: &str, now: Time) -> Duration {
    let wait = if let Ok(seconds) = header.parse() {
        Duration::from_secs(seconds)
    } else if let Ok(date) = DateTimeParser::new().parse_timestamp(header) {
        Time::from_seconds(date.as_second()).since(now)
    } else {
        Duration::ZERO
    };
    wait.min(MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        for (header, seconds) in [
            ("120", 120),
            ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
            ("Thu, 01 Jan 1970 00:00:01 GMT", 0),
            ("18446744073709551615", 900),
            ("-1", 0),
            ("", 0),
        ] {
            let wait = parse_retry_after(header, Time::from_seconds(100));
            assert_eq!(wait, Duration::from_secs(seconds), "{header}");
        }
    }
}
