//! Takes over the fields of whoever installed an object, so that the next apply drops those that the manifest lacks.

use serde_json::{Map, Value, json};
use towline_common::{install::FIELD_MANAGER, spec::policy::Existing};

use crate::member::ApiError;

/// Tools that write whole manifests. Controllers, and one-off commands such as `kubectl rollout restart`, keep theirs.
pub(super) fn is_installer(manager: &str) -> bool {
    const KUBECTL: &[&str] = &[
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-replace",
        "kubectl-last-applied",
        "before-first-apply",
    ];
    const OTHERS: &[&str] = &[
        "helm",
        "helm-controller",
        "kustomize-controller",
        "argocd-controller",
        "argocd-application-controller",
        "Terraform",
    ];
    KUBECTL.contains(&manager)
        || OTHERS.contains(&manager)
        || is_hub_agent(manager)
        || manager.starts_with("work-agent")
}

/// Karmada's or OCM's. One that has a longer name than `work-agent` applies a part of an object that several share.
fn is_hub_agent(manager: &str) -> bool {
    matches!(manager, "work" | "work-agent") || manager.starts_with("karmada-")
}

/// Whether adoption under `existing` takes this manager's fields.
fn is_replaced(manager: &str, existing: Option<Existing>) -> bool {
    match existing {
        Some(Existing::Adopt) => is_installer(manager),
        Some(Existing::Merge) => is_hub_agent(manager),
        Some(Existing::Refuse) | None => false,
    }
}

/// Whether an apply without force was refused over a field that is neither ours nor about to be, by `adopting`.
pub(crate) fn has_rival(error: &ApiError, adopting: Option<Existing>) -> bool {
    // A cause reads: conflict with "MANAGER" using v1
    let mut managers = error.field_conflicts().filter_map(|message| message.split('"').nth(1));
    managers.any(|manager| manager != FIELD_MANAGER && !is_replaced(manager, adopting))
}

/// The `managedFields` to write, if any entry changes.
pub(crate) fn take_over(live: &Value, api_version: &str, existing: Option<Existing>) -> Option<Vec<Value>> {
    let (mut entries, mut ours, mut has_taken) = (Vec::new(), json!({}), false);
    for mut entry in live["metadata"]["managedFields"].as_array()?.iter().cloned() {
        let manager = entry["manager"].as_str().unwrap_or_default();
        let is_ours = manager == FIELD_MANAGER && entry["operation"] == "Apply";
        if !is_ours && (!is_replaced(manager, existing) || entry["subresource"].is_string()) {
            entries.push(entry);
            continue;
        }
        has_taken |= !is_ours;
        let mut fields = entry["fieldsV1"].take();
        // Dropping these would change who may delete the object, which is for a person to decide.
        let metadata = fields.get_mut("f:metadata").and_then(Value::as_object_mut).filter(|_| !is_ours);
        let left: Map<_, _> = metadata
            .into_iter()
            .flat_map(|metadata| ["f:ownerReferences", "f:finalizers"].map(|key| metadata.remove_entry(key)))
            .flatten()
            .collect();
        unite(&mut ours, fields);
        if !left.is_empty() {
            entry["fieldsV1"] = json!({"f:metadata": left});
            entries.push(entry);
        }
    }
    entries.push(json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": ours}));
    has_taken.then_some(entries)
}

fn unite(all: &mut Value, more: Value) {
    let (Value::Object(all), Value::Object(more)) = (all, more) else { return };
    for (key, below) in more {
        unite(all.entry(key).or_insert_with(|| json!({})), below);
    }
}
