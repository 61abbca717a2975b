//! The member's etcd, or the broker's store, goes back to an older copy.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    member::wait_for_repair,
    works::{CLUSTER, deliver_with, wait_for_state},
};

#[tokio::test]
async fn a_running_agent_repairs_a_restored_member_and_saves_its_state_again() -> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let kept = secret(ns, "kept", "1");
    let rules = json!([{"match": {"name": "kept"}, "policy": {"deletion": "Keep"}}]);
    let login = secret(ns, "login", "1");
    deliver_with(
        &fleet,
        "app",
        &[&config_map(ns, "app", "1"), &kept, &login],
        json!({"rules": rules}),
    )
    .await?;
    let ghost = fleet.deliver_one("gone").await?;
    // A clean stop saves all.
    stop_agent(&fleet).await?;
    plane.back_up_etcd().await?;
    fleet.agent().start()?;
    fleet
        .cli(&["delete", "work", "gone", "--wait"])?
        .ok()
        .await?;
    fleet
        .deliver("app", &[&config_map(ns, "app", "1"), &login])
        .await?;
    let latest = [
        config_map(ns, "app", "2"),
        config_map(ns, "added", "1"),
        login,
    ];
    fleet.deliver("app", &latest).await?;

    // Frozen, the agent does not see the API server away.
    fleet.agent().pause()?;
    plane.restore_etcd().await?;
    assert_eq!(plane.get(&latest[0]).await?["data"]["value"], "1");
    fleet.agent().resume()?;
    for manifest in &latest[..2] {
        wait_for_repair(plane, manifest).await?;
    }
    fleet.agent().wait_for_log("put back by a restore").await?;
    wait_for_state(&fleet, "app", &kept, "Kept").await?;
    fleet
        .client
        .wait_for_assignment("gone", CLUSTER, "Deleting", Some("Revived"))
        .await?;

    stop_agent(&fleet).await?;
    fleet.broker.kill();
    plane.delete(&ghost).await?;
    plane.delete(&latest[0]).await?;
    fleet.agent().start()?;
    wait_for_repair(plane, &latest[0]).await?;
    // The first repair ran beside the first pass of every saved Work, and this one comes after.
    fleet.see_repaired(&latest[0]).await?;
    plane.absent(&ghost).await
}

#[tokio::test]
async fn a_restored_broker_does_not_overwrite_what_was_released_after_its_backup() -> Result<()> {
    restore_the_broker_after_a_release(json!([])).await
}

#[tokio::test]
async fn new_health_rules_do_not_overwrite_what_a_restored_broker_has_lost() -> Result<()> {
    restore_the_broker_after_a_release(
        json!([{"match": {"kind": "ConfigMap"}, "health": {"healthy": "true"}}]),
    )
    .await
}

/// The workspace gets `health_rules` before the agent returns.
async fn restore_the_broker_after_a_release(health_rules: Value) -> Result<()> {
    let mut fleet = Fleet::one().await?;
    let ns = fleet.namespace.clone();
    let folder = Folder::new("backup")?;
    let settings = |value| config_map(&ns, "settings", value);
    fleet.deliver("app", &[settings("1")]).await?;
    fleet.cli(&["backup", &folder.file("backup")])?.ok().await?;
    fleet.deliver("app", &[settings("2")]).await?;
    fleet
        .cli(&["delete", "work", "app", "--keep-resources", "--wait"])?
        .ok()
        .await?;
    let released = fleet.plane().get(&settings("")).await?;
    stop_agent(&fleet).await?;

    fleet.broker.kill();
    std::fs::rename(fleet.broker.data_dir(), folder.file("lost"))?;
    let key = folder.file("lost/encryption.key");
    fleet
        .broker
        .restore(&folder.file("backup"), &key)?
        .ok()
        .await?;
    fleet
        .broker
        .set_options(Options::new().args(["--encryption-key-file", &key]));
    fleet.broker.restart().await?;
    fleet.client = fleet.broker.client()?;
    fleet
        .broker
        .cli(&["workspace", "set", "--health-rules", "-"])?
        .stdin(health_rules.to_string())
        .ok()
        .await?;
    fleet.agent().start()?;
    fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Diverged", Some("ReleasedLater"))
        .await?;
    fleet.plane().untouched(&released).await?;

    fleet.apply("app", &[settings("1")]).await?;
    wait_for_repair(fleet.plane(), &settings("1"))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_deleted_work_that_a_restore_brings_back_is_left_alone_until_it_is_deleted_again()
-> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().start().await?]).await?;
    let plane = fleet.plane();
    let [kept, plain, removed] =
        ["kept", "plain", "removed"].map(|name| config_map(&fleet.namespace, name, "1"));
    let rules = json!([{"match": {"name": "kept"}, "policy": {"deletion": "Keep"}}]);
    deliver_with(
        &fleet,
        "app",
        &[&kept, &plain, &removed],
        json!({"rules": rules}),
    )
    .await?;
    stop_agent(&fleet).await?;
    plane.back_up_etcd().await?;
    fleet.agent().start()?;
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    stop_agent(&fleet).await?;
    plane.restore_etcd().await?;

    fleet.agent().start()?;
    wait_for_state(&fleet, "app", &plain, "Healthy").await?;
    stop_agent(&fleet).await?;
    plane.delete(&removed).await?;
    fleet.agent().start()?;
    wait_for_state(&fleet, "app", &removed, "Pending").await?;
    plane.absent(&removed).await?;
    plane.get(&plain).await?;

    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    plane.absent(&plain).await?;
    plane.get(&kept).await.map(drop)
}
