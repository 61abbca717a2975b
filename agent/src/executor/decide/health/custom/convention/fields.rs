//! Reads the single fields of a status: phases, flags and errors.

use serde_json::Value;

use super::{
    Signal, Subject,
    conditions::parse_bool,
    status_message,
    words::{Sentiment, Words},
};
use crate::executor::decide::object::finding::Finding;

/// Bounds the work on a status that has thousands of fields.
const MAX_FIELDS: usize = 128;

/// The words in which the name of a phase may end.
const PHASES: &str = "compliance compliant health phase result stage state status";
/// With one of these before it, a phase is still that of the whole object.
const WHOLE_OBJECT: &str =
    "app application cluster current lifecycle overall printable provisioning";
/// A field with one of these in its name is about another time, or a side matter.
pub(super) const UNRELATED: &str = "backup backups deprecated desired events expected history \
    initial old previous requested savepoint schedule spec target template";
const GOOD_FLAGS: &str = "accepted applied available deployed healthy ok ready reconciled \
    succeeded success successful synced valid";

pub(super) fn is_phase(name: &Words) -> bool {
    name.ends_with(PHASES) && !name.has(UNRELATED)
}

/// Whether the field speaks of the whole object, and so counts even beside a `Ready` condition.
pub(super) fn is_main(name: &Words) -> bool {
    name.is("health phase state status")
        || (name.len() == 2 && name.starts_with(WHOLE_OBJECT) && is_phase(name))
}

/// One field of `parent`, which is at `path`.
pub(super) struct Field<'a> {
    parent: &'a Value,
    path: &'a str,
    key: &'a str,
    pub(super) name: Words,
}

pub(super) fn fields_of<'a>(parent: &'a Value, path: &'a str) -> impl Iterator<Item = Field<'a>> {
    let entries = parent.as_object().into_iter().flatten();
    entries.take(MAX_FIELDS).map(move |(key, _)| Field {
        parent,
        path,
        key,
        name: Words::of(key),
    })
}

impl Field<'_> {
    pub(super) fn signal(&self, subject: &Subject<'_>) -> Option<Signal> {
        let value = &self.parent[self.key];
        match value.as_str() {
            Some(written) if is_phase(&self.name) && parse_bool(value).is_none() => {
                self.of_phase(written, subject)
            }
            _ => self.of_flag(value).or_else(|| self.of_error(value)),
        }
    }

    fn unhealthy(&self, reason: &'static str, what: &str) -> Signal {
        let detail = status_message(self.parent)
            .map(|words| format!(": {words}"))
            .unwrap_or_default();
        Signal::Unhealthy(Finding::progressing(
            reason,
            format!("{}.{} {what}{detail}", self.path, self.key),
        ))
    }

    fn of_phase(&self, written: &str, subject: &Subject<'_>) -> Option<Signal> {
        let is_main = is_main(&self.name);
        let is_whole = is_main && self.path == "status";
        let unhealthy = |reason| Some(self.unhealthy(reason, &format!("is {written}")));
        match Sentiment::of(written, subject.lifecycle) {
            // As a phase, each is the first of several. As a state, it is often the only good one.
            Sentiment::Good
                if is_whole
                    && self.name.ends_with("phase")
                    && Words::of(written).is("accepted created") =>
            {
                Some(Signal::Unclear)
            }
            Sentiment::Good if is_main => Some(Signal::Healthy),
            Sentiment::Good => Some(Signal::LikelyHealthy),
            Sentiment::Bad => unhealthy("NotReady"),
            Sentiment::Paused if is_whole => unhealthy("Paused"),
            Sentiment::Idle if is_whole => unhealthy("NotReady"),
            Sentiment::Paused => Some(Signal::Unclear),
            Sentiment::Unknown if is_whole && !written.is_empty() => Some(Signal::Unclear),
            Sentiment::Idle | Sentiment::Unknown => None,
        }
    }

    fn of_flag(&self, value: &Value) -> Option<Signal> {
        let is_set = parse_bool(value)?;
        let name = &self.name;
        let is_plain = name.len() == 1 || (name.len() == 2 && name.starts_with("is"));
        let is_plain_flag = |list| is_plain && name.ends_with(list);
        if is_plain_flag(GOOD_FLAGS) || self.key == "readyToUse" {
            return Some(if is_set {
                Signal::Healthy
            } else {
                self.unhealthy("NotReady", "is false")
            });
        }
        if is_plain_flag("complete completed created installed provisioned") {
            return Some(if is_set {
                Signal::LikelyHealthy
            } else {
                Signal::Unclear
            });
        }
        if is_set && is_plain_flag("degraded error failed") {
            return Some(self.unhealthy("NotReady", "is true"));
        }
        None
    }

    fn of_error(&self, value: &Value) -> Option<Signal> {
        const ERRORS: &[&str] = &[
            "error",
            "errors",
            "errorMessage",
            "failureMessage",
            "failureReason",
            "lastError",
            "validationErrors",
        ];
        let is_set = match value {
            Value::String(text) => !text.is_empty() && parse_bool(value).is_none(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => false,
        };
        if !is_set || !ERRORS.contains(&self.key) || self.path != "status" {
            return None;
        }
        let first = value.get(0).unwrap_or(value);
        let detail = first
            .as_str()
            .or_else(|| status_message(first))
            .unwrap_or("it is set");
        Some(Signal::Unhealthy(Finding::progressing(
            "Error",
            format!("status.{}: {detail}", self.key),
        )))
    }
}
