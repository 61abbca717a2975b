//! Suggests a health rule from the shape of a status. It quotes names and single words, and never free text.

use serde_json::Value;
use towline_common::manifest::ObjectId;

use super::{phases::is_phase, tone::Words};

const MAX_WORD_BYTES: usize = 40;

/// One line of YAML for a Work's `rules`.
pub(super) fn rule(id: &ObjectId, status: &Value) -> String {
    let healthy = expression(status).unwrap_or_else(|| "true".into());
    format!("- {{match: {{group: {}, kind: {}}}, health: {{healthy: \"{healthy}\"}}}}", id.group, id.kind)
}

/// Digits are left out too, as a token or a password could pass for a word with them.
fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
}

fn is_field_name(key: &str) -> bool {
    const RESERVED: &str = "as break const continue else false for function if import in let loop namespace null \
        package return true var void while";
    is_word(key) && !super::tone::is_among(RESERVED, key)
}

fn expression(status: &Value) -> Option<String> {
    let fields = || status.as_object().into_iter().flatten().filter(|(key, _)| is_field_name(key));
    let by_phase = || {
        let mut phases = fields().filter(|(key, _)| is_phase(&Words::of(key)));
        phases.find_map(|(key, value)| {
            let phase = value.as_str().filter(|phase| is_word(phase))?;
            Some(format!("object.status.{key} == '{phase}'"))
        })
    };
    let by_condition = || {
        let holding = status["conditions"].as_array()?.iter().filter(|condition| condition["status"] == "True");
        let kind = holding.filter_map(|condition| condition["type"].as_str()).rfind(|kind| is_word(kind))?;
        Some(format!("object.status.conditions.exists(c, c.type == '{kind}' && c.status == 'True')"))
    };
    let by_flag = || fields().find_map(|(key, value)| (*value == true).then(|| format!("object.status.{key}")));
    let by_generation = || {
        let is_there = status["observedGeneration"].is_number();
        is_there.then(|| "object.status.observedGeneration == object.metadata.generation".to_owned())
    };
    // That a list of conditions is there says nothing, so the usual one is awaited.
    let by_ready = || {
        let expression = "object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')";
        status["conditions"].is_array().then(|| expression.to_owned())
    };
    let by_presence = || fields().next().map(|(key, _)| format!("has(object.status.{key})"));
    by_phase().or_else(by_condition).or_else(by_flag).or_else(by_ready).or_else(by_generation).or_else(by_presence)
}
