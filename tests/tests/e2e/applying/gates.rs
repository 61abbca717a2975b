//! What holds a whole revision back: dependsOn and suspend.

use towline_tests::prelude::*;

use crate::support::{
    agent::stays_quiet,
    barriers::works_reconciled,
    member::{gate, open},
    works::{CLUSTER, apply_with, deliver_with},
};

fn after(work: &str) -> Value {
    json!({"dependsOn": [work]})
}

#[tokio::test]
async fn a_work_waits_for_its_dependency_to_exist_and_to_be_healthy() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    let database = gate(&fleet.namespace, "database");
    apply_with(&fleet, "app", &[&settings], after("storage")).await?;
    let status = fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("WaitingForDependency"))
        .await?;
    assert!(status.message.contains("storage"), "{status:?}");
    let shown = fleet
        .cli(&["status", "app", "--cluster", CLUSTER])?
        .ok()
        .await?;
    assert!(shown.contains("storage"), "{shown}");

    fleet.apply("storage", &[&database]).await?;
    eventually("the dependency's object", async || {
        fleet.plane().get(&database).await
    })
    .await?;
    works_reconciled(&fleet).await?;
    fleet.plane().absent(&settings).await?;
    open(&fleet, &database).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    fleet.plane().get(&settings).await.map(drop)
}

#[tokio::test]
async fn a_sick_dependency_holds_back_a_new_revision_but_not_the_repair_of_the_old() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let base = config_map(ns, "base", "1");
    let database = gate(ns, "database");
    let settings = config_map(ns, "settings", "1");
    fleet.deliver("storage", &[&base]).await?;
    deliver_with(&fleet, "app", &[&settings], after("storage")).await?;
    fleet.apply("storage", &[&base, &database]).await?;
    eventually("the dependency's new object", async || {
        fleet.plane().get(&database).await
    })
    .await?;

    apply_with(
        &fleet,
        "app",
        &[config_map(ns, "settings", "2")],
        after("storage"),
    )
    .await?;
    fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("WaitingForDependency"))
        .await?;
    fleet
        .plane()
        .patch(&settings, json!({"data": {"value": "edited"}}))
        .await?;
    fleet
        .plane()
        .wait_for_field(&settings, "/data/value", "1")
        .await?;
    fleet.agent().terminate().await?;
    fleet.plane().delete(&settings).await?;
    fleet.agent().start()?;
    fleet
        .plane()
        .wait_for_field(&settings, "/data/value", "1")
        .await?;

    open(&fleet, &database).await?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        2
    );
    assert_eq!(fleet.plane().get(&settings).await?["data"]["value"], "2");
    Ok(())
}

#[tokio::test]
async fn a_cycle_of_dependencies_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let apply = |works: &[(&str, &str)]| {
        let file = |(name, needs): &(&str, &str)| {
            let manifests = [config_map("default", name, "1")];
            work_file(
                name,
                json!({"placement": {"selector": {}}, "manifests": manifests, "dependsOn": [needs]}),
            )
        };
        anyhow::Ok(
            broker
                .cli(&["apply", "-f", "-"])?
                .stdin(documents(&works.iter().map(file).collect::<Vec<_>>())),
        )
    };
    apply(&[("alone", "alone")])?
        .exits(1)
        .await?
        .complains_of(&["cycle", "alone"])?;
    apply(&[("hen", "egg"), ("egg", "hen")])?
        .exits(1)
        .await?
        .complains_of(&["cycle", "hen", "egg"])?;
    apply(&[("paper", "rock"), ("rock", "scissors")])?
        .ok()
        .await?;
    apply(&[("scissors", "paper")])?
        .exits(1)
        .await?
        .complains_of(&["cycle", "paper", "rock", "scissors"])?;
    assert_eq!(broker.client()?.work_names().await?, ["paper", "rock"]);
    Ok(())
}

#[tokio::test]
async fn suspend_stops_apply_repair_and_prune_until_it_is_lifted() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let [kept, old, new] = ["kept", "old", "new"].map(|name| config_map(ns, name, "1"));
    fleet.deliver("app", &[&kept, &old]).await?;

    let audit = fleet.agent().audit()?;
    apply_with(&fleet, "app", &[&kept, &new], json!({"suspend": true})).await?;
    fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("Suspended"))
        .await?;
    plane
        .patch(&kept, json!({"data": {"value": "edited"}}))
        .await?;
    eventually("the agent to see the edit", async || {
        let status = fleet.client.assignment("app", CLUSTER).await?;
        ensure!(
            status.objects.iter().any(|it| !it.drift.is_empty()),
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    stays_quiet(&fleet, &audit).await?;

    assert_eq!(
        fleet.deliver("app", &[&kept, &new]).await?.revision,
        2,
        "suspend is not part of a revision"
    );
    plane.get(&new).await?;
    fleet
        .plane()
        .wait_for_field(&kept, "/data/value", "1")
        .await?;
    plane.wait_until_gone(&old).await
}

#[tokio::test]
async fn a_suspended_work_still_reports_and_can_be_deleted() -> Result<()> {
    let fleet = Fleet::one().await?;
    let front = gate(&fleet.namespace, "front");
    fleet.apply("app", &[&front]).await?;
    eventually("the Service", async || fleet.plane().get(&front).await).await?;
    apply_with(&fleet, "app", &[&front], json!({"suspend": true})).await?;
    // Once a later Work has arrived, so has the suspension.
    fleet
        .deliver("later", &[config_map(&fleet.namespace, "later", "1")])
        .await?;

    open(&fleet, &front).await?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        1
    );
    fleet
        .cli(&["delete", "work", "app", "--wait"])?
        .ok()
        .await?;
    fleet.plane().absent(&front).await
}
