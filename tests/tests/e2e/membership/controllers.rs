//! `--controllers` switches the agent's parts on and off.

use towline_tests::prelude::*;

async fn running(controllers: &str) -> Result<Fleet> {
    let broker = Broker::start().await?;
    let options = Options::new().args(["--controllers", controllers, "--facts-interval", "1s"]);
    Fleet::with(broker, options).await
}

async fn never_healthy(fleet: &Fleet) -> Result<()> {
    consistently(secs(2), "the Work is not Healthy", async || {
        let status = fleet.client.work_status("app").await?;
        ensure!(status.state != "Healthy", "{status:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn without_execution_nothing_is_applied_until_it_is_switched_on() -> Result<()> {
    let fleet = running("*,-execution,-tunnel").await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    fleet.apply("app", &[&settings]).await?;
    never_healthy(&fleet).await?;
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
    never_healthy(&fleet).await
}

#[tokio::test]
async fn without_cluster_status_work_flows_and_no_nodes_are_counted() -> Result<()> {
    let fleet = running("execution,workStatus").await?;
    fleet.deliver_one("app").await?;
    consistently(secs(2), "no nodes are reported", async || {
        let nodes = fleet
            .client
            .cluster_is("eu-1", "Ready")
            .await?
            .facts
            .and_then(|facts| facts.nodes);
        ensure!(nodes.is_none(), "{nodes:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unknown_controller_is_a_usage_error() -> Result<()> {
    let (plane, broker) = (ControlPlane::shared(0).await?, Broker::start().await?);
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
