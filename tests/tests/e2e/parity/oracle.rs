//! Asks kubectl what a fresh apply would store, and sets the member's objects beside that.

use std::borrow::Borrow;

use towline_tests::prelude::*;

/// What `kubectl apply` would make of each manifest in a namespace that has none of them.
pub(super) async fn fresh(fleet: &Fleet, manifests: &[impl Borrow<Value>]) -> Result<Vec<Value>> {
    let elsewhere = format!("{}-fresh", fleet.namespace);
    fleet.plane().apply(&namespace(&elsewhere)).await?;
    let mut items: Vec<Value> = manifests
        .iter()
        .map(|manifest| manifest.borrow().clone())
        .collect();
    items
        .iter_mut()
        .for_each(|item| item["metadata"]["namespace"] = elsewhere.as_str().into());
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let apply = fleet
        .plane()
        .kubectl(&["apply", "--dry-run=server", "-o", "json", "-f", "-"])?;
    let stored = apply.stdin(list.to_string()).json().await?;
    Ok(stored["items"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![stored]))
}

/// The object without its metadata, its status, and what its cluster has allocated to it.
pub(super) fn content(object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"].take();
    object["status"].take();
    // The server states this default only together with a default type. Whether it is stated means
    // nothing.
    if object["spec"]["updateStrategy"]["rollingUpdate"] == json!({"partition": 0}) {
        object["spec"]["updateStrategy"] = json!({"type": "RollingUpdate"});
    }
    if object["kind"] == "Service" {
        let spec = &mut object["spec"];
        spec["clusterIP"].take();
        spec["clusterIPs"].take();
        for port in spec["ports"].as_array_mut().into_iter().flatten() {
            port["nodePort"] = port["nodePort"].is_number().into();
        }
    }
    object
}

/// Waits until each manifest's object has the content that kubectl would give it.
pub(super) async fn wait_for_parity(fleet: &Fleet, manifests: &[impl Borrow<Value>]) -> Result<()> {
    for (manifest, expected) in manifests.iter().zip(fresh(fleet, manifests).await?) {
        let manifest = manifest.borrow();
        let expected = content(&expected);
        eventually(
            &format!("the {} to be as kubectl has it", text(&manifest["kind"])),
            async || {
                let live = fleet.plane().get(manifest).await?;
                let found = content(&live);
                ensure!(
                    found == expected,
                    "\nmanifest {manifest}\nkubectl {expected}\nTowline {found}\nmanaged {}",
                    live["metadata"]["managedFields"]
                );
                Ok(())
            },
        )
        .await?;
    }
    Ok(())
}

/// A Deployment with no pods, and these fields in its one container.
pub(super) fn idle(fleet: &Fleet, fields: Value) -> Value {
    let mut web = deployment(&fleet.namespace, "web", "web:1");
    web["spec"]["replicas"] = 0.into();
    for (key, value) in fields.as_object().into_iter().flatten() {
        web["spec"]["template"]["spec"]["containers"][0][key] = value.clone();
    }
    web
}
