//! Reads the JSON that kubectl prints, and marks each object with its cluster.

use serde_json::{Deserializer, Value, json};

const CLUSTER_ANNOTATION: &str = "towline.dev/cluster";

/// The objects in `text`, which holds any number of objects and lists.
pub(super) fn read(cluster: &str, text: &str) -> serde_json::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in Deserializer::from_str(text).into_iter() {
        objects.extend(unwrap_list(document?));
    }
    let marked = objects.into_iter().map(|object| mark(object, cluster));
    Ok(marked.collect())
}

pub(super) fn list(items: Vec<Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into();
    list
}

fn unwrap_list(mut document: Value) -> Vec<Value> {
    let kind = document["kind"].as_str().unwrap_or_default();
    let is_list = kind.ends_with("List");
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

/// A member may send any JSON, and can never pass for another.
fn mark(mut object: Value, cluster: &str) -> Value {
    if !object.is_object() {
        object = json!({"value": object});
    }
    let mut place = &mut object;
    for key in ["metadata", "annotations"] {
        place = &mut place[key];
        if !place.is_object() {
            *place = json!({});
        }
    }
    place[CLUSTER_ANNOTATION] = cluster.into();
    object
}

/// Whether a line is the last of a document. kubectl indents all between the first and the last.
pub(super) fn ends_document(line: &str) -> bool {
    !line.starts_with(' ') && line.ends_with('}')
}
