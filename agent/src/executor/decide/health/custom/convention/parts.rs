//! Reads what is nested in a status and has conditions, a phase or counts of its own, such as a
//! route's parent.

use serde_json::Value;
use towline_common::model::states::ObjectState;

use super::{
    Signal, Subject, conditions, counts,
    fields::{UNRELATED, fields_of},
    words::Words,
};
use crate::executor::decide::object::finding::Finding;

/// Bounds the work on a status that lists thousands of things.
const MAX_PARTS: usize = 256;

/// A JSON object inside a status.
struct StatusPart<'a> {
    path: String,
    value: &'a Value,
}

pub(super) fn signals(status: &Value, subject: &Subject<'_>) -> Vec<Signal> {
    let mut signals = Vec::new();
    for StatusPart { path, value } in parts_of(status) {
        for condition in conditions::current(value) {
            signals.extend(condition.signal(subject));
        }
        for field in fields_of(value, &path) {
            signals.extend(field.signal(subject));
        }
        if !subject.runs_once() {
            signals.extend(counts::pairs(value, &path));
        }
    }
    signals.into_iter().map(weaken).collect()
}

/// A part can neither prove that the whole is well, nor make it fail.
fn weaken(signal: Signal) -> Signal {
    match signal {
        Signal::Healthy => Signal::LikelyHealthy,
        Signal::Unhealthy(finding) => Signal::Unhealthy(Finding {
            state: ObjectState::Progressing,
            ..finding
        }),
        other => other,
    }
}

fn parts_of(status: &Value) -> impl Iterator<Item = StatusPart<'_>> {
    let fields = status.as_object().into_iter().flatten();
    fields
        .filter(|(key, _)| may_hold_parts(key))
        .flat_map(|(key, value)| with_children(key, value))
        .filter(|part| part.value.is_object())
        .take(MAX_PARTS)
}

fn may_hold_parts(key: &str) -> bool {
    let name = Words::of(key);
    !name.has(UNRELATED) && !name.is("conditions") && key != "atProvider"
}

/// A field of the status, and then its items or its members.
fn with_children<'a>(key: &'a str, value: &'a Value) -> impl Iterator<Item = StatusPart<'a>> {
    let itself = StatusPart {
        path: format!("status.{key}"),
        value,
    };
    let items = value.as_array().into_iter().flatten();
    let items = items.enumerate().map(move |(index, value)| StatusPart {
        path: format!("status.{key}[{index}]"),
        value,
    });
    let members = value.as_object().into_iter().flatten();
    let members = members
        .filter(|(name, _)| !Words::of(name).has(UNRELATED))
        .map(move |(name, value)| StatusPart {
            path: format!("status.{key}.{name}"),
            value,
        });
    std::iter::once(itself).chain(items).chain(members)
}
