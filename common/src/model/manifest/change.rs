//! What a preview says of one object, whether the broker or an agent works it out.

use serde_json::Value;

use super::{object::ObjectId, value::items};
use crate::string_enum;

string_enum! {
    /// What applying a Work would do to one object.
    pub enum Change { Create, Change, Prune, Keep, Move, Adopt, Recreate, Drift, Conflict, Refused }
}

/// Whether Kubernetes replaces running pods when an object goes from `before` to `after`.
pub fn restarts(id: &ObjectId, before: &Value, after: &Value) -> bool {
    let old = &before["spec"];
    let new = &after["spec"];
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => {
            let rolls_out = new["paused"] != true && new["updateStrategy"]["type"] != "OnDelete";
            let has_pods = old["replicas"] != 0 && new["replicas"] != 0;
            old["template"] != new["template"] && rolls_out && has_pods
        }
        ("", "Pod") => !images(old).eq(images(new)),
        _ => false,
    }
}

fn images(pod_spec: &Value) -> impl Iterator<Item = &Value> {
    items(&pod_spec["containers"]).map(|container| &container["image"])
}
