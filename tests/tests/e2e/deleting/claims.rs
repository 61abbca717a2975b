//! A workload does not take its PersistentVolumeClaims with it.

use towline_tests::prelude::*;

use super::survives;
use crate::support::{
    member::{Widgets, claim},
    rights::{EVERYTHING, confined_fleet, grant, rule, user},
    works::{apply_with, deliver_with, says, wait_for_reason},
};

pub(super) fn database(ns: &str, name: &str) -> Value {
    let mut database = deployment(ns, name, "db:1");
    database["kind"] = "StatefulSet".into();
    database["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": claim(ns, "")["spec"]}]);
    database["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    database
}

async fn tied_claim(fleet: &Fleet, name: &str) -> Result<Value> {
    let claim = claim(&fleet.namespace, name);
    fleet
        .plane()
        .wait_for_field(&claim, "/metadata/ownerReferences/0/kind", "StatefulSet")
        .await
}

async fn is_untied(fleet: &Fleet, earlier: &Value) -> Result<()> {
    let live = survives(fleet.plane(), earlier).await?;
    ensure!(live["metadata"]["ownerReferences"].is_null(), "{live}");
    Ok(())
}

#[tokio::test]
async fn only_the_claims_that_a_rule_deletes_go_with_their_workloads() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let mut web = deployment(ns, "web", "web:1");
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "pages"}}]);
    let rule = json!({"match": {"kind": "PersistentVolumeClaim", "name": "*-cache-*"}, "policy": {"deletion": "Delete"}});
    deliver_with(
        &fleet,
        "app",
        &[&database(ns, "db"), &database(ns, "cache"), &web],
        json!({"rules": [rule]}),
    )
    .await?;
    let data = tied_claim(&fleet, "data-db-0").await?;
    let cache = tied_claim(&fleet, "data-cache-0").await?;
    let mut pages = claim(ns, "pages");
    let owner = plane.get(&web).await?;
    pages["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid(&owner)}]);
    let pages = plane.apply(&pages).await?;

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .exits(0)
        .await?
        .complains_of(&["data-db-0", "pages"])?;
    plane.wait_until_gone(&cache).await?;
    is_untied(&fleet, &data).await?;
    is_untied(&fleet, &pages).await
}

#[tokio::test]
async fn a_renamed_custom_resource_leaves_the_claims_that_its_operator_made() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let widgets = Widgets::only_v1();
    widgets.install(plane).await?;
    let old = widgets.widget("v1", ns, "old");
    fleet.deliver("app", &[&old]).await?;
    let mut data = claim(ns, "old-1");
    let owner = json!({"apiVersion": old["apiVersion"], "kind": "Widget", "name": "old", "uid": uid(&plane.get(&old).await?)});
    data["metadata"]["ownerReferences"] = json!([owner]);
    let data = plane.apply(&data).await?;

    fleet
        .deliver("app", &[widgets.widget("v1", ns, "new")])
        .await?;
    plane.absent(&old).await?;
    is_untied(&fleet, &data).await
}

#[tokio::test]
async fn an_agent_that_may_not_untie_the_claims_leaves_their_workload_and_says_why() -> Result<()> {
    let fleet = confined_fleet().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let mut sets = rule("statefulsets", EVERYTHING);
    sets["apiGroups"] = json!(["apps"]);
    let agent = user(&fleet.agent().user);
    grant(plane, ns, &agent, std::slice::from_ref(&sets)).await?;
    let database = database(ns, "db");
    apply_with(
        &fleet,
        "app",
        &[&database],
        json!({"policy": {"settle": "1s"}}),
    )
    .await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    let data = tied_claim(&fleet, "data-db-0").await?;

    fleet.client.delete("app").await?;
    let report = wait_for_reason(&fleet, "app", &database, "Forbidden").await?;
    assert!(says(&report, "its claims would go with it"), "{report:?}");
    grant(
        plane,
        ns,
        &agent,
        &[sets, rule("persistentvolumeclaims", &["list", "patch"])],
    )
    .await?;
    fleet.client.wait_for_removal("app").await?;
    is_untied(&fleet, &data).await
}

#[tokio::test]
async fn a_namespace_that_a_rule_deletes_stays_for_the_claims_of_its_workloads() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &unique("stateful");
    let mut database = database(ns, "db");
    database["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] = "Retain".into();
    let rule = json!({"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}});
    deliver_with(
        &fleet,
        "app",
        &[&namespace(ns), &database],
        json!({"rules": [rule]}),
    )
    .await?;
    let home = fleet.plane().get(&namespace(ns)).await?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    survives(fleet.plane(), &home).await.map(drop)
}
