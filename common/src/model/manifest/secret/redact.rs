//! Replaces the hidden values of Secrets.

use serde_json::{Map, Value};

use super::detect::{is_embedded_secret, is_hidden, is_secret, key_may_hold_value};

/// What a viewer sees in place of a secret value.
pub const REDACTED: &str = "<redacted by towline>";

/// Hides the values of `object` if it is a Secret, and otherwise of those inside it. Returns
/// whether it is one itself.
pub fn redact(object: &mut Value) -> bool {
    replace_hidden(object, &|_| REDACTED.into())
}

/// Turns each hidden value into a string, as only those are masked.
pub(in crate::model::manifest) fn stringify_hidden(object: &mut Value) {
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
pub fn redact_all(value: &mut Value) {
    replace_all(value, &|_| REDACTED.into());
}

/// Gives the text that takes the place of a hidden value.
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
    redact_keys_with_values(fields);
    for (field, value) in fields {
        match value {
            Value::Object(metadata) if field == "metadata" => {
                redact_keys_with_values(metadata);
                for (key, value) in metadata {
                    if is_hidden(&["metadata", key.as_str()]) {
                        replace_all(value, replacement);
                    }
                }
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
        Value::Object(fields) => {
            for field in fields.values_mut() {
                replace_embedded(field, replacement);
            }
        }
        Value::Array(items) => {
            for item in items {
                replace_embedded(item, replacement);
            }
        }
        _ => {}
    }
}

fn replace_all(value: &mut Value, replacement: Replacement<'_>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            redact_keys_with_values(fields);
            for field in fields.values_mut() {
                replace_all(field, replacement);
            }
        }
        _ => *value = replacement(value).into(),
    }
}

/// Takes out the keys that may have a value in them.
pub fn redact_keys_with_values(fields: &mut Map<String, Value>) {
    let before = fields.len();
    fields.retain(|key, _| !key_may_hold_value(key));
    if fields.len() < before {
        fields.insert(REDACTED.into(), Value::Null);
    }
}
