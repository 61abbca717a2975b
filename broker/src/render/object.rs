//! Reads the objects of a bundle, whose manifests are one JSON object each.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_common::model::manifest::{IdentityError, ObjectId};
use towline_proto::v1::WorkSpec;

/// The refusal is the same whether it shows at the apply or while rendering.
pub(super) const CHANGES_IDENTITY: &str =
    "a patch may not change an object's group, kind, namespace or name";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error("a manifest is not JSON")]
    NotJson,
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

pub(crate) fn read_object(
    text: &str,
    default_namespace: &str,
) -> Result<(ObjectId, Value), ManifestError> {
    let object = serde_json::from_str(text).map_err(|_| ManifestError::NotJson)?;
    let id = ObjectId::of(&object, default_namespace)?;
    Ok((id, object))
}

pub(crate) fn object_ids(spec: &WorkSpec) -> Result<BTreeSet<ObjectId>, ManifestError> {
    let mut ids = BTreeSet::new();
    for text in &spec.manifests {
        let (id, _) = read_object(text, &spec.default_namespace)?;
        ids.insert(id);
    }
    Ok(ids)
}

pub(super) fn is_divisible(id: &ObjectId) -> bool {
    let kinds = ["Deployment", "StatefulSet", "ReplicaSet"];
    id.group == "apps" && kinds.contains(&id.kind.as_str())
}

/// What a workload asks for, if that can be divided among clusters.
pub(super) fn divisible_replicas(id: &ObjectId, object: &Value) -> Option<u32> {
    if !is_divisible(id) {
        return None;
    }
    match object["spec"].as_object()?.get("replicas") {
        None | Some(Value::Null) => Some(1),
        Some(replicas) => replicas.as_u64()?.try_into().ok(),
    }
}

/// The numbers of replicas that the workloads among `manifests` ask for.
pub(crate) fn replica_totals(manifests: &[String], default_namespace: &str) -> BTreeSet<u32> {
    let replicas = |text: &String| {
        // Rendering reports a manifest that cannot be read.
        let (id, object) = read_object(text, default_namespace).ok()?;
        divisible_replicas(&id, &object)
    };
    manifests
        .iter()
        .filter(|text| text.contains(r#""apiVersion":"apps/"#))
        .filter_map(replicas)
        .collect()
}
