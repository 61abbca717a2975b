//! `--controllers` switches the agent's parts on and off.

use std::time::Duration;

use towline_tests::prelude::*;

use crate::support::{agent::stop_agent, barriers::works_reconciled};

const FACTS_INTERVAL: Duration = secs(1);

async fn running(controllers: &str) -> Result<Fleet> {
    let broker = Broker::start().await?;
    let interval = format!("{}s", FACTS_INTERVAL.as_secs());
    let options =
        Options::new().args(["--controllers", controllers, "--facts-interval", &interval]);
    Fleet::with(broker, options).await
}

async fn is_not_healthy(fleet: &Fleet) -> Result<()> {
    let status = fleet.client.work_status("app").await?;
    ensure!(status.state != "Healthy", "{status:?}");
    Ok(())
}

#[tokio::test]
async fn without_execution_nothing_is_applied_until_it_is_switched_on() -> Result<()> {
    let fleet = running("*,-execution,-tunnel").await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.apply("app", &[&settings]).await?;
    // A new session counts as Ready only once the agent has taken its first batch of directives.
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    let metrics = fleet.agent().telemetry.metrics().await?;
    assert_eq!(metrics.sum("towline_held_works", &[]), Some(0.0));
    is_not_healthy(&fleet).await?;
    fleet.plane().absent(&settings).await?;

    fleet.agent().set_options(Options::new());
    fleet.agent().restart()?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn without_work_status_a_work_is_applied_but_never_called_healthy() -> Result<()> {
    let fleet = running("*,-workStatus").await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.apply("app", &[&settings]).await?;
    eventually("the object", async || fleet.plane().get(&settings).await).await?;

    // Removals are still reported, and reports leave in order.
    let later = config_map(&fleet.namespace, "later", "1");
    fleet.apply("later", &[&later]).await?;
    eventually("the later object", async || fleet.plane().get(&later).await).await?;
    fleet.client.delete("later").await?;
    fleet.client.wait_for_removal("later").await?;
    is_not_healthy(&fleet).await
}

#[tokio::test]
async fn without_cluster_status_work_flows_and_no_nodes_are_counted() -> Result<()> {
    let fleet = running("execution,workStatus").await?;
    fleet.deliver_one("app").await?;
    // Facts would be due within one interval, and would leave ahead of a later report.
    tokio::time::sleep(FACTS_INTERVAL).await;
    works_reconciled(&fleet).await?;
    let nodes = fleet
        .client
        .cluster_is("eu-1", "Ready")
        .await?
        .facts
        .and_then(|facts| facts.nodes);
    ensure!(nodes.is_none(), "{nodes:?}");
    Ok(())
}

#[tokio::test]
async fn an_unknown_controller_is_a_usage_error() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    for controllers in ["exectuion", "*,-exectuion"] {
        let options = Options::new().args(["--controllers", controllers]);
        let agent = Agent::builder(&broker, &plane, "eu-1")
            .options(options)
            .start()
            .await?;
        assert_eq!(agent.exited().await?.code(), Some(2));
        assert!(agent.logs().contains("exectuion"), "{}", agent.logs());
    }
    Ok(())
}
