//! Lists the places in an object that hold a Secret's values.

use serde_json::Value;

use super::detect::{DATA_FIELDS, is_embedded_secret, is_hidden, is_secret, keys};

/// Keys of maps, and the names of lists' items: a webhook that adds an item moves the indexes. All
/// below it is secret.
pub type Path = Vec<String>;

/// The hidden fields of `object` if it is a Secret, and otherwise of those inside it.
pub(in crate::model::manifest) fn hidden_paths(object: &Value) -> Vec<Path> {
    if is_secret(object) {
        own_paths(object)
    } else {
        embedded_paths(object)
    }
}

fn own_paths(secret: &Value) -> Vec<Path> {
    let mut paths = Vec::new();
    for field in keys(secret).chain(DATA_FIELDS) {
        paths.push(vec![field.to_owned()]);
    }
    for field in keys(&secret["metadata"]) {
        paths.push(vec!["metadata".to_owned(), field.to_owned()]);
    }
    paths.retain(|path: &Path| is_hidden(path));
    paths
}

fn embedded_paths(value: &Value) -> Vec<Path> {
    let mut paths = Vec::new();
    match value {
        Value::Object(_) if is_embedded_secret(value) => return own_paths(value),
        Value::Object(fields) => {
            for (key, field) in fields {
                for below in embedded_paths(field) {
                    paths.push([vec![key.clone()], below].concat());
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                for below in embedded_paths(item) {
                    paths.push([vec![item_step(index, item)], below].concat());
                }
            }
        }
        _ => {}
    }
    paths
}

/// How a [`Path`] names an item of a list.
pub(in crate::model::manifest) fn item_step(index: usize, item: &Value) -> String {
    match item["name"].as_str() {
        Some(name) => name.to_owned(),
        None => index.to_string(),
    }
}
