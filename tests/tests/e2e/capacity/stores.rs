//! Several brokers on PostgreSQL, and a restored store.

use towline_tests::{postgres::Postgres, prelude::*};

use super::{is_pending, runs, sized};
use crate::support::works::{apply_work, work_for_all};

/// Room on a shared plane, which other tests do not touch.
async fn allow(fleet: &Fleet, member: usize, pods: u32) -> Result<()> {
    let mut quota = object("v1", "ResourceQuota", &fleet.namespace, "team");
    quota["spec"] = json!({"hard": {"pods": pods.to_string()}});
    let plane = &fleet.agents[member].plane;
    plane.apply(&quota).await?;
    plane
        .wait_for_field(&quota, "/status/hard/pods", json!(pods.to_string()))
        .await
        .map(drop)
}

fn by_capacity(workload: &Value) -> Value {
    work_for_all(
        "web",
        &[workload],
        json!({"placement": {"selector": {}, "divideReplicas": {"by": "Capacity"}}}),
    )
}

#[tokio::test]
async fn any_broker_asks_any_member_and_another_goes_on_when_one_is_lost() -> Result<()> {
    let postgres = Postgres::start().await?;
    let [first, second] = postgres.brokers().await?;
    let mut agents = Vec::new();
    for (index, (broker, name)) in [(&first, "eu-1"), (&second, "us-1")]
        .into_iter()
        .enumerate()
    {
        agents.push(
            Agent::builder(broker, &ControlPlane::shared(index).await?, name)
                .join()
                .await?,
        );
    }
    let fleet = Fleet::of(second, agents).await?;
    allow(&fleet, 0, 2).await?;
    allow(&fleet, 1, 1).await?;
    let web = sized(&fleet.namespace, "web", 6, "1m");
    apply_work(&fleet.broker, &by_capacity(&web)).await?;
    runs(&fleet, &web, &[2, 1]).await?;
    for broker in [&first, &fleet.broker] {
        let status = broker.cli(&["status", "web", "-o", "json"])?.json().await?;
        ensure!(
            [0, 1].map(|it| &status["shares"][it]["workloads"][0]["room"]) == [2, 1],
            "{status}"
        );
    }
    first.kill();
    allow(&fleet, 1, 9).await?;
    runs(&fleet, &web, &[2, 4]).await
}

#[tokio::test]
async fn a_restored_store_takes_no_replica_away_that_was_placed_after_its_backup() -> Result<()> {
    let mut fleet = Fleet::two().await?;
    allow(&fleet, 0, 2).await?;
    allow(&fleet, 1, 0).await?;
    let web = sized(&fleet.namespace, "web", 6, "1m");
    apply_work(&fleet.broker, &by_capacity(&web)).await?;
    is_pending(&fleet, "web", &["4 pods"]).await?;
    runs(&fleet, &web, &[2, 0]).await?;
    let folder = Folder::new("backup")?;
    let (backup, key) = (folder.file("backup"), folder.file("key"));
    fleet.cli(&["backup", &backup])?.ok().await?;
    std::fs::copy(fleet.broker.file("encryption.key"), &key)?;
    allow(&fleet, 1, 4).await?;
    runs(&fleet, &web, &[2, 4]).await?;

    fleet.broker.kill();
    std::fs::remove_dir_all(fleet.broker.data_dir())?;
    fleet.broker.restore(&backup, &key)?.ok().await?;
    fleet
        .broker
        .set_options(Options::new().args(["--encryption-key-file", &key]));
    fleet.broker.restart().await?;
    fleet.client = fleet.broker.client()?;
    fleet
        .client
        .wait_for_assignment("web", "us-1", "Diverged", None)
        .await?;
    fleet.deliver_one("barrier").await?;
    runs(&fleet, &web, &[2, 4]).await?;
    apply_work(&fleet.broker, &by_capacity(&web)).await?;
    fleet.client.wait_for_work("web", "Healthy").await?;
    runs(&fleet, &web, &[2, 4]).await
}

#[tokio::test]
async fn a_works_account_learns_nothing_of_a_quota_that_it_may_not_read() -> Result<()> {
    let fleet = Fleet::one().await?;
    allow(&fleet, 0, 1).await?;
    let mut work = by_capacity(&sized(&fleet.namespace, "web", 3, "1m"));
    work["spec"]["serviceAccount"] = format!("{}/default", fleet.namespace).into();
    let diff = fleet
        .cli(&["diff", "-f", "-"])?
        .stdin(work.to_string())
        .exits(1)
        .await?;
    ensure!(
        diff.stdout.contains("0 -> 3") && !diff.stdout.contains("quota"),
        "{}",
        diff.stdout
    );
    Ok(())
}
