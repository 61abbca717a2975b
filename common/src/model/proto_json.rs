//! Reads the JSON and YAML documents that users write as protobuf messages.

use prost::{Message, Name};
use prost_reflect::MessageDescriptor;
use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use crate::model::manifest;

// Protobuf's JSON takes a field under either of its names.
const PATCH_FIELDS: &[&str] = &[
    "mergePatch",
    "merge_patch",
    "jsonPatch",
    "json_patch",
    "strategicMergePatch",
    "strategic_merge_patch",
    "values",
];
const LIMIT_FIELDS: &[&str] = &[
    "maxConcurrent",
    "max_concurrent",
    "maxFailures",
    "max_failures",
    "minHealthy",
    "min_healthy",
];
/// As text, a number without a unit is refused in the words for a duration.
const DURATION_FIELDS: &[&str] = &[
    "deadline",
    "soak",
    "failoverAfter",
    "failover_after",
    "rescheduleAfter",
    "reschedule_after",
    "failoverUnhealthyAfter",
    "failover_unhealthy_after",
    "failBackAfter",
    "fail_back_after",
];

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("there is no schema for {0}")]
    NoSchema(&'static str),
    #[error(transparent)]
    Transcode(#[from] prost::DecodeError),
    #[error("{problem}")]
    AtRoot { problem: String },
    #[error("{path}: {problem}")]
    AtField { path: Path, problem: String },
}

pub fn schema<M: Name>() -> Result<MessageDescriptor, DocumentError> {
    towline_proto::descriptor::<M>().ok_or(DocumentError::NoSchema(M::NAME))
}

/// Refuses unknown fields, naming their path.
pub fn read<M: Message + Name + Default>(mut value: Value) -> Result<M, DocumentError> {
    stringify_fields(&mut value);
    let mut track = serde_path_to_error::Track::new();
    let deserializer = serde_path_to_error::Deserializer::new(value, &mut track);
    let mut problem = match schema::<M>()?.deserialize(deserializer) {
        Ok(message) => return Ok(message.transcode_to()?),
        Err(error) => error.to_string(),
    };
    let path = track.path();
    // serde's errors are only text, so there is no kind to match on.
    if problem.starts_with("unrecognized field")
        && let Some(names) = field_names(schema::<M>()?, &path)
    {
        problem = format!("{problem}; the fields here are {names}");
    }
    if path.iter().next().is_none() {
        return Err(DocumentError::AtRoot { problem });
    }
    Err(DocumentError::AtField { path, problem })
}

/// Of the message that `path` leads to.
fn field_names(root: MessageDescriptor, path: &Path) -> Option<String> {
    let mut message = root;
    for segment in path {
        if let Segment::Map { key } = segment {
            let field = message
                .get_field_by_json_name(key)
                .or_else(|| message.get_field_by_name(key))?;
            message = field.kind().as_message()?.clone();
        }
    }
    let names: Vec<_> = message
        .fields()
        .map(|field| field.json_name().to_owned())
        .collect();
    Some(names.join(", "))
}

/// A Work's patches, limits and durations are strings on the wire, and structure and numbers to
/// those who write them.
fn stringify_fields(work: &mut Value) {
    for patch in patches(work) {
        if !patch.is_string() && !patch.is_null() {
            *patch = patch.to_string().into();
        }
    }
    for pointer in ["/spec/placement", "/spec/rollout"] {
        if let Some(parent) = work.pointer_mut(pointer) {
            stringify_numbers(parent);
        }
    }
    let headroom = work
        .pointer_mut("/spec/headroom")
        .and_then(Value::as_object_mut);
    for amount in headroom
        .into_iter()
        .flat_map(|it| it.values_mut())
        .filter(|it| it.is_number())
    {
        *amount = amount.to_string().into();
    }
    for stage in items(work, "/spec/rollout/stages") {
        stringify_numbers(stage);
    }
}

fn stringify_numbers(parent: &mut Value) {
    for names in [LIMIT_FIELDS, DURATION_FIELDS] {
        for field in fields(parent, names) {
            if field.is_number() {
                *field = field.to_string().into();
            }
        }
    }
}

/// Turns a Work's manifests and patches back into structure. Text that holds no one object or list
/// stays text.
pub fn as_structure(work: &mut Value) {
    for manifest in items(work, "/spec/manifests") {
        if let Some(text) = manifest.as_str()
            && let Ok(object) = serde_json::from_str(text)
        {
            *manifest = object;
        }
    }
    for patch in patches(work) {
        if let Some(structure) = patch.as_str().and_then(parse_structure) {
            *patch = structure;
        }
    }
}

fn parse_structure(text: &str) -> Option<Value> {
    let value = match serde_json::from_str(text) {
        Ok(json) => json,
        Err(_) => only_document(text)?,
    };
    (value.is_object() || value.is_array()).then_some(value)
}

fn only_document(text: &str) -> Option<Value> {
    let mut documents = manifest::documents(text);
    let first = documents.next()?.ok()?;
    documents.next().is_none().then_some(first.value)
}

/// A chart's values count as one.
fn patches(work: &mut Value) -> Vec<&mut Value> {
    let mut patches = Vec::new();
    let spec = work.get_mut("spec").and_then(Value::as_object_mut);
    for (name, field) in spec.into_iter().flatten() {
        match name.as_str() {
            "overrides" => {
                patches.extend(items(field, "").flat_map(|entry| fields(entry, PATCH_FIELDS)));
            }
            "from" => patches.extend(field.pointer_mut("/helm/values")),
            _ => {}
        }
    }
    patches
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value
        .pointer_mut(pointer)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn fields<'a>(
    parent: &'a mut Value,
    names: &'static [&str],
) -> impl Iterator<Item = &'a mut Value> {
    let all = parent.as_object_mut().into_iter().flatten();
    all.filter(|(name, _)| names.contains(&name.as_str()))
        .map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_proto::v1;

    use super::*;

    fn spec(spec: Value) -> Result<v1::WorkSpec, DocumentError> {
        Ok(read::<v1::Work>(json!({"spec": spec}))?
            .spec
            .unwrap_or_default())
    }

    #[test]
    fn a_limit_may_be_a_number() {
        let rollout =
            json!({"maxConcurrent": "20%", "max_failures": 0, "stages": [{"minHealthy": 2}]});
        let rollout = spec(json!({"rollout": rollout})).unwrap().rollout.unwrap();
        assert_eq!([rollout.max_concurrent, rollout.max_failures], ["20%", "0"]);
        assert_eq!(rollout.stages[0].min_healthy, "2");
        assert!(
            spec(json!({"rollout": {"maxFailures": [1]}}))
                .unwrap_err()
                .to_string()
                .starts_with("spec.rollout.maxFailures:")
        );
    }

    #[test]
    fn a_duration_without_a_unit_is_left_to_the_check_of_durations() {
        let read =
            spec(json!({"placement": {"failoverAfter": 5}, "rollout": {"deadline": 20}})).unwrap();
        assert_eq!(
            [
                read.placement.unwrap().failover_after,
                read.rollout.unwrap().deadline
            ],
            ["5", "20"]
        );
    }

    #[test]
    fn a_misspelt_field_is_shown_beside_the_right_ones() {
        let error = spec(json!({"rollout": {"stages": [{"saok": "5m"}]}})).unwrap_err();
        assert!(
            error.to_string().contains("'saok'") && error.to_string().contains("minHealthy, soak"),
            "{error}"
        );
    }

    #[test]
    fn a_patch_keeps_its_nulls_and_big_integers() {
        let patch =
            json!({"spec": {"big": 9_007_199_254_740_993_u64, "gone": null, "maxConcurrent": 1}});
        let text = spec(json!({"overrides": [{"mergePatch": patch}]}))
            .unwrap()
            .overrides
            .remove(0)
            .merge_patch;
        let texts = json!([{"mergePatch": text}, {"jsonPatch": "- op: remove"}, {"mergePatch": "a: 1\n---\nb: 2"}]);
        let mut work = json!({"spec": {"overrides": texts}});
        as_structure(&mut work);
        let expected = json!([{"mergePatch": patch}, {"jsonPatch": [{"op": "remove"}]}, texts[2]]);
        assert_eq!(work["spec"]["overrides"], expected);
    }
}
