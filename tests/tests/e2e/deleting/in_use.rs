//! Pods that stay keep the ConfigMap that they start from.

use towline_tests::prelude::*;

use super::{claims::database, owned_by, released};
use crate::support::{
    agent::stop_agent,
    member::gate,
    works::{
        CLUSTER, apply_with, apply_work, deliver_with, deliver_work, says, wait_for_reason,
        work_with,
    },
};

/// The workload, and a ConfigMap of this name that it uses.
fn with_settings(mut workload: Value, name: &str) -> [Value; 2] {
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": name}}]);
    let settings = config_map(text(&workload["metadata"]["namespace"]), name, "1");
    [workload, settings]
}

#[tokio::test]
async fn pods_below_a_partition_keep_their_settings_and_the_work_is_healthy_meanwhile() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let revision = |settings, partition: u32| {
        let mut database = database(ns, "db");
        database["spec"]["replicas"] = 2.into();
        database["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": partition}});
        with_settings(database, settings)
    };
    let [first, old] = revision("old", 0);
    let unused = config_map(ns, "unused", "1");
    fleet.deliver("app", &[&first, &old, &unused]).await?;
    let old = fleet.plane().get(&old).await?;

    fleet.deliver("app", &revision("new", 1)).await?;
    fleet.plane().absent(&unused).await?;
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.deliver("app", &revision("newer", 1)).await?;
    wait_for_reason(&fleet, "app", &old, "InUse").await?;
    owned_by(fleet.plane(), &old, "app").await?;

    fleet.deliver("app", &revision("newer", 0)).await?;
    fleet.plane().wait_until_gone(&old).await
}

#[tokio::test]
async fn a_workload_that_a_label_hands_over_keeps_its_settings_until_its_new_work_is_healthy()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let track = |name, image| {
        let placement = json!({"selector": {"matchLabels": {"track": name}}});
        work_with(
            name,
            &with_settings(deployment(ns, "web", image), name),
            json!({"placement": placement}),
        )
    };
    fleet
        .cli(&["label", "cluster", CLUSTER, "track=stable"])?
        .ok()
        .await?;
    deliver_work(&fleet, &track("stable", "web:1")).await?;
    apply_work(&fleet.broker, &track("canary", node::UNPULLABLE_IMAGE)).await?;
    let old = fleet.plane().get(&config_map(ns, "stable", "")).await?;

    fleet
        .cli(&["label", "cluster", CLUSTER, "track=canary", "--yes"])?
        .ok()
        .await?;
    wait_for_reason(
        &fleet,
        "canary",
        &deployment(ns, "web", ""),
        "ImagePullBackOff",
    )
    .await?;
    eventually("the old Work to say what it waits for", async || {
        let objects = fleet.client.assignment("stable", CLUSTER).await?.objects;
        ensure!(
            objects
                .iter()
                .any(|it| it.reason == "InUse" && says(it, "canary")),
            "{objects:?}"
        );
        Ok(())
    })
    .await?;
    owned_by(fleet.plane(), &old, "stable").await?;

    deliver_work(&fleet, &track("canary", "web:2")).await?;
    fleet.plane().wait_until_gone(&old).await
}

#[tokio::test]
async fn a_workload_keeps_its_settings_on_its_way_to_a_work_that_depends_on_the_one_it_leaves()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let base = secret(ns, "base", "1");
    let [web, old] = with_settings(deployment(ns, "web", "web:1"), "old");
    fleet.deliver("all", &[&base, &web, &old]).await?;
    let old = fleet.plane().get(&old).await?;
    let split_off = |image| {
        work_with(
            "web",
            &with_settings(deployment(ns, "web", image), "new"),
            json!({"dependsOn": ["all"]}),
        )
    };

    let works = [
        work_with("all", &[&base], json!({})),
        split_off(node::UNPULLABLE_IMAGE),
    ];
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(documents(&works))
        .ok()
        .await?;
    wait_for_reason(&fleet, "web", &web, "ImagePullBackOff").await?;
    owned_by(fleet.plane(), &old, "all").await?;

    deliver_work(&fleet, &split_off("web:2")).await?;
    fleet.plane().wait_until_gone(&old).await
}

#[tokio::test]
async fn an_adopted_workload_that_is_released_keeps_the_settings_that_the_failed_revision_gave_it()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let adopting = json!({"policy": {"existing": "Adopt"}});
    let base = secret(ns, "base", "1");
    deliver_with(&fleet, "app", &[&base], adopting.clone()).await?;
    let before = plane.apply(&deployment(ns, "web", "web:1")).await?;
    let [web, settings] = with_settings(deployment(ns, "web", "web:1"), "settings");
    let front = gate(ns, "front");
    apply_with(&fleet, "app", &[&base, &web, &settings, &front], adopting).await?;
    plane
        .wait_for_field(
            &web,
            "/spec/template/spec/containers/0/envFrom/0/configMapRef/name",
            "settings",
        )
        .await?;
    let settings = plane.get(&settings).await?;

    fleet
        .cli(&["rollout", "undo", "app", "--wait"])?
        .ok()
        .await?;
    plane.absent(&front).await?;
    released(plane, &before).await?;
    released(plane, &settings).await
}

#[tokio::test]
async fn settings_outlast_later_revisions_and_their_work_while_the_workloads_heir_has_not_come()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let [web, old] = with_settings(deployment(ns, "web", "web:1"), "old");
    fleet
        .deliver("all", &[&secret(ns, "base", "1"), &web, &old])
        .await?;
    let old = fleet.plane().get(&old).await?;
    let gated = json!({"rollout": {"stages": [{"name": "all", "manualApproval": true}]}});
    let works = [
        work_with("all", &[secret(ns, "base", "1")], json!({})),
        work_with("web", &with_settings(web, "new"), gated),
    ];
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(documents(&works))
        .ok()
        .await?;
    fleet.client.wait_for_work("all", "Healthy").await?;

    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.deliver("all", &[secret(ns, "base", "2")]).await?;
    owned_by(fleet.plane(), &old, "all").await?;
    fleet
        .cli(&["delete", "work", "all", "--wait"])?
        .ok()
        .await?;
    released(fleet.plane(), &old).await
}
