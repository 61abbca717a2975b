//! Suggests a health rule from the shape of a status. It quotes names and single words, and never
//! free text.

use serde_json::Value;
use towline_common::model::manifest::ObjectId;

use super::{conditions::truth, phases::is_phase, tone::Words};

const MAX_WORD_BYTES: usize = 40;
const MAX_TYPE_BYTES: usize = 316;

/// One line of YAML for a Work's `rules`. It is true of `status`, so that to paste it is to accept
/// that status.
pub(super) fn rule(id: &ObjectId, status: &Value) -> String {
    let healthy = expression(status).unwrap_or_else(|| "true".into());
    format!(
        "- {{match: {{group: {}, kind: {}}}, health: {{healthy: \"{healthy}\"}}}}",
        id.group, id.kind
    )
}

/// Digits are left out too, as a token or a password could pass for a word with them.
fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

/// A type is a name, which may have a domain before it: `example.com/Hot`.
fn is_condition_type(text: &str) -> bool {
    (1..=MAX_TYPE_BYTES).contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-./_".contains(c))
}

fn is_field_name(key: &str) -> bool {
    const RESERVED: &str = "as break const continue else false for function if import in let loop namespace null \
        package return true var void while";
    is_word(key) && !super::tone::is_among(RESERVED, key)
}

fn expression(status: &Value) -> Option<String> {
    let fields = || {
        status
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| is_field_name(key))
    };
    let by_phase = || {
        let mut phases = fields().filter(|(key, _)| is_phase(&Words::of(key)));
        phases.find_map(|(key, value)| {
            let phase = value.as_str().filter(|phase| is_word(phase))?;
            Some(format!("object.status.{key} == '{phase}'"))
        })
    };
    let conditions = || status["conditions"].as_array().into_iter().flatten().rev();
    let by_condition = || {
        conditions()
            .filter(|condition| truth(&condition["status"]) == Some(true))
            .find_map(as_it_is)
    };
    let by_flag = || {
        fields().find_map(|(key, value)| (*value == true).then(|| format!("object.status.{key}")))
    };
    let by_generation = || {
        let is_there = status["observedGeneration"].is_number();
        is_there
            .then(|| "object.status.observedGeneration >= object.metadata.generation".to_owned())
    };
    let by_other_condition = || conditions().find_map(as_it_is);
    let by_presence = || {
        fields()
            .find(|(_, value)| !value.is_null())
            .map(|(key, _)| format!("has(object.status.{key})"))
    };
    let by_text = || {
        status
            .as_str()
            .filter(|text| is_word(text))
            .map(|text| format!("object.status == '{text}'"))
    };
    by_phase()
        .or_else(by_condition)
        .or_else(by_flag)
        .or_else(by_other_condition)
        .or_else(by_generation)
        .or_else(by_presence)
        .or_else(by_text)
}

/// Tests that the condition has the status that it has now.
fn as_it_is(condition: &Value) -> Option<String> {
    let kind = condition["type"]
        .as_str()
        .filter(|kind| is_condition_type(kind))?;
    let rest = match &condition["status"] {
        Value::String(status) if is_word(status) => format!(" && c.status == '{status}'"),
        Value::Bool(status) => format!(" && c.status == {status}"),
        Value::Null => String::new(),
        _ => return None,
    };
    Some(format!(
        "object.status.conditions.exists(c, c.type == '{kind}'{rest})"
    ))
}
