//! Deleting a Namespace or a definition would delete all that is in it.

use towline_tests::prelude::*;

use super::remove;
use crate::support::works::{apply_with, deliver_with, deliver_work, work_with};

async fn is_intact(plane: &ControlPlane, object: &Value) -> Result<()> {
    let live = plane.get(object).await?;
    ensure!(
        live["metadata"]["deletionTimestamp"].is_null(),
        "it is being deleted: {live}"
    );
    Ok(())
}

fn deleting(kind: &str) -> Value {
    json!({"match": {"kind": kind}, "policy": {"deletion": "Delete"}})
}

fn keeping(name: &str) -> Value {
    json!({"match": {"name": name}, "policy": {"deletion": "Keep"}})
}

fn definition_of(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut definition = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("{plural}.{group}"),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    definition["spec"] = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    definition
}

/// Drops a Namespace and two objects in it from the Work `app`, and returns the three once the
/// first object has been kept and the second waits for a finalizer.
async fn stall_a_removal(fleet: &Fleet) -> Result<[Value; 3]> {
    let name = unique("stalled");
    let home = namespace(&name);
    let kept = config_map(&name, "kept", "1");
    let held = config_map(&name, "held", "1");
    let stays = config_map(&fleet.namespace, "stays", "1");
    let spec = json!({"rules": [deleting("Namespace"), keeping("kept")]});
    deliver_with(fleet, "app", &[&home, &kept, &held, &stays], spec.clone()).await?;
    fleet
        .plane()
        .patch(
            &held,
            json!({"metadata": {"finalizers": ["example.com/clean-up"]}}),
        )
        .await?;

    apply_with(fleet, "app", &[&stays], spec).await?;
    eventually("the removal to stall", async || {
        let objects = fleet.client.assignment("app", "eu-1").await?.objects;
        let shows = |name: &str, reason: &str| {
            objects
                .iter()
                .any(|it| it.name == name && it.reason == reason)
        };
        ensure!(
            shows("kept", "Kept") && shows("held", "Finalizing"),
            "{objects:?}"
        );
        Ok(())
    })
    .await?;
    Ok([home, kept, held])
}

#[tokio::test]
async fn a_namespace_that_a_rule_deletes_stays_while_it_holds_something_that_was_kept() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let name = format!("{}-own", fleet.namespace);
    let space = namespace(&name);
    let kept = config_map(&name, "kept", "1");
    let rules = json!([
        {"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}},
        {"match": {"name": "kept"}, "policy": {"deletion": "Keep"}},
    ]);
    let spec = json!({"placement": {"selector": {}}, "rules": rules, "manifests": [space, kept]});
    fleet
        .cli(&["apply", "-f", "-", "--wait"])?
        .stdin(work_file("app", spec).to_string())
        .ok()
        .await?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    assert_eq!(
        fleet.plane().get(&space).await?["status"]["phase"],
        "Active"
    );
    assert_eq!(fleet.plane().get(&kept).await?["data"]["value"], "1");
    Ok(())
}

#[tokio::test]
async fn a_restart_does_not_forget_that_a_namespace_holds_something_kept() -> Result<()> {
    let fleet = Fleet::one().await?;
    let [home, kept, held] = stall_a_removal(&fleet).await?;
    fleet.agent().terminate().await?;
    fleet
        .plane()
        .patch(&held, json!({"metadata": {"finalizers": null}}))
        .await?;
    fleet.agent().restart()?;

    fleet.client.wait_for_work("app", "Healthy").await?;
    is_intact(fleet.plane(), &home).await?;
    is_intact(fleet.plane(), &kept).await
}

