//! Suggests a health rule from the shape of a status. It quotes names and single words, and never
//! free text.

use serde_json::Value;
use towline_common::model::manifest::ObjectId;

use super::{
    conditions::parse_bool,
    fields::is_phase,
    words::{Words, is_listed},
};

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
    const RESERVED: &str = "as break const continue else false for function if import in let loop \
        namespace null package return true var void while";
    is_word(key) && !is_listed(RESERVED, key)
}

/// The CEL test that says the most, of those that the status allows.
fn expression(status: &Value) -> Option<String> {
    by_phase(status)
        .or_else(|| by_true_condition(status))
        .or_else(|| by_flag(status))
        .or_else(|| conditions(status).find_map(condition_test))
        .or_else(|| by_generation(status))
        .or_else(|| by_presence(status))
        .or_else(|| by_text(status))
}

/// Those that CEL can name.
fn fields(status: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let all = status.as_object().into_iter().flatten();
    all.filter(|(key, _)| is_field_name(key))
}

/// The last first.
fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten().rev()
}

fn by_phase(status: &Value) -> Option<String> {
    for (key, value) in fields(status) {
        if is_phase(&Words::of(key))
            && let Some(phase) = value.as_str()
            && is_word(phase)
        {
            return Some(format!("object.status.{key} == '{phase}'"));
        }
    }
    None
}

fn by_true_condition(status: &Value) -> Option<String> {
    conditions(status)
        .filter(|condition| parse_bool(&condition["status"]) == Some(true))
        .find_map(condition_test)
}

fn by_flag(status: &Value) -> Option<String> {
    let (key, _) = fields(status).find(|(_, value)| **value == true)?;
    Some(format!("object.status.{key}"))
}

fn by_generation(status: &Value) -> Option<String> {
    let test = "object.status.observedGeneration >= object.metadata.generation";
    status["observedGeneration"]
        .is_number()
        .then(|| test.to_owned())
}

fn by_presence(status: &Value) -> Option<String> {
    let (key, _) = fields(status).find(|(_, value)| !value.is_null())?;
    Some(format!("has(object.status.{key})"))
}

fn by_text(status: &Value) -> Option<String> {
    let text = status.as_str().filter(|text| is_word(text))?;
    Some(format!("object.status == '{text}'"))
}

/// Tests that the condition has the status that it has now.
fn condition_test(condition: &Value) -> Option<String> {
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
