//! What a preview says of one object, whether the broker or an agent works it out.

use serde_json::Value;

use super::ObjectId;
use crate::string_enum;

string_enum! {
    pub enum Change { Create, Change, Prune, Keep, Move, Adopt, Recreate, Drift, Conflict, Refused }
}

/// Whether Kubernetes replaces running pods when an object goes from `before` to `after`.
pub fn restarts(id: &ObjectId, before: &Value, after: &Value) -> bool {
    let (old, new) = (&before["spec"], &after["spec"]);
    let images = |spec: &Value| -> Vec<_> {
        spec["containers"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|container| container["image"].clone())
            .collect()
    };
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => {
            let is_held = new["paused"] == true || new["updateStrategy"]["type"] == "OnDelete";
            old["template"] != new["template"]
                && !is_held
                && old["replicas"] != 0
                && new["replicas"] != 0
        }
        ("", "Pod") => images(old) != images(new),
        _ => false,
    }
}
