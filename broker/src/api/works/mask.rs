//! The field mask of `PatchWork`: which paths it may have, and what they copy.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor};
use towline_common::model::{AtField, Invalid, proto_json::schema, text::quote};
use towline_proto::v1;

/// What no revision covers.
const PATCHABLE: [[&str; 2]; 4] = [
    ["metadata", "labels"],
    ["spec", "suspend"],
    ["spec", "placement"],
    ["spec", "rollout"],
];
const USAGE: &str =
    "name metadata.labels, spec.suspend, spec.placement or spec.rollout, or a field inside one";
const MAX_PATHS: usize = 256;
const FIELD: &str = "updateMask";

#[derive(Debug, thiserror::Error)]
enum MaskError {
    #[error("it is empty; {USAGE}")]
    Empty,
    #[error("it has more than the limit of {MAX_PATHS} paths")]
    TooLong,
    #[error("a Work has no field {}; {USAGE}", quote(.0))]
    Unknown(String),
    #[error("{} leads into a list; name the whole list", quote(.0))]
    IntoList(String),
    #[error("{} cannot be patched; use ApplyWork, or {USAGE}", quote(.0))]
    NotPatchable(String),
}

/// One path of a mask.
struct Path {
    /// All but the last are messages.
    fields: Vec<FieldDescriptor>,
    /// Of one entry, if the last field is a map.
    key: Option<MapKey>,
}

/// Some fields of a Work, with their new values.
pub(super) struct Patch {
    paths: Vec<Path>,
    values: DynamicMessage,
}

impl Patch {
    pub(super) fn read(paths: &[String], values: &v1::Work) -> Result<Self, Invalid> {
        let root = schema::<v1::Work>().at(FIELD)?;
        Ok(Self {
            paths: read_paths(&root, paths).at(FIELD)?,
            values: to_dynamic(values)?,
        })
    }

    pub(super) fn apply_to(&self, work: &v1::Work) -> Result<v1::Work, Invalid> {
        let mut patched = to_dynamic(work)?;
        for path in &self.paths {
            let key = path.key.as_ref();
            copy(&mut patched, Some(&self.values), &path.fields, key);
        }
        patched.transcode_to().at("work")
    }
}

fn to_dynamic(work: &v1::Work) -> Result<DynamicMessage, Invalid> {
    let mut message = DynamicMessage::new(schema::<v1::Work>().at("work")?);
    message.transcode_from(work).at("work")?;
    Ok(message)
}

fn read_paths(root: &MessageDescriptor, paths: &[String]) -> Result<Vec<Path>, MaskError> {
    if paths.is_empty() {
        return Err(MaskError::Empty);
    }
    if paths.len() > MAX_PATHS {
        return Err(MaskError::TooLong);
    }
    paths.iter().map(|text| read_path(root, text)).collect()
}

/// All that follows the name of a map is one key, as a label's may have dots.
fn read_path(root: &MessageDescriptor, text: &str) -> Result<Path, MaskError> {
    let mut path = Path {
        fields: Vec::new(),
        key: None,
    };
    let mut message = root.clone();
    let mut remaining = text;
    loop {
        let split = remaining.split_once('.');
        let name = split.map_or(remaining, |(name, _)| name);
        let field = message
            .get_field_by_name(name)
            .or_else(|| message.get_field_by_json_name(name))
            .ok_or_else(|| MaskError::Unknown(text.into()))?;
        path.fields.push(field.clone());
        let Some((_, rest)) = split else {
            break;
        };
        match field.kind() {
            _ if field.is_list() => return Err(MaskError::IntoList(text.into())),
            _ if field.is_map() && !rest.is_empty() => {
                path.key = Some(MapKey::String(rest.into()));
                break;
            }
            Kind::Message(inner) => message = inner,
            _ => return Err(MaskError::Unknown(text.into())),
        }
        remaining = rest;
    }
    let start: Vec<_> = path.fields.iter().take(2).map(|it| it.name()).collect();
    if !PATCHABLE.iter().any(|names| start == names) {
        return Err(MaskError::NotPatchable(text.into()));
    }
    Ok(path)
}

/// Clears what `source` lacks. A message on the way is made only if `source` has it.
fn copy(
    target: &mut DynamicMessage,
    source: Option<&DynamicMessage>,
    fields: &[FieldDescriptor],
    key: Option<&MapKey>,
) {
    let Some((field, below)) = fields.split_first() else {
        return;
    };
    let given = source.filter(|source| source.has_field(field));
    let given = given.map(|source| source.get_field(field));
    if given.is_none() && !target.has_field(field) {
        return;
    }
    if !below.is_empty() {
        if let Some(inner) = target.get_field_mut(field).as_message_mut() {
            let given = given.as_ref().and_then(|value| value.as_message());
            copy(inner, given, below, key);
        }
    } else if let Some(key) = key {
        if let Some(entries) = target.get_field_mut(field).as_map_mut() {
            match given.as_ref().and_then(|value| value.as_map()?.get(key)) {
                Some(value) => entries.insert(key.clone(), value.clone()),
                None => entries.remove(key),
            };
        }
    } else if let Some(value) = given {
        target.set_field(field, value.into_owned());
    } else {
        target.clear_field(field);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_common::model::proto_json;

    use super::*;

    fn work(document: Value) -> v1::Work {
        proto_json::read(document).unwrap()
    }

    fn patched(stored: Value, paths: &[&str], values: Value) -> Result<v1::Work, Invalid> {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string()).collect();
        Patch::read(&paths, &work(values))?.apply_to(&work(stored))
    }

    #[test]
    fn a_path_sets_or_clears_its_own_field_and_no_other() {
        let stored = json!({
            "metadata": {"labels": {"example.com/team": "a", "old": "x", "kept": "y"}},
            "spec": {"suspend": true, "rollout": {"deadline": "1m", "maxFailures": "2"}},
        });
        let values = json!({
            "metadata": {"labels": {"example.com/team": "b", "unnamed": "z"}},
            "spec": {"rollout": {"maxConcurrent": "3"}, "placement": {"count": 0}},
        });
        let paths = [
            "metadata.labels.example.com/team",
            "metadata.labels.old",
            "spec.suspend",
            "spec.rollout.maxConcurrent",
            "spec.rollout.max_failures",
            "spec.placement.count",
        ];
        let expected = json!({
            "metadata": {"labels": {"example.com/team": "b", "kept": "y"}},
            "spec": {
                "rollout": {"deadline": "1m", "maxConcurrent": "3"},
                "placement": {"count": 0},
            },
        });
        assert_eq!(patched(stored, &paths, values), Ok(work(expected)));
    }

    #[test]
    fn clearing_a_field_of_an_absent_message_does_not_make_that() {
        let stored = json!({"spec": {"placement": {"clusters": ["a"]}}});
        let paths = [
            "spec.rollout.deadline",
            "spec.placement.selector.match_labels.env",
        ];
        assert_eq!(patched(stored.clone(), &paths, json!({})), Ok(work(stored)));
    }

    #[test]
    fn a_path_that_cannot_be_patched_is_named() {
        for (path, why) in [
            ("spec.suspnd", "no field"),
            ("spec.suspend.more", "no field"),
            ("metadata.labels.", "no field"),
            ("*", "no field"),
            ("spec.rollout.stages.0", "list"),
            ("spec", "ApplyWork"),
            ("spec.manifests", "ApplyWork"),
            ("metadata.name", "ApplyWork"),
        ] {
            let refusal = patched(json!({}), &[path], json!({}))
                .unwrap_err()
                .to_string();
            assert!(refusal.contains(path) && refusal.contains(why), "{refusal}");
        }
    }
}
