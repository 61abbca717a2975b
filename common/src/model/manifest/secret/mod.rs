//! The values of Secrets: checked here so that no API server has to quote a bad one, and hidden from viewers.
//!
//! A Secret with a slip in it holds real values too. So whatever was meant as one counts as one, and all of it is
//! hidden but the few fields that are known to be harmless.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Map, Value};
use strsim::osa_distance;
use towline_proto::v1::Match;

use super::{masking::Path, split_api_version};
use crate::model::text::{glob, quote};

pub const REDACTED: &str = "<redacted by towline>";
const DATA_FIELDS: [&str; 2] = ["data", "stringData"];
/// A real Secret has no status, and a custom kind that is taken for one needs it for its health.
const VISIBLE_FIELDS: [&str; 6] = [
    "apiVersion",
    "kind",
    "metadata",
    "type",
    "immutable",
    "status",
];
/// Not the annotations, as some tools copy the whole object there.
const VISIBLE_METADATA: [&str; 14] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// Decodes as the API server does, which lets line breaks and stray trailing bits pass.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

pub(super) fn check(secret: &Value) -> Result<(), String> {
    const IS_REDACTED: &str = "is a redaction, not the real value; read the Work as an editor";
    if let Some((key, _)) = secret["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten()
        .find(|(_, value)| *value == REDACTED)
    {
        return Err(format!(
            "metadata.annotations[{}] {IS_REDACTED}",
            quote(key)
        ));
    }
    for field in DATA_FIELDS {
        let values = match &secret[field] {
            Value::Null => continue,
            Value::Object(values) => values,
            _ => return Err(format!("{field} must be a map of strings")),
        };
        if values.keys().any(|key| key_may_hold_value(key)) {
            return Err(format!(
                "a key of {field} has a space, : or = in it; write each as `KEY: VALUE`"
            ));
        }
        for (key, value) in values {
            let problem = match value {
                Value::String(text) if text == REDACTED => IS_REDACTED,
                Value::String(text) if field == "data" && decode_base64(text).is_none() => {
                    "is not base64; use stringData for plain text"
                }
                Value::String(_) | Value::Null => continue,
                _ => "must be a string; quote it",
            };
            return Err(format!("{field}[{}] {problem}", quote(key)));
        }
    }
    Ok(())
}

/// Says what is amiss with a Secret. Its cluster's own words for that would be withheld, as they may quote a value.
pub(super) fn mistake_warning(object: &Value) -> Option<String> {
    let group = split_api_version(object["apiVersion"].as_str()?).0;
    if !is_secret(object) || is_custom_group(group) {
        return None;
    }
    if object["apiVersion"] != "v1" || object["kind"] != "Secret" {
        return Some(
            "if this is meant as a Secret, it needs `apiVersion: v1` and `kind: Secret`".into(),
        );
    }
    let is_known = |field: &str| VISIBLE_FIELDS.contains(&field) || DATA_FIELDS.contains(&field);
    let unknown = object.as_object()?.keys().find(|field| !is_known(field))?;
    let field = if key_may_hold_value(unknown) {
        "one of these fields".into()
    } else {
        quote(unknown)
    };
    Some(format!(
        "a Secret does not have {field}; its values go in data or stringData"
    ))
}

/// In YAML, `{password:hunter2}` and `{password=hunter2}` are each one key.
fn key_may_hold_value(key: &str) -> bool {
    key.contains(|letter: char| letter.is_whitespace() || matches!(letter, ':' | '='))
}

/// Whether `text` is `word`, but for case, punctuation and one mistyped letter.
fn resembles(text: &str, word: &str) -> bool {
    if text.len() > 2 * word.len() {
        return false;
    }
    let letters = text
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_lowercase());
    osa_distance(&letters.collect::<String>(), word) <= 1
}

pub fn is_secret_kind(kind: &str) -> bool {
    resembles(kind, "secret") || resembles(kind, "secretlist")
}

/// No other built-in kind has such a field.
pub fn is_string_data_field(field: &str) -> bool {
    resembles(field, "stringdata")
}

pub fn is_data_field(field: &str) -> bool {
    resembles(field, "data") || is_string_data_field(field)
}

fn is_custom_group(group: &str) -> bool {
    group.contains('.') && !group.ends_with("k8s.io") && !group.ends_with("kubernetes.io")
}

/// Whether `object` is a Secret, or was meant as one.
pub fn is_secret(object: &Value) -> bool {
    let Some(fields) = object.as_object() else {
        return false;
    };
    let kind = object["kind"].as_str().unwrap_or_default();
    let group = split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
    let has_data = || fields.keys().any(|field| is_data_field(field));
    if is_secret_kind(kind) {
        // The operators of several clouds have a kind of this name, whose spec only refers to a value.
        return !is_custom_group(group) || !fields.contains_key("spec") || has_data();
    }
    let has_secret_type = object["type"]
        .as_str()
        .is_some_and(|it| it == "Opaque" || it.starts_with("kubernetes.io/"));
    // Only ConfigMaps and Secrets have data in the core group. The items of a server's list come without a kind.
    let is_mistyped =
        group.is_empty() && !kind.is_empty() && !resembles(kind, "configmap") && has_data();
    has_secret_type || is_mistyped || fields.keys().any(|field| is_string_data_field(field))
}

