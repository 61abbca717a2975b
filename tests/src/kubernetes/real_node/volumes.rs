//! Storage on a real node: a default StorageClass, and local volumes for its claims. None is used
//! twice.

use anyhow::Result;
use serde_json::json;

use super::NAME;
use crate::{Api, objects::object};

const COUNT: usize = 32;
const CLASS: &str = "local";

/// On the node.
pub(super) fn paths() -> impl Iterator<Item = String> {
    (0..COUNT).map(|index| format!("/var/lib/volumes/{index}"))
}

pub(super) async fn provide(api: &Api) -> Result<()> {
    let mut class = object("storage.k8s.io/v1", "StorageClass", "", CLASS);
    class["metadata"]["annotations"] =
        json!({"storageclass.kubernetes.io/is-default-class": "true"});
    class["provisioner"] = "kubernetes.io/no-provisioner".into();
    api.apply(&class).await?;
    let on_the_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]});
    for (index, path) in paths().enumerate() {
        let mut volume = object("v1", "PersistentVolume", "", &format!("{CLASS}-{index}"));
        volume["spec"] = json!({
            "storageClassName": CLASS,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Ti"},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
        });
        api.apply(&volume).await?;
    }
    Ok(())
}
