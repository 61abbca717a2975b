//! The agent obeys freezes and windows by itself, also with the broker away.

use towline_common::model::clock::Time;
use towline_proto::v1::hold_service_client::HoldServiceClient;
use towline_tests::prelude::*;

use crate::support::{
    barriers::works_reconciled,
    member::{edit_as, gate, open, wait_for_repair},
    works::{CLUSTER, apply_with, deliver_with},
};

fn only_app() -> Option<v1::FreezeScope> {
    Some(v1::FreezeScope {
        work: "app".into(),
        ..Default::default()
    })
}

/// What the agent's Secrets hold, by name.
async fn saved_state(agent: &Agent) -> Result<Value> {
    let secrets = agent.plane.list("v1", "Secret", &agent.namespace).await?;
    let entry = |it: &Value| (text(&it["metadata"]["name"]).to_owned(), it["data"].clone());
    Ok(secrets.iter().map(entry).collect())
}

/// Returns once the agent has saved the freeze, in a shard that neither Work of these tests is in.
async fn stop_repair(fleet: &Fleet, duration: &str) -> Result<()> {
    let request = v1::SetFreezeRequest {
        scope: only_app(),
        reason: "hotfix".into(),
        stop_repair: true,
        duration: duration.into(),
        ..Default::default()
    };
    let mut holds = HoldServiceClient::new(fleet.client.transport());
    holds.set_freeze(request).await?;
    wait_for_saved_freezes(fleet).await
}

async fn wait_for_saved_freezes(fleet: &Fleet) -> Result<()> {
    eventually("the freeze to be saved", async || {
        ensure!(saved_state(fleet.agent()).await?["towline-state-0"].is_object());
        Ok(())
    })
    .await
}

async fn hotfix(fleet: &Fleet, settings: &Value) -> Result<Value> {
    let patch = json!({"data": {"value": "hotfix"}});
    edit_as(fleet, "kubectl-edit", settings, patch).await
}

#[tokio::test]
async fn a_hotfix_outlasts_the_agents_restart_with_the_broker_away_until_the_thaw() -> Result<()> {
    let watchful = Options::new().args(["--api-probe-interval=500ms"]);
    let fleet = Fleet::with(Broker::start().await?, watchful).await?;
    let plane = fleet.plane();
    let agent = fleet.agent();
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let free = fleet.deliver_one("free").await?;
    stop_repair(&fleet, "").await?;
    let fixed = hotfix(&fleet, &settings).await?;
    let client = &fleet.client;
    let drifted = client
        .wait_for_assignment("app", CLUSTER, "Healthy", Some("Drifted"))
        .await?;
    assert!(drifted.message.contains("kubectl-edit"), "{drifted:?}");

    fleet.broker.kill();
    let shard = object("v1", "Secret", &agent.namespace, "towline-state-0");
    plane.delete(&shard).await?;
    wait_for_saved_freezes(&fleet).await?;
    agent.terminate().await?;
    plane.delete(&free).await?;
    agent.start()?;
    wait_for_repair(plane, &free).await?;
    fleet.see_repaired(&free).await?;
    plane.untouched(&fixed).await?;

    fleet.broker.restart().await?;
    works_reconciled(&fleet).await?;
    plane.untouched(&fixed).await?;
    let thaw = v1::ThawRequest {
        scope: only_app(),
        ..Default::default()
    };
    HoldServiceClient::new(client.transport())
        .thaw(thaw)
        .await?;
    wait_for_repair(plane, &settings).await.map(drop)
}

#[tokio::test]
async fn a_freeze_runs_out_with_the_broker_away_and_a_restart_does_not_lose_its_end() -> Result<()>
{
    const LENGTH: u64 = 15;
    let fleet = Fleet::one().await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.deliver("app", &[&settings]).await?;
    let earliest_end = Time::now() + secs(LENGTH - 1);
    stop_repair(&fleet, &format!("{LENGTH}s")).await?;
    fleet.broker.kill();
    hotfix(&fleet, &settings).await?;
    fleet.agent().terminate().await?;
    fleet.agent().start()?;
    wait_for_repair(fleet.plane(), &settings).await?;
    assert!(Time::now() >= earliest_end, "it was repaired while frozen");
    Ok(())
}

/// Gives the cluster one window a day, which is open now and closes in `seconds`.
async fn close_window_in(fleet: &Fleet, seconds: i64) -> Result<()> {
    let now = Time::now().seconds();
    let opened = now / 60 - 10;
    let window = v1::Window {
        cron: format!("{} {} * * *", opened % 60, opened / 60 % 24),
        duration: format!("{}s", now + seconds - opened * 60),
        ..Default::default()
    };
    let request = v1::ConfigureClusterRequest {
        name: CLUSTER.into(),
        windows: Some(v1::WindowList {
            windows: vec![window],
        }),
        ..Default::default()
    };
    fleet.client.clusters().configure_cluster(request).await?;
    Ok(())
}

#[tokio::test]
async fn a_change_that_waits_for_a_dependency_does_not_start_after_its_window() -> Result<()> {
    let fleet = Fleet::one().await?;
    let client = &fleet.client;
    let ns = &fleet.namespace;
    let anytime = json!({"rollout": {"windows": "Ignore"}});
    let gate = gate(ns, "gate");
    let marker = config_map(ns, "marker", "1");
    let mut second_wave = config_map(ns, "second-wave", "1");
    second_wave["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "1"});
    apply_with(&fleet, "base", &[&gate, &second_wave], anytime.clone()).await?;
    deliver_with(&fleet, "free", &[&marker], anytime).await?;
    fleet
        .deliver("app", &[config_map(ns, "settings", "1")])
        .await?;

    const OPEN_FOR: i64 = 10;
    close_window_in(&fleet, OPEN_FOR).await?;
    let settings = config_map(ns, "settings", "2");
    apply_with(&fleet, "app", &[&settings], json!({"dependsOn": ["base"]})).await?;
    client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("WaitingForDependency"))
        .await?;
    let closed = Time::now() + secs(OPEN_FOR.unsigned_abs() + 1);
    // With the broker away, only the agent can know that the window has closed.
    fleet.broker.kill();
    fleet.agent().terminate().await?;
    eventually("the window to close", async || {
        ensure!(Time::now() > closed);
        Ok(())
    })
    .await?;
    open(&fleet, &gate).await?;
    fleet.agent().start()?;
    wait_for_repair(fleet.plane(), &second_wave).await?;
    fleet.see_repaired(&marker).await?;
    let repaired = fleet.see_repaired(&settings).await?;
    assert_eq!(repaired["data"]["value"], "1");

    fleet.broker.restart().await?;
    client.wait_for_work("base", "Healthy").await?;
    client
        .wait_for_assignment("app", CLUSTER, "Pending", Some("Held"))
        .await?;
    fleet.plane().untouched(&repaired).await?;
    close_window_in(&fleet, 3600).await?;
    client.wait_for_work("app", "Healthy").await?;
    wait_for_repair(fleet.plane(), &settings).await.map(drop)
}
