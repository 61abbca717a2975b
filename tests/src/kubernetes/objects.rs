//! The smallest valid manifests and Works, for a test to use as they are or to edit.

use std::borrow::Borrow;

use serde_json::{Value, json};
use towline_proto::v1;

/// Names an object. `namespace` is empty for a kind that has none.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

/// It holds `value` under the key `value`.
pub fn config_map(namespace: &str, name: &str, value: &str) -> Value {
    let mut config_map = object("v1", "ConfigMap", namespace, name);
    config_map["data"] = json!({"value": value});
    config_map
}

/// `count` of them, named `item-0` and up.
pub fn config_maps(namespace: &str, count: usize, value: &str) -> Vec<Value> {
    (0..count)
        .map(|index| config_map(namespace, &format!("item-{index}"), value))
        .collect()
}

/// It holds `value` under the key `password`.
pub fn secret(namespace: &str, name: &str, value: &str) -> Value {
    let mut secret = object("v1", "Secret", namespace, name);
    secret["stringData"] = json!({"password": value});
    secret
}

/// Letters and digits that compression cannot make disappear.
pub fn noise(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(length)
        .collect()
}

/// One replica. See [`crate::node`] for images that misbehave.
pub fn deployment(namespace: &str, name: &str, image: &str) -> Value {
    let mut deployment = object("apps/v1", "Deployment", namespace, name);
    deployment["spec"] = json!({
        "replicas": 1,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}},
    });
    deployment
}

/// It fails with its first failed pod.
pub fn job(namespace: &str, name: &str, image: &str) -> Value {
    let mut job = object("batch/v1", "Job", namespace, name);
    job["spec"] = json!({
        "backoffLimit": 0,
        "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}},
    });
    job
}

/// `kind` is the Service's type, such as `ClusterIP`.
pub fn service(namespace: &str, name: &str, kind: &str) -> Value {
    let mut service = object("v1", "Service", namespace, name);
    service["spec"] = json!({"type": kind, "selector": {"app": name}, "ports": [{"port": 80}]});
    service
}

/// A Work placed by name.
pub fn work(name: &str, clusters: &[&str], manifests: &[impl Borrow<Value>]) -> v1::Work {
    let clusters = clusters.iter().map(|cluster| cluster.to_string()).collect();
    v1::Work {
        metadata: Some(v1::Metadata {
            name: name.to_owned(),
            ..Default::default()
        }),
        spec: Some(v1::WorkSpec {
            manifests: manifests
                .iter()
                .map(|manifest| manifest.borrow().to_string())
                .collect(),
            placement: Some(v1::Placement {
                clusters,
                ..Default::default()
            }),
            ..Default::default()
        }),
        status: None,
    }
}

/// A whole Work as `towline apply -f` reads it.
pub fn work_file(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "towline.dev/v1", "kind": "Work", "metadata": {"name": name}, "spec": spec})
}

/// A YAML stream with one document for each object.
pub fn documents(objects: &[impl Borrow<Value>]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}\n", object.borrow()))
        .collect()
}

/// A JSON string's content; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}
