//! Hides secret values in the two sides of a diff, and still shows which of them differ.
//!
//! An object that was rendered with a cluster's secrets names the fields that hold them. They can thus be hidden in
//! an old bundle or on the cluster, long after the secret itself was changed or removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::Value;

use super::secret::{self, REDACTED};

/// A JSON list of [`Path`]s.
pub const SECRET_FIELDS_ANNOTATION: &str = "towline.dev/secret-fields";
/// In a [`Path`], every item of a list.
pub const ANY_ITEM: &str = "*";

/// Keys of maps, and the names of lists' items: a webhook that adds an item moves the indexes. All below it is secret.
pub type Path = Vec<String>;

/// Stands for the way to a string, as a copy of that for each string could be far larger than the object.
type PathHash = u64;

/// Past either, the whole object counts as secret. Kubernetes allows 256 KiB for all of an object's annotations.
pub const MAX_ANNOTATION_BYTES: usize = 32 << 10;
const MAX_PATHS: usize = 256;

pub fn holds_secrets(object: &Value) -> bool {
    !secret_paths(object).is_empty()
}

fn secret_paths(object: &Value) -> Vec<Path> {
    let named = object["metadata"]["annotations"][SECRET_FIELDS_ANNOTATION].as_str();
    // If the list cannot be read, any field may be meant.
    let read = |text: &str| {
        let paths = (text.len() <= MAX_ANNOTATION_BYTES)
            .then(|| serde_json::from_str::<Vec<Path>>(text).ok());
        paths
            .flatten()
            .filter(|paths| paths.len() <= MAX_PATHS)
            .unwrap_or(vec![Path::new()])
    };
    let mut paths = named.map_or_else(Vec::new, read);
    paths.extend(secret::hidden_paths(object));
    paths
}

/// A side that does not exist is null. What is secret on one side is hidden on both.
pub fn mask(before: &mut Value, after: &mut Value) {
    secret::stringify_hidden(before);
    secret::stringify_hidden(after);
    let paths = [secret_paths(before), secret_paths(after)].concat();
    let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
    let [old, new] = [before, after].map(|object| {
        forget_paths(object);
        let mut found = Vec::new();
        collect(object, &paths, 0, &mut found);
        found
    });
    let (old_values, new_values) = (values_by_path(&old), values_by_path(&new));
    for (side, others, word) in [(old, new_values, "before"), (new, old_values, "after")] {
        for (address, text) in side {
            let differs = others
                .get(&address)
                .is_some_and(|others| !others.contains(text));
            *text = if differs {
                format!("{REDACTED} ({word})")
            } else {
                REDACTED.into()
            };
        }
    }
}

/// Takes the annotation off an object that is to be shown.
pub fn forget_paths(object: &mut Value) {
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

fn values_by_path(found: &[(PathHash, &mut String)]) -> BTreeMap<PathHash, BTreeSet<String>> {
    let mut values = BTreeMap::<_, BTreeSet<_>>::new();
    for (address, text) in found {
        values
            .entry(*address)
            .or_default()
            .insert(String::clone(text));
    }
    values
}

fn collect<'a>(
    value: &'a mut Value,
    paths: &[&[String]],
    at: PathHash,
    found: &mut Vec<(PathHash, &'a mut String)>,
) {
    let children: Vec<(String, bool, &mut Value)> = match value {
        _ if paths.is_empty() => return,
        Value::String(text) if paths.iter().any(|path| path.is_empty()) => {
            return found.push((at, text));
        }
        Value::Object(fields) => fields
            .iter_mut()
            .map(|(key, field)| (key.clone(), false, field))
            .collect(),
        Value::Array(items) => {
            let name = |index: usize, item: &Value| {
                item["name"]
                    .as_str()
                    .map_or_else(|| index.to_string(), String::from)
            };
            items
                .iter_mut()
                .enumerate()
                .map(|(index, item)| (name(index, item), true, item))
                .collect()
        }
        _ => return,
    };
    for (step, is_item, child) in children {
        let below = paths.iter().filter_map(|path| match path.split_first() {
            None => Some(*path),
            Some((first, rest)) => (*first == step || is_item && first == ANY_ITEM).then_some(rest),
        });
        let below: Vec<_> = below.collect();
        let mut address = DefaultHasher::new();
        (at, step).hash(&mut address);
        collect(child, &below, address.finish(), found);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_values_that_differ_are_marked() {
        let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        let (mut before, mut after) = (
            secret(json!({"a": "1", "b": "2"})),
            secret(json!({"a": "1", "b": "3", "c": "4"})),
        );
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
