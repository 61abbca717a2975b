//! Works leave a cluster in the reverse of their `dependsOn`.

use towline_tests::prelude::*;

use super::survives;
use crate::support::{
    barriers::{held_by, removal_retried},
    works::{CLUSTER, apply_with, deliver_with},
};

async fn purge(fleet: &Fleet) -> Result<()> {
    fleet
        .cli(&["delete", "cluster", CLUSTER, "--purge"])?
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_dependency_stays_until_its_dependent_has_gone_even_across_a_restart() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let operator = fleet.deliver_one("operator").await?;
    let database = config_map(&fleet.namespace, "database", "1");
    deliver_with(
        &fleet,
        "app",
        &[&database],
        json!({"dependsOn": ["operator"]}),
    )
    .await?;
    plane
        .patch(&database, held_by("example.com/operator"))
        .await?;

    purge(&fleet).await?;
    eventually("the dependency to wait", async || {
        let status = fleet.client.assignment("operator", CLUSTER).await?;
        ensure!(
            status.reason == "WaitingForDependent" && status.message.contains("app"),
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    fleet.agent().terminate().await?;
    fleet.agent().start()?;
    removal_retried(&fleet, "app", &database).await?;
    survives(plane, &operator).await?;

    plane
        .patch(&database, json!({"metadata": {"finalizers": null}}))
        .await?;
    plane.wait_until_gone(&operator).await
}

#[tokio::test]
async fn works_that_depend_on_each_other_across_revisions_both_go() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let hen = fleet.deliver_one("hen").await?;
    let egg = config_map(ns, "egg", "1");
    deliver_with(&fleet, "egg", &[&egg], json!({"dependsOn": ["hen"]})).await?;
    // Neither revision starts, so the cluster goes on running an `egg` that depends on `hen`.
    apply_with(&fleet, "egg", &[&egg], json!({"dependsOn": ["absent"]})).await?;
    apply_with(
        &fleet,
        "hen",
        &[config_map(ns, "hen", "2")],
        json!({"dependsOn": ["egg"]}),
    )
    .await?;
    fleet
        .client
        .wait_for_assignment("hen", CLUSTER, "Pending", Some("WaitingForDependency"))
        .await?;

    purge(&fleet).await?;
    fleet.plane().wait_until_gone(&hen).await?;
    fleet.plane().wait_until_gone(&egg).await
}