/// A whole Secret inside another object, such as a template or a mistyped List. A reference to one is none.
fn is_embedded_secret(value: &Value) -> bool {
    let Some(kind) = value["kind"].as_str() else {
        return false;
    };
    let has = |is_wanted: fn(&str) -> bool| {
        value
            .as_object()
            .into_iter()
            .flatten()
            .any(|(field, _)| is_wanted(field))
    };
    let is_whole = value["metadata"].is_object() || has(is_data_field);
    is_whole && is_secret(value) && (is_secret_kind(kind) || has(is_string_data_field))
}

/// Whether all below this path in a Secret is hidden.
pub fn is_hidden(path: &[impl AsRef<str>]) -> bool {
    match path {
        [] => false,
        [first, second, ..] if first.as_ref() == "metadata" => {
            !VISIBLE_METADATA.contains(&second.as_ref())
        }
        [first, ..] => !VISIBLE_FIELDS.contains(&first.as_ref()),
    }
}

/// The hidden fields of `object` if it is a Secret, and otherwise of those inside it.
pub(super) fn hidden_paths(object: &Value) -> Vec<Path> {
    if is_secret(object) {
        own_paths(object)
    } else {
        embedded_paths(object)
    }
}

fn own_paths(secret: &Value) -> Vec<Path> {
    let keys = |map: &Value| {
        map.as_object()
            .into_iter()
            .flat_map(Map::keys)
            .cloned()
            .collect::<Vec<_>>()
    };
    let top = keys(secret)
        .into_iter()
        .chain(DATA_FIELDS.map(String::from))
        .map(|field| vec![field]);
    let metadata = keys(&secret["metadata"])
        .into_iter()
        .map(|field| vec!["metadata".into(), field]);
    top.chain(metadata)
        .filter(|path: &Path| is_hidden(path))
        .collect()
}

fn embedded_paths(value: &Value) -> Vec<Path> {
    let mut all = Vec::new();
    let mut add = |step: &dyn ToString, child| {
        let paths = embedded_paths(child).into_iter();
        all.extend(paths.map(|path| [vec![step.to_string()], path].concat()));
    };
    match value {
        Value::Object(_) if is_embedded_secret(value) => return own_paths(value),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| add(key, field)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                match item["name"].as_str() {
                    Some(name) => add(&name, item),
                    None => add(&index, item),
                }
            }
        }
        _ => {}
    }
    all
}

/// Hides the values of `object` if it is a Secret, which it returns, and otherwise of those inside it.
pub fn redact(object: &mut Value) -> bool {
    replace_hidden(object, &|_| REDACTED.into())
}

/// Turns each hidden value into a string, as only those are masked.
pub(super) fn stringify_hidden(object: &mut Value) {
    replace_hidden(object, &|value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    });
}

/// Hides the values of the Secrets inside `value`, which need not be an object itself.
pub fn redact_embedded(value: &mut Value) {
    replace_embedded(value, &|_| REDACTED.into());
}

/// Hides all of a value that belongs in a Secret, but for its keys.
pub fn hide(value: &mut Value) {
    replace_all(value, &|_| REDACTED.into());
}

type Replacement<'a> = &'a dyn Fn(&Value) -> String;

fn replace_hidden(object: &mut Value, replacement: Replacement<'_>) -> bool {
    let is_secret = is_secret(object);
    if is_secret {
        replace_own(object, replacement);
    } else {
        replace_embedded(object, replacement);
    }
    is_secret
}

fn replace_own(secret: &mut Value, replacement: Replacement<'_>) {
    let Value::Object(fields) = secret else {
        return;
    };
    hide_swallowed_values(fields);
    for (field, value) in fields {
        match value {
            Value::Object(metadata) if field == "metadata" => {
                hide_swallowed_values(metadata);
                let hidden = metadata
                    .iter_mut()
                    .filter(|(key, _)| is_hidden(&["metadata", key.as_str()]));
                hidden.for_each(|(_, value)| replace_all(value, replacement));
            }
            _ if is_hidden(&[field]) => replace_all(value, replacement),
            _ => {}
        }
    }
}

fn replace_embedded(value: &mut Value, replacement: Replacement<'_>) {
    if is_embedded_secret(value) {
        return replace_own(value, replacement);
    }
    match value {
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_embedded(field, replacement)),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_embedded(item, replacement)),
        _ => {}
    }
}

fn replace_all(value: &mut Value, replacement: Replacement<'_>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            hide_swallowed_values(fields);
            fields
                .values_mut()
                .for_each(|field| replace_all(field, replacement));
        }
        _ => *value = replacement(value).into(),
    }
}

/// Takes out the keys that may have a value in them.
pub fn hide_swallowed_values(fields: &mut Map<String, Value>) {
    let before = fields.len();
    fields.retain(|key, _| !key_may_hold_value(key));
    if fields.len() < before {
        fields.insert(REDACTED.into(), Value::Null);
    }
}

/// Whatever the manifests are now: an override outlives the Secret that it was written for. One with a slip in its
/// group or its kind matches nothing, and holds the values all the same.
pub fn may_reach_secret(matcher: &Match) -> bool {
    matcher.kind.is_empty()
        || glob(&matcher.kind.to_ascii_lowercase(), "secret")
        || is_secret_kind(&matcher.kind)
}

#[cfg(test)]
mod tests;
