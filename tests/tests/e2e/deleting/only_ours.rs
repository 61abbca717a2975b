//! A delete reaches only the very object that a Work owns, and never the agent.

use towline_tests::prelude::*;

use super::{remove, survives};
use crate::support::{
    agent::stop_agent,
    member::{Admission, wait_until_undeletable},
    works::{deliver_with, report_on},
};

#[tokio::test]
async fn every_delete_carries_a_uid_precondition() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let [pruned, removed] =
        ["pruned", "removed"].map(|name| config_map(&fleet.namespace, name, "1"));
    let validation = json!({"expression": "request.options.?preconditions.?uid.orValue('') == oldObject.metadata.uid"});
    Admission {
        namespace: &fleet.namespace,
        resource: "configmaps",
        operations: &["DELETE"],
        action: "Deny",
        validation,
    }
    .install(plane)
    .await?;
    fleet.deliver("app", &[&pruned, &removed]).await?;
    wait_until_undeletable(plane, &pruned).await?;

    fleet.deliver("app", &[&removed]).await?;
    plane.absent(&pruned).await?;
    remove(&fleet, "app").await?;
    plane.absent(&removed).await
}

#[tokio::test]
async fn an_object_that_somebody_else_made_under_the_same_name_is_not_pruned() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let [replaced, settings] =
        ["replaced", "settings"].map(|name| config_map(&fleet.namespace, name, "1"));
    fleet.deliver("app", &[&replaced, &settings]).await?;

    stop_agent(&fleet).await?;
    plane.delete(&replaced).await?;
    let theirs = plane.apply(&replaced).await?;
    fleet.apply("app", &[&settings]).await?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    remove(&fleet, "app").await?;
    plane.untouched(&theirs).await
}

#[tokio::test]
async fn a_copy_of_our_object_is_not_ours() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let settings = config_map(ns, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let original = plane.get(&settings).await?;
    let elsewhere = plane.new_namespace().await?;
    let mut copies = Vec::new();
    for mut copy in [
        config_map(ns, "backup", "1"),
        config_map(&elsewhere, "settings", "1"),
    ] {
        for field in ["labels", "annotations"] {
            copy["metadata"][field] = original["metadata"][field].clone();
        }
        copies.push(plane.apply(&copy).await?);
    }

    fleet
        .deliver("app", &[config_map(ns, "settings", "2")])
        .await?;
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    remove(&fleet, "app").await?;
    plane.absent(&settings).await?;
    for copy in &copies {
        plane.untouched(copy).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_was_there_is_used_and_never_deleted() -> Result<()> {
    let fleet = Fleet::one().await?;
    let home = namespace(&fleet.namespace);
    let settings = config_map(&fleet.namespace, "settings", "1");
    let theirs = fleet.plane().get(&home).await?;
    let spec =
        json!({"rules": [{"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}}]});
    deliver_with(&fleet, "app", &[&home, &settings], spec).await?;
    assert_eq!(report_on(&fleet, "app", &home).await?.reason, "Used");

    remove(&fleet, "app").await?;
    fleet.plane().absent(&settings).await?;
    fleet.plane().untouched(&theirs).await
}

#[tokio::test]
async fn no_work_deletes_the_agent() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.agent().namespace;
    let home = namespace(ns);
    let itself = deployment(ns, "towline-agent", "agent:1");
    let role = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "",
        &unique("towline-agent"),
    );
    let bystander = config_map(ns, "bystander", "1");
    let spec = json!({
        "policy": {"existing": "Adopt", "deletion": "Delete"},
        "rules": [{"match": {"kind": "Namespace"}, "policy": {"deletion": "Delete"}}],
    });
    deliver_with(&fleet, "agent", &[&home, &itself, &role, &bystander], spec).await?;
    let parts = [
        plane.get(&home).await?,
        plane.get(&itself).await?,
        plane.get(&role).await?,
    ];

    remove(&fleet, "agent").await?;
    plane.absent(&bystander).await?;
    for part in &parts {
        survives(plane, part).await?;
    }
    Ok(())
}
