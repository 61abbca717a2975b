//! Tells which objects are Secrets, or were meant as one, and which of their fields are hidden.

use serde_json::{Map, Value};
use strsim::osa_distance;
use towline_proto::v1::Match;

use crate::model::{manifest::object::split_api_version, text::glob};

pub(super) const DATA_FIELDS: [&str; 2] = ["data", "stringData"];
/// A real Secret has no status, and a custom kind that is taken for one needs it for its health.
pub(super) const VISIBLE_FIELDS: [&str; 6] = [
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

/// In YAML, `{password:hunter2}` and `{password=hunter2}` are each one key.
pub(super) fn key_may_hold_value(key: &str) -> bool {
    key.contains(|letter: char| letter.is_whitespace() || matches!(letter, ':' | '='))
}

/// Whether `text` is `word`, but for case, punctuation and one mistyped letter.
fn resembles(text: &str, word: &str) -> bool {
    if text.len() > 2 * word.len() || text.len() + 1 < word.len() {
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

/// Whether the API group is not one of Kubernetes' own.
pub(super) fn is_custom_group(group: &str) -> bool {
    group.contains('.') && !group.ends_with("k8s.io") && !group.ends_with("kubernetes.io")
}

/// Whether `object` is a Secret, or was meant as one.
pub fn is_secret(object: &Value) -> bool {
    let Some(fields) = object.as_object() else {
        return false;
    };
    let kind = object["kind"].as_str().unwrap_or_default();
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, _version) = split_api_version(api_version);
    let has_data = || fields.keys().any(|field| is_data_field(field));
    if is_secret_kind(kind) {
        // The operators of several clouds have a kind of this name, whose spec only refers to a
        // value.
        return !is_custom_group(group) || !fields.contains_key("spec") || has_data();
    }
    let has_secret_type = object["type"]
        .as_str()
        .is_some_and(|name| name == "Opaque" || name.starts_with("kubernetes.io/"));
    // Only ConfigMaps and Secrets have data in the core group. The items of a server's list come
    // without a kind.
    let is_mistyped =
        group.is_empty() && !kind.is_empty() && !resembles(kind, "configmap") && has_data();
    has_secret_type || is_mistyped || fields.keys().any(|field| is_string_data_field(field))
}

/// A whole Secret inside another object, such as a template or a mistyped List. A reference to one
/// is none.
pub(super) fn is_embedded_secret(value: &Value) -> bool {
    let Some(kind) = value["kind"].as_str() else {
        return false;
    };
    let is_whole = value["metadata"].is_object() || keys(value).any(is_data_field);
    is_whole && is_secret(value) && (is_secret_kind(kind) || keys(value).any(is_string_data_field))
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

/// Whether an override with this matcher may hold a Secret's values, whatever the manifests are: an
/// override outlives the Secret that it was written for. One with a typo in its group or its kind
/// matches nothing, and holds the values all the same.
pub fn may_reach_secret(matcher: &Match) -> bool {
    matcher.kind.is_empty()
        || glob(&matcher.kind.to_ascii_lowercase(), "secret")
        || is_secret_kind(&matcher.kind)
}

/// The keys of a map. Anything else has none.
pub(super) fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
}
