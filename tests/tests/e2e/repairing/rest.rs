//! When nothing changes nothing is written: not to the member, not to the store, and not after a
//! restart.

use std::{fs, time::Duration};

use towline_tests::{Audit, prelude::*};

use crate::support::agent::stop_agent;

fn nothing_was_written(audit: &Audit) -> Result<()> {
    // A review is a question, though it is asked with a POST.
    audit.none(|call| {
        call.is_write() && call.resource != "leases" && !call.resource.ends_with("reviews")
    })
}

async fn all_is_still_for(fleet: &Fleet, period: Duration) -> Result<()> {
    let store = || {
        anyhow::Ok([
            fs::read(fleet.broker.file("towline.db"))?,
            fs::read(fleet.broker.file("towline.db-wal"))?,
        ])
    };
    let audit = fleet.agent().audit()?;
    let before = store()?;
    let is_still = async || {
        fleet.client.work_is("app", "Healthy").await?;
        ensure!(store()? == before, "the store changed");
        nothing_was_written(&audit)
    };
    consistently(period, "nothing is written", &is_still).await?;
    // A starved agent would not have listed its objects again.
    audit
        .wait_for(1, |call| {
            call.verb == "list" && call.resource == "configmaps"
        })
        .await?;
    is_still().await
}

fn plain_objects(ns: &str) -> Vec<Value> {
    vec![
        config_map(ns, "settings", "1"),
        secret(ns, "login", "swordfish"),
        service(ns, "web", "ClusterIP"),
    ]
}

/// On a shared plane, other tests' pods would change the cluster's facts.
#[tokio::test]
async fn at_rest_neither_heartbeats_nor_resyncs_write_to_the_member_or_the_store() -> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let broker = Broker::start().await?;
    let options = Options::new().args(["--facts-interval", "1s", "--resync", "4s"]);
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .options(options)
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    fleet
        .deliver("app", &plain_objects(&fleet.namespace))
        .await?;

    eventually(
        "the facts to show the CRDs that the agent installed",
        async || {
            let apis = fleet
                .client
                .cluster_is("eu-1", "Ready")
                .await?
                .facts
                .unwrap_or_default()
                .apis;
            let has = |kind: &str| {
                apis.iter()
                    .flat_map(|api| &api.kinds)
                    .any(|served| served == kind)
            };
            ensure!(has("ServiceExport") && has("ServiceImport"), "they do not");
            Ok(())
        },
    )
    .await?;
    eventually("what is written behind to be written", async || {
        all_is_still_for(&fleet, secs(3)).await
    })
    .await?;
    // Longer than the time between two heartbeats.
    all_is_still_for(&fleet, secs(11)).await
}

#[tokio::test]
async fn a_restart_of_the_agent_rewrites_nothing() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut objects = plain_objects(&fleet.namespace);
    objects.extend([
        deployment(&fleet.namespace, "web", "web:1"),
        job(&fleet.namespace, "task", "task:1"),
    ]);
    fleet.deliver("app", &objects).await?;
    stop_agent(&fleet).await?;

    let audit = fleet.agent().audit()?;
    // Healthy means that it has reconciled the Work and wants no write. It watches exports only
    // once it has seen to their CRDs.
    let start = async || {
        let since_start = fleet.agent().audit()?;
        fleet.agent().start()?;
        fleet.client.wait_for_work("app", "Healthy").await?;
        since_start
            .wait_for(1, |call| {
                call.verb == "watch" && call.resource == "serviceexports"
            })
            .await
    };
    start().await?;
    fleet.agent().kill();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    start().await?;
    // A clean stop writes whatever state was still to be saved.
    fleet.agent().terminate().await?;
    nothing_was_written(&audit)?;
    assert!(
        !audit.requests()?.is_empty(),
        "the audit log shows nothing of the agent"
    );
    Ok(())
}