#[tokio::test]
async fn a_tombstone_does_not_forget_that_a_namespace_holds_something_kept() -> Result<()> {
    let fleet = Fleet::one().await?;
    let [home, kept, held] = stall_a_removal(&fleet).await?;
    fleet.client.delete("app").await?;
    let stays = config_map(&fleet.namespace, "stays", "1");
    eventually("the tombstone to be acted on", async || {
        fleet.plane().absent(&stays).await
    })
    .await?;
    fleet
        .plane()
        .patch(&held, json!({"metadata": {"finalizers": null}}))
        .await?;

    fleet.client.wait_for_removal("app").await?;
    is_intact(fleet.plane(), &home).await?;
    is_intact(fleet.plane(), &kept).await
}

#[tokio::test]
async fn a_namespace_stays_for_a_kept_object_whose_turn_comes_after_its_own() -> Result<()> {
    let fleet = Fleet::one().await?;
    let name = unique("late");
    let home = namespace(&name);
    let kept = config_map(&name, "kept", "1");
    // The Namespace must be there before it can be given a later wave than what is in it.
    for wave in [0, 1] {
        let rules = json!([deleting("Namespace"), keeping("kept"), {"match": {"kind": "Namespace"}, "wave": wave}]);
        deliver_with(&fleet, "app", &[&home, &kept], json!({"rules": rules})).await?;
    }

    remove(&fleet, "app").await?;
    is_intact(fleet.plane(), &home).await?;
    is_intact(fleet.plane(), &kept).await
}

#[tokio::test]
async fn a_definition_that_cannot_be_watched_stays_while_another_work_wants_its_kind() -> Result<()>
{
    const RBAC: &str = "rbac.authorization.k8s.io";
    let fleet = Fleet::one().await?;
    let group = format!("{}.example.com", unique("unwatched"));
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let definition = definition_of(&group, "Widget");
    let widget = object(&format!("{group}/v1"), "Widget", ns, "gear");

    let version = format!("{RBAC}/v1");
    let name = unique("definer");
    let mut role = object(&version, "ClusterRole", "", &name);
    role["rules"] = json!([{
        "apiGroups": ["apiextensions.k8s.io"],
        "resources": ["customresourcedefinitions"],
        "resourceNames": [definition["metadata"]["name"]],
        "verbs": ["get", "create", "patch", "delete"],
    }]);
    let mut binding = object(&version, "ClusterRoleBinding", "", &name);
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": name});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": ns, "name": "default"}]);
    plane.apply(&role).await?;
    plane.apply(&binding).await?;

    let spec = json!({"serviceAccount": format!("{ns}/default"), "rules": [deleting("CustomResourceDefinition")]});
    deliver_with(&fleet, "app", &[&definition], spec).await?;
    fleet.deliver("user", &[&widget]).await?;

    remove(&fleet, "app").await?;
    is_intact(plane, &definition).await?;
    is_intact(plane, &widget).await
}

#[tokio::test]
async fn a_preview_prunes_a_definition_of_which_only_a_sibling_kind_is_wanted() -> Result<()> {
    let fleet = Fleet::one().await?;
    let group = format!("{}.example.com", unique("siblings"));
    let gadgets = definition_of(&group, "Gadget");
    let widgets = definition_of(&group, "Widget");
    let widget = object(&format!("{group}/v1"), "Widget", &fleet.namespace, "gear");
    let spec = json!({"rules": [deleting("CustomResourceDefinition")]});
    deliver_with(&fleet, "app", &[&gadgets, &widgets, &widget], spec.clone()).await?;

    let next = work_with("app", &[&widget], spec);
    let output = fleet
        .cli(&["diff", "--live", "-f", "-"])?
        .stdin(next.to_string())
        .exits(1)
        .await?;
    for (action, plural) in [("prune", "gadgets"), ("keep", "widgets")] {
        let line = format!("{action} CustomResourceDefinition/{plural}.{group}");
        ensure!(output.stdout.contains(&line), "wanted {line:?} in {output}");
    }

    deliver_work(&fleet, &next).await?;
    fleet.plane().absent(&gadgets).await?;
    is_intact(fleet.plane(), &widgets).await
}
