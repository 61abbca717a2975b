//! The values of Secrets: checked here so that no API server has to quote a bad one, and hidden from viewers.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;
use towline_proto::v1::Match;

use crate::text::{glob, quote};

pub const REDACTED: &str = "<redacted by towline>";
const FIELDS: [&str; 2] = ["data", "stringData"];
/// Annotations too, as some tools copy the whole object there.
pub const HIDDEN: [&str; 3] = ["/data", "/stringData", "/metadata/annotations"];

/// Decodes as the API server does, which lets line breaks and stray trailing bits pass.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

pub(super) fn check(secret: &Value) -> Result<(), String> {
    const IS_REDACTED: &str = "is a redaction, not the real value; read the Work as an editor";
    if let Some((key, _)) =
        secret["metadata"]["annotations"].as_object().into_iter().flatten().find(|(_, value)| *value == REDACTED)
    {
        return Err(format!("metadata.annotations[{}] {IS_REDACTED}", quote(key)));
    }
    for field in FIELDS {
        let values = match &secret[field] {
            Value::Null => continue,
            Value::Object(values) => values,
            _ => return Err(format!("{field} must be a map of strings")),
        };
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

pub fn is_secret(object: &Value) -> bool {
    object["kind"] == "Secret" && !object["apiVersion"].as_str().is_some_and(|version| version.contains('/'))
}

/// Hides the values if `object` is a Secret.
pub fn redact(object: &mut Value) -> bool {
    if !is_secret(object) {
        return false;
    }
    for pointer in HIDDEN {
        let values =
            object.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
        values.for_each(|value| *value = REDACTED.into());
    }
    true
}

/// Whatever the manifests are now: an override outlives the Secret that it was written for. One with a slip in its
/// group or in the case of its kind matches nothing, and holds the values all the same.
pub fn may_reach_secret(matcher: &Match) -> bool {
    matcher.kind.is_empty() || glob(&matcher.kind.to_ascii_lowercase(), "secret")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_that_was_meant_for_a_secret_counts_as_one() {
        let reaches = |group: &str, kind: &str| {
            may_reach_secret(&Match { group: Some(group.into()), kind: kind.into(), ..Match::default() })
        };
        assert!(
            [("", "Secret"), ("", "secret"), ("v1", "Secret"), ("core", "S*"), ("", "")]
                .iter()
                .all(|(group, kind)| reaches(group, kind))
        );
        assert!(!reaches("", "ConfigMap") && !reaches("apps", "Deploy*"));
    }
}
