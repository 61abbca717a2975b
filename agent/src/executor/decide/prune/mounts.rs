//! The ConfigMaps, Secrets and ServiceAccount without which a workload's pods cannot start.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use towline_common::model::manifest::ObjectId;

use crate::executor::decide::{object::kinds::is_workload, plan::ApplyPlan};

pub(crate) fn is_mountable(id: &ObjectId) -> bool {
    id.group.is_empty() && matches!(id.kind.as_str(), "ConfigMap" | "Secret" | "ServiceAccount")
}

/// For each object that a plan's workloads name, those workloads.
pub(crate) fn users(plan: &ApplyPlan) -> BTreeMap<ObjectId, Vec<Arc<ObjectId>>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for target in plan
        .targets
        .iter()
        .filter(|target| is_workload(&target.id) && !target.is_observed())
    {
        let manifest = target.manifest();
        let pod = manifest
            .pointer("/spec/template/spec")
            .unwrap_or(&manifest["spec"]);
        for (kind, name) in named_in(pod) {
            let namespace = target.id.namespace.clone();
            let used = ObjectId {
                group: String::new(),
                kind: kind.into(),
                namespace,
                name: name.into(),
            };
            users.entry(used).or_default().push(target.id.clone());
        }
    }
    for workloads in users.values_mut() {
        workloads.dedup();
    }
    users
}

/// Kinds and names, from anywhere in a pod's spec.
fn named_in(value: &Value) -> Vec<(&'static str, &str)> {
    let in_field = |(field, value): (&String, _)| {
        let kind = match field.as_str() {
            "configMap" | "configMapRef" | "configMapKeyRef" => "ConfigMap",
            "secret"
            | "secretRef"
            | "secretKeyRef"
            | "nodePublishSecretRef"
            | "imagePullSecrets" => "Secret",
            "serviceAccount" | "serviceAccountName" => "ServiceAccount",
            _ => return named_in(value),
        };
        names(value).into_iter().map(|name| (kind, name)).collect()
    };
    match value {
        Value::Object(fields) => fields.iter().flat_map(in_field).collect(),
        Value::Array(items) => items.iter().flat_map(named_in).collect(),
        _ => Vec::new(),
    }
}

fn names(reference: &Value) -> Vec<&str> {
    match reference {
        Value::String(name) => vec![name],
        Value::Array(references) => references.iter().flat_map(names).collect(),
        _ => reference["name"]
            .as_str()
            .or(reference["secretName"].as_str())
            .into_iter()
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_name_one_is_found() {
        let pod = json!({
            "serviceAccountName": "a",
            "imagePullSecrets": [{"name": "b"}],
            "initContainers": [{"name": "x", "envFrom": [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "d"}}]}],
            "containers": [{"env": [{"name": "x", "valueFrom": {"secretKeyRef": {"name": "e", "key": "x"}}}]}],
            "volumes": [
                {"name": "x", "secret": {"secretName": "f"}},
                {"name": "x", "projected": {"sources": [{"configMap": {"name": "g"}}, {"secret": {"name": "h"}}]}},
            ],
        });
        let mut found: Vec<_> = named_in(&pod)
            .iter()
            .map(|(kind, name)| format!("{name}:{kind}"))
            .collect();
        found.sort();
        assert_eq!(
            found.join(" "),
            "a:ServiceAccount b:Secret c:ConfigMap d:Secret e:Secret f:Secret g:ConfigMap h:Secret"
        );
    }
}
