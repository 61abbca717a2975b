//! The stored form of where a workspace's events are sent, and of how far that has come.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_common::{model::clock::Time, string_enum};

use super::{encoding::is_default, meta::Meta};

string_enum! {
    /// What a notifier's messages look like.
    pub(crate) enum NotifierFormat { CloudEvents = "cloudevents", Slack = "slack" }
}

string_enum! {
    /// How a notifier's last message fared.
    pub(crate) enum NotifierState { Untried, Ready, Failing }
}

/// The record is encrypted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notifier {
    #[serde(rename = "meta")]
    pub(crate) meta: Meta,
    #[serde(rename = "spec")]
    pub(crate) spec: NotifierSpec,
    #[serde(rename = "status")]
    pub(crate) status: NotifierStatus,
}

/// It has no `Debug`, as the URL and the secret must reach no log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NotifierSpec {
    #[serde(rename = "url")]
    pub(crate) url: String,
    /// All of the URL that may be shown.
    #[serde(rename = "host")]
    pub(crate) host: String,
    #[serde(rename = "format")]
    pub(crate) format: NotifierFormat,
    /// Empty if its messages are not signed.
    #[serde(rename = "secret", default, skip_serializing_if = "is_default")]
    pub(crate) secret: String,
    /// The default set is spelled out too, as the backlog is counted by these.
    #[serde(rename = "reasons")]
    pub(crate) reasons: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NotifierStatus {
    /// No event up to this id is left to send.
    #[serde(rename = "cursor")]
    pub(crate) cursor: u64,
    /// The events after the cursor that have one of the reasons. Each is counted in its own commit,
    /// so those that the log no longer has are known to be lost.
    #[serde(rename = "backlog", skip_serializing_if = "is_default")]
    pub(crate) backlog: u64,
    /// Where the message ends that is being sent, so that whoever repeats it sends the same.
    #[serde(rename = "sending", skip_serializing_if = "is_default")]
    pub(crate) sending: Option<u64>,
    /// Why the last try failed.
    #[serde(rename = "failure", skip_serializing_if = "is_default")]
    pub(crate) failure: Option<String>,
    /// When it came into its state.
    #[serde(rename = "since")]
    pub(crate) since: Time,
    #[serde(rename = "last_delivery", skip_serializing_if = "is_default")]
    pub(crate) last_delivery: Option<Time>,
    /// The events that were trimmed from the log before they were sent.
    #[serde(rename = "lost", skip_serializing_if = "is_default")]
    pub(crate) lost: u64,
}

impl NotifierStatus {
    pub(crate) fn state(&self) -> NotifierState {
        match (&self.failure, self.last_delivery) {
            (Some(_), _) => NotifierState::Failing,
            (None, Some(_)) => NotifierState::Ready,
            (None, None) => NotifierState::Untried,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_form_is_pinned() {
        let meta = json!({"uid": "u", "version": 1, "created": 2, "labels": {}});
        let full = json!({
            "meta": meta,
            "spec": {
                "url": "https://example.com/hook", "host": "example.com", "format": "cloudevents",
                "secret": "s", "reasons": ["WorkFailed"],
            },
            "status": {
                "cursor": 3, "backlog": 4, "sending": 5, "failure": "why", "since": 6,
                "last_delivery": 7, "lost": 8,
            },
        });
        let least = json!({
            "meta": meta,
            "spec": {"url": "http://a/b", "host": "a", "format": "slack", "reasons": []},
            "status": {"cursor": 3, "since": 6},
        });
        for stored in [full, least] {
            let notifier: Notifier = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(serde_json::to_value(notifier).unwrap(), stored);
        }
    }
}
