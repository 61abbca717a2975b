//! Hides secret values in the two sides of a diff, and still shows which of them differ.
//!
//! An object that was rendered with a cluster's secrets names the fields that hold them. They can
//! thus be hidden in an old bundle or on the cluster, long after the secret itself was changed or
//! removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::Value;

use super::secret::{self, Path, REDACTED};

/// A JSON list of [`Path`]s.
pub const SECRET_FIELDS_ANNOTATION: &str = "towline.dev/secret-fields";
/// In a [`Path`], every item of a list.
pub const ANY_ITEM: &str = "*";

/// Stands for the path of a string, as a copy of that for each string could be far larger than the
/// object.
type PathHash = u64;

/// A string in an object that is to be masked.
struct SecretString<'a> {
    path: PathHash,
    text: &'a mut String,
}

/// Several items of a list may have one name, and so one path.
type ValuesByPath = BTreeMap<PathHash, BTreeSet<String>>;

/// Past either, the whole object counts as secret. Kubernetes allows 256 KiB for all of an object's
/// annotations.
pub const MAX_ANNOTATION_BYTES: usize = 32 << 10;
const MAX_PATHS: usize = 256;

pub fn holds_secrets(object: &Value) -> bool {
    !secret_paths(object).is_empty()
}

fn secret_paths(object: &Value) -> Vec<Path> {
    let mut paths = match object["metadata"]["annotations"][SECRET_FIELDS_ANNOTATION].as_str() {
        // If the list cannot be read, any field may be meant.
        Some(annotation) => parse_paths(annotation).unwrap_or_else(|| vec![Path::new()]),
        None => Vec::new(),
    };
    paths.extend(secret::hidden_paths(object));
    paths
}

fn parse_paths(annotation: &str) -> Option<Vec<Path>> {
    if annotation.len() > MAX_ANNOTATION_BYTES {
        return None;
    }
    let paths: Vec<Path> = serde_json::from_str(annotation).ok()?;
    (paths.len() <= MAX_PATHS).then_some(paths)
}

/// A side that does not exist is null. What is secret on one side is hidden on both.
pub fn mask(before: &mut Value, after: &mut Value) {
    secret::stringify_hidden(before);
    secret::stringify_hidden(after);
    let paths = [secret_paths(before), secret_paths(after)].concat();
    let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
    remove_secret_fields_annotation(before);
    remove_secret_fields_annotation(after);

    let mut old_strings = Vec::new();
    let mut new_strings = Vec::new();
    collect_strings(before, &paths, 0, &mut old_strings);
    collect_strings(after, &paths, 0, &mut new_strings);
    let old_values = values_by_path(&old_strings);
    let new_values = values_by_path(&new_strings);
    mask_side(old_strings, &new_values, "before");
    mask_side(new_strings, &old_values, "after");
}

/// A string that differs on the other side is marked with the name of its own.
fn mask_side(strings: Vec<SecretString<'_>>, other_side: &ValuesByPath, side_name: &str) {
    for SecretString { path, text } in strings {
        let differs = other_side
            .get(&path)
            .is_some_and(|others| !others.contains(text));
        *text = if differs {
            format!("{REDACTED} ({side_name})")
        } else {
            REDACTED.into()
        };
    }
}

/// Takes the annotation off an object that is to be shown.
pub fn remove_secret_fields_annotation(object: &mut Value) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
        return;
    };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove(SECRET_FIELDS_ANNOTATION);
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
}

fn values_by_path(strings: &[SecretString<'_>]) -> ValuesByPath {
    let mut values = ValuesByPath::new();
    for string in strings {
        values
            .entry(string.path)
            .or_default()
            .insert(string.text.clone());
    }
    values
}

/// Finds the strings that `paths`, which start at `value`, lead to. `at` is the path of `value`.
fn collect_strings<'a>(
    value: &'a mut Value,
    paths: &[&[String]],
    at: PathHash,
    found: &mut Vec<SecretString<'a>>,
) {
    if paths.is_empty() {
        return;
    }
    match value {
        Value::String(text) if paths.iter().any(|path| path.is_empty()) => {
            found.push(SecretString { path: at, text });
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let below = paths_below(paths, |first| first == key);
                collect_strings(field, &below, child_hash(at, key), found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let step = secret::item_step(index, item);
                let below = paths_below(paths, |first| first == step || first == ANY_ITEM);
                collect_strings(item, &below, child_hash(at, &step), found);
            }
        }
        _ => {}
    }
}

/// What is left of the paths that lead into one child. A path that has ended covers every child.
fn paths_below<'a>(
    paths: &[&'a [String]],
    names_child: impl Fn(&str) -> bool,
) -> Vec<&'a [String]> {
    let mut below = Vec::new();
    for &path in paths {
        match path.split_first() {
            None => below.push(path),
            Some((first, rest)) if names_child(first) => below.push(rest),
            Some(_) => {}
        }
    }
    below
}

fn child_hash(parent: PathHash, step: &str) -> PathHash {
    let mut hasher = DefaultHasher::new();
    (parent, step).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_values_that_differ_are_marked() {
        let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        let mut before = secret(json!({"a": "1", "b": "2"}));
        let mut after = secret(json!({"a": "1", "b": "3", "c": "4"}));
        mask(&mut before, &mut after);
        assert_eq!(
            before["data"],
            json!({"a": REDACTED, "b": format!("{REDACTED} (before)")})
        );
        assert_eq!(
            after["data"],
            json!({"a": REDACTED, "b": format!("{REDACTED} (after)"), "c": REDACTED})
        );
    }

    #[test]
    fn a_named_field_is_hidden_wherever_its_item_has_moved() {
        let metadata = json!({"annotations": {SECRET_FIELDS_ANNOTATION: r#"[["env","KEY","value"],["args","*"]]"#}});
        let env =
            json!([{"name": "INJECTED", "value": "plain"}, {"name": "KEY", "value": "hunter2"}]);
        let mut before = json!({"metadata": metadata, "env": env, "args": ["hunter2"]});
        mask(&mut before, &mut Value::Null);
        let env =
            json!([{"name": "INJECTED", "value": "plain"}, {"name": "KEY", "value": REDACTED}]);
        assert_eq!(
            before,
            json!({"metadata": {}, "env": env, "args": [REDACTED]})
        );
    }
}
