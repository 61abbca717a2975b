//! The API server's defaults that follow from other fields. It fills each in once, and keeps it when those change.

use serde_json::Value;
use towline_common::manifest::ObjectId;

/// Whether a new object would not get `live`, which stands at `path` beside the manifest's fields `wanted`.
///
/// `path` has no indexes of lists.
pub(super) fn is_stale(id: &ObjectId, path: &[&str], wanted: &Value, live: &Value) -> bool {
    match path {
        [.., "containers" | "initContainers", "imagePullPolicy"] => *live != pull_policy(&wanted["image"]),
        [.., "volumes", "image", "pullPolicy"] => *live != pull_policy(&wanted["reference"]),
        [.., "volumes", "emptyDir"] => wanted.as_object().is_some_and(|volume| volume.len() > 1),
        // Two names for one field. Either brings the other back.
        [.., "spec", "serviceAccount"] => *live != wanted["serviceAccountName"],
        [.., "spec", "serviceAccountName"] => *live != wanted["serviceAccount"],
        ["spec", "strategy" | "updateStrategy", "rollingUpdate"] => match wanted["type"].as_str() {
            None | Some("") => false,
            // A StatefulSet gets a partition only together with a default type.
            Some("RollingUpdate") => id.kind == "StatefulSet",
            Some(_) => true,
        },
        ["spec", "updateStrategy"] if id.kind == "StatefulSet" => live["rollingUpdate"].is_null(),
        ["spec", "policyTypes"] => {
            let has_egress = wanted["egress"].as_array().is_some_and(|rules| !rules.is_empty());
            live.as_array().is_some_and(|types| types.iter().any(|it| it == "Egress") != has_egress)
        }
        ["spec", "selector"] if id.kind == "ReplicationController" => *live != wanted["template"]["metadata"]["labels"],
        _ => false,
    }
}

fn pull_policy(image: &Value) -> &'static str {
    let image = image.as_str().unwrap_or_default();
    let name = image.split('@').next().unwrap_or_default();
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    match tag {
        Some("latest") => "Always",
        None if !image.contains('@') => "Always",
        _ => "IfNotPresent",
    }
}

/// Whether the server gives the object its template's labels, which it does only if it has none of its own.
pub(crate) fn takes_template_labels(id: &ObjectId, manifest: &Value) -> bool {
    (id.is("batch", "Job") || id.is("", "ReplicationController"))
        && manifest["metadata"]["labels"].as_object().is_none_or(|labels| labels.is_empty())
}
