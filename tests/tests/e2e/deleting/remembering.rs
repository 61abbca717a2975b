//! What a Work made is remembered until it is seen gone, through refusals, crashes and lost
//! records.

use tokio::time::timeout;
use towline_tests::prelude::*;

use crate::support::{
    member::{Admission, wait_until_undeletable},
    works::{apply_objects, says, wait_for_reason},
};

#[tokio::test]
async fn a_denied_delete_is_remembered_across_revisions_and_a_restart() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let guarded = config_map(ns, "guarded", "1");
    let validation = json!({"expression": "false", "message": "deletions are frozen"});
    let policy = Admission {
        namespace: ns,
        resource: "configmaps",
        operations: &["DELETE"],
        action: "Deny",
        validation,
    };
    let binding = policy.install(plane).await?;
    fleet.deliver("app", &[&guarded]).await?;
    wait_until_undeletable(plane, &guarded).await?;

    // The later revisions have no object of its kind.
    for value in ["2", "3", "4"] {
        fleet.apply("app", &[secret(ns, "login", value)]).await?;
        let report = wait_for_reason(&fleet, "app", &guarded, "AdmissionDenied").await?;
        assert!(says(&report, "deletions are frozen"), "{report:?}");
        fleet.client.work_is("app", "Progressing").await?;
    }
    fleet.agent().restart()?;
    plane.get(&guarded).await?;

    plane.delete(&binding).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.absent(&guarded).await
}

/// Kills the agent as it makes the first of many objects, and returns with the agent stopped.
async fn crash_while_creating() -> Result<Fleet> {
    let options = Options::new().args(["--kube-api-qps", "50", "--kube-api-burst", "10"]);
    let fleet = Fleet::with(Broker::start().await?, options).await?;
    let (_, mut watch) = fleet
        .plane()
        .watch("v1", "ConfigMap", &fleet.namespace)
        .await?;
    fleet
        .apply("app", &config_maps(&fleet.namespace, 200, "1"))
        .await?;
    while !is_item(&timeout(WAIT_TIMEOUT, watch.next()).await??.1) {}
    fleet.agent().kill();
    fleet.agent().set_options(Options::new());
    Ok(fleet)
}

fn is_item(object: &Value) -> bool {
    text(&object["metadata"]["name"]).starts_with("item-")
}

async fn no_item_is_left(fleet: &Fleet) -> Result<()> {
    let left = fleet
        .plane()
        .list("v1", "ConfigMap", &fleet.namespace)
        .await?
        .into_iter()
        .filter(is_item)
        .count();
    ensure!(left == 0, "{left} objects are orphaned");
    Ok(())
}

#[tokio::test]
async fn objects_made_just_before_a_crash_are_pruned_by_the_next_revision() -> Result<()> {
    let fleet = crash_while_creating().await?;
    apply_objects(
        &fleet,
        "app",
        &[&secret(&fleet.namespace, "login", "1")],
        &["--yes"],
    )?
    .ok()
    .await?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    no_item_is_left(&fleet).await
}

#[tokio::test]
async fn objects_are_removed_with_their_work_though_the_agent_lost_every_record() -> Result<()> {
    let fleet = crash_while_creating().await?;
    for record in fleet
        .plane()
        .list("v1", "Secret", &fleet.agent().namespace)
        .await?
    {
        if text(&record["metadata"]["name"]).starts_with("towline-state-") {
            fleet.plane().delete(&record).await?;
        }
    }
    fleet.client.delete("app").await?;
    fleet.agent().start()?;
    fleet.client.wait_for_removal("app").await?;
    no_item_is_left(&fleet).await
}
