//! Reads the single fields of a status: phases, flags and errors.

use serde_json::Value;

use super::{
    Sign, Subject,
    conditions::truth,
    status_message,
    tone::{Tone, Words},
};
use crate::executor::decide::object::finding::Finding;

const PHASES: &str = "compliance compliant health phase result stage state status";
/// With one of these before it, a phase is still that of the whole object.
const WHOLE: &str = "app application cluster current lifecycle overall printable provisioning";
/// A field with one of these in its name is about another time, or a side matter.
pub(super) const ELSEWHERE: &str = "backup backups deprecated desired events expected history initial old previous \
    requested savepoint schedule spec target template";
const GOOD_FLAGS: &str = "accepted applied available deployed healthy ok ready reconciled succeeded success \
    successful synced valid";

pub(super) fn is_phase(name: &Words) -> bool {
    name.ends_with(PHASES) && !name.has(ELSEWHERE)
}

/// Whether the field speaks of the whole object, and so counts even beside a `Ready` condition.
pub(super) fn is_main(name: &Words) -> bool {
    name.is("health phase state status")
        || name.len() == 2 && name.starts_with(WHOLE) && is_phase(name)
}

/// One field of `holder`, which is at `path`.
pub(super) struct Field<'a> {
    pub(super) holder: &'a Value,
    pub(super) path: &'a str,
    pub(super) key: &'a str,
    pub(super) name: Words,
}

impl Field<'_> {
    pub(super) fn sign(&self, subject: &Subject<'_>) -> Option<Sign> {
        let value = &self.holder[self.key];
        match value.as_str() {
            Some(written) if is_phase(&self.name) && truth(value).is_none() => {
                self.of_phase(written, subject)
            }
            _ => self.of_flag(value).or_else(|| self.of_error(value)),
        }
    }

    fn bad(&self, reason: &'static str, what: &str) -> Sign {
        let said = status_message(self.holder)
            .map(|words| format!(": {words}"))
            .unwrap_or_default();
        Sign::Bad(Finding::progressing(
            reason,
            format!("{}.{} {what}{said}", self.path, self.key),
        ))
    }

    fn of_phase(&self, written: &str, subject: &Subject<'_>) -> Option<Sign> {
        let is_main = is_main(&self.name);
        let is_whole = is_main && self.path == "status";
        let bad = |reason| Some(self.bad(reason, &format!("is {written}")));
        match Tone::of(written, subject.is_task) {
            // As a phase, each is the first of several. As a state, it is often the only good one.
            Tone::Good
                if is_whole
                    && self.name.ends_with("phase")
                    && Words::of(written).is("accepted created") =>
            {
                Some(Sign::Doubt)
            }
            Tone::Good if is_main => Some(Sign::Proof),
            Tone::Good => Some(Sign::Hint),
            Tone::Bad => bad("NotReady"),
            Tone::Paused if is_whole => bad("Paused"),
            Tone::Idle if is_whole => bad("NotReady"),
            Tone::Paused => Some(Sign::Doubt),
            Tone::Idle | Tone::Unknown => (is_whole && !written.is_empty()).then_some(Sign::Doubt),
        }
    }

    fn of_flag(&self, value: &Value) -> Option<Sign> {
        let is_set = truth(value)?;
        let is_plain = self.name.len() == 1 || self.name.len() == 2 && self.name.starts_with("is");
        if is_plain && self.name.ends_with(GOOD_FLAGS) || self.key == "readyToUse" {
            return Some(if is_set {
                Sign::Proof
            } else {
                self.bad("NotReady", "is false")
            });
        }
        if is_plain
            && self
                .name
                .ends_with("complete completed created installed provisioned")
        {
            return Some(if is_set { Sign::Hint } else { Sign::Doubt });
        }
        (is_set && is_plain && self.name.ends_with("degraded error failed"))
            .then(|| self.bad("NotReady", "is true"))
    }

    fn of_error(&self, value: &Value) -> Option<Sign> {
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
            Value::String(text) => !text.is_empty() && truth(value).is_none(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => false,
        };
        if !is_set || !ERRORS.contains(&self.key) || self.path != "status" {
            return None;
        }
        let first = value.get(0).unwrap_or(value);
        let said = first
            .as_str()
            .or_else(|| status_message(first))
            .unwrap_or("it is set");
        Some(Sign::Bad(Finding::progressing(
            "Error",
            format!("status.{}: {said}", self.key),
        )))
    }
}
