//! Checks a Secret before it is stored, so that no API server has to quote a bad value.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use super::{
    detect::{DATA_FIELDS, VISIBLE_FIELDS, is_custom_group, is_secret, key_may_hold_value, keys},
    redact::REDACTED,
};
use crate::model::{manifest::object::split_api_version, text::quote};

/// What is wrong with a Secret. No variant carries a value.
#[derive(Debug, thiserror::Error)]
pub(in crate::model::manifest) enum SecretError {
    #[error("{field} must be a map of strings")]
    NotAMap { field: &'static str },
    #[error("a key of {field} has a space, : or = in it; write each as `KEY: VALUE`")]
    ValueInKey { field: &'static str },
    #[error("{field}[{}] {problem}", quote(key))]
    Entry {
        field: &'static str,
        key: String,
        problem: EntryProblem,
    },
}

#[derive(Debug, thiserror::Error)]
pub(in crate::model::manifest) enum EntryProblem {
    #[error("is a redaction, not the real value; read the Work as an editor")]
    Redacted,
    #[error("is not base64; use stringData for plain text")]
    NotBase64,
    #[error("must be a string; quote it")]
    NotAString,
}

/// Decodes as the API server does, which lets line breaks and stray trailing bits pass.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

pub(in crate::model::manifest) fn check(secret: &Value) -> Result<(), SecretError> {
    if let Value::Object(annotations) = &secret["metadata"]["annotations"]
        && let Some((key, _)) = annotations.iter().find(|(_, value)| *value == REDACTED)
    {
        return Err(SecretError::Entry {
            field: "metadata.annotations",
            key: key.clone(),
            problem: EntryProblem::Redacted,
        });
    }
    for field in DATA_FIELDS {
        check_data(field, &secret[field])?;
    }
    Ok(())
}

fn check_data(field: &'static str, data: &Value) -> Result<(), SecretError> {
    let entries = match data {
        Value::Null => return Ok(()),
        Value::Object(entries) => entries,
        _ => return Err(SecretError::NotAMap { field }),
    };
    if keys(data).any(key_may_hold_value) {
        return Err(SecretError::ValueInKey { field });
    }
    for (key, value) in entries {
        let problem = match value {
            Value::String(text) if text == REDACTED => EntryProblem::Redacted,
            Value::String(text) if field == "data" && decode_base64(text).is_none() => {
                EntryProblem::NotBase64
            }
            Value::String(_) | Value::Null => continue,
            _ => EntryProblem::NotAString,
        };
        let key = key.clone();
        return Err(SecretError::Entry {
            field,
            key,
            problem,
        });
    }
    Ok(())
}

/// Says what is amiss with a Secret. Its cluster's own words for that would be withheld, as they
/// may quote a value.
pub(in crate::model::manifest) fn mistake_warning(object: &Value) -> Option<String> {
    let (group, _version) = split_api_version(object["apiVersion"].as_str()?);
    if !is_secret(object) || is_custom_group(group) {
        return None;
    }
    if object["apiVersion"] != "v1" || object["kind"] != "Secret" {
        return Some(
            "if this is meant as a Secret, it needs `apiVersion: v1` and `kind: Secret`".into(),
        );
    }
    let is_known = |field: &str| VISIBLE_FIELDS.contains(&field) || DATA_FIELDS.contains(&field);
    let unknown = keys(object).find(|field| !is_known(field))?;
    let field = if key_may_hold_value(unknown) {
        "one of these fields".into()
    } else {
        quote(unknown)
    };
    Some(format!(
        "a Secret does not have {field}; its values go in data or stringData"
    ))
}
