//! Reads the fields and conditions that statuses have in common.

use serde_json::Value;

use crate::executor::decide::object::finding::{Finding, NOT_OBSERVED};

pub(super) fn number(value: &Value) -> u32 {
    value
        .as_u64()
        .map_or(0, |number| u32::try_from(number).unwrap_or(u32::MAX))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == kind)
}

pub(super) fn condition_is<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    condition(object, kind).filter(|condition| condition["status"] == status)
}

/// Some controllers write it as text, and some definitions default it to -1. A hash says nothing.
pub(super) fn generation(observed: &Value) -> Option<i64> {
    observed
        .as_i64()
        .or_else(|| observed.as_str()?.parse().ok())
}

pub(super) fn is_behind(object: &Value, observed: &Value) -> bool {
    let observed = generation(observed);
    observed
        .zip(object["metadata"]["generation"].as_i64())
        .is_some_and(|(observed, generation)| observed < generation)
}

pub(super) fn not_observed() -> Finding {
    Finding::progressing(
        NOT_OBSERVED,
        "its controller has not yet seen the latest change",
    )
}

/// What a condition or a container says of itself.
pub(super) struct Explanation {
    pub(super) reason: String,
    pub(super) message: String,
}

/// `fallback` stands in for a reason that is missing.
pub(super) fn explanation(source: &Value, fallback: &str) -> Explanation {
    let reason = source["reason"]
        .as_str()
        .filter(|reason| !reason.is_empty());
    Explanation {
        reason: reason.unwrap_or(fallback).into(),
        message: text(&source["message"]).into(),
    }
}

pub(super) fn progressing(why: Explanation) -> Finding {
    Finding::progressing(why.reason, why.message)
}

pub(super) fn failed(why: Explanation) -> Finding {
    Finding::failed(why.reason, why.message)
}
