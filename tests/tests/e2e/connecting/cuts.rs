//! Something between the agent and its API server cuts connections.

use std::net::SocketAddr;

use towline_tests::{Proxy, prelude::*};

use super::Desk;

/// Its agent does not probe, so only its watches can tell of an outage.
async fn fleet_behind(desk: &mut Desk, front: SocketAddr) -> Result<Fleet> {
    let broker = Broker::start().await?;
    let name = unique("agent");
    desk.cluster["server"] = json!(format!("https://{front}"));
    let kubeconfig = desk.kubeconfig(&desk.admin(&name)?)?;
    let options = Options::new().args(["--controllers", "*,-clusterStatus"]);
    let agent = Agent::builder(&broker, &desk.plane, "eu-1")
        .kubeconfig(&name, &kubeconfig)
        .options(options);
    let agent = agent.join().await?;
    Fleet::of(broker, vec![agent]).await
}

#[tokio::test]
async fn a_soak_outlasts_a_balancers_idle_timeout() -> Result<()> {
    let mut desk = Desk::new().await?;
    let balancer = Proxy::haproxy(desk.plane.address(), secs(3)).await?;
    let fleet = fleet_behind(&mut desk, balancer.address()).await?;
    let spec = json!({
        "placement": {"selector": {}},
        "manifests": [config_map(&fleet.namespace, "settings", "1")],
        "rollout": {"stages": [{"name": "all", "soak": "10s"}]},
    });
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(work_file("app", spec).to_string())
        .ok()
        .await?;
    fleet
        .cli(&["rollout", "status", "app", "--timeout", "50s"])?
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_cut_watch_resumes_without_a_list_and_an_outage_is_reported() -> Result<()> {
    let mut desk = Desk::new().await?;
    let relay = Relay::start(desk.plane.address())?;
    let fleet = fleet_behind(&mut desk, relay.address()).await?;
    let settings = fleet.deliver_one("settings").await?;

    let audit = fleet.agent().audit()?;
    relay.cut();
    fleet.see_repaired(&settings).await?;
    audit.none(|request| request.resource == "configmaps" && request.uri.contains("limit=100"))?;
    fleet.client.wait_for_work("settings", "Healthy").await?;

    relay.refuse();
    eventually("the outage to show", async || {
        let status = fleet.client.assignment("settings", "eu-1").await?;
        ensure!(status.state != "Healthy", "{status:?}");
        Ok(())
    })
    .await?;
    relay.restore();
    fleet
        .client
        .wait_for_work("settings", "Healthy")
        .await
        .map(drop)
}
