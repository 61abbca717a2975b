//! What a caller is told when the way is shut, and that it opens again.

use towline_tests::{endpoint::drain, prelude::*};

use super::{User, WATCH, config_maps_path, is_status};

#[tokio::test]
async fn an_offline_cluster_and_a_tunnel_that_is_switched_off_each_say_so() -> Result<()> {
    let fleet = Fleet::one().await?;
    let user = User::editor(&fleet).await?;
    let endpoint = user.endpoint()?;
    let agent = fleet.agent();
    let connection = endpoint.connect().await?;
    let watch = connection
        .open(&format!("{}?{WATCH}", config_maps_path(&fleet)))
        .await?;

    agent.kill();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    is_status(
        endpoint.get("/version").await?,
        503,
        "cluster \"eu-1\" is offline",
    )?;
    user.kubectl(&["get", "pods"])?
        .exits(1)
        .await?
        .complains_of(&["cluster \"eu-1\" is offline"])?;

    agent.set_options(Options::new().args(["--controllers", "*,-tunnel"]));
    agent.start()?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    is_status(endpoint.get("/version").await?, 403, "switched off")?;
    fleet.deliver_one("app").await?;

    agent.set_options(Options::new());
    agent.restart()?;
    eventually("the tunnel to work again", async || {
        connection.open("/version").await
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn removing_a_cluster_ends_its_streams() -> Result<()> {
    let fleet = Fleet::one().await?;
    let endpoint = User::editor(&fleet).await?.endpoint()?;
    let connection = endpoint.connect().await?;
    let watch = connection
        .open(&format!("{}?{WATCH}", config_maps_path(&fleet)))
        .await?;
    fleet.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    fleet.agent().wait_for_log("closed the tunnel").await?;
    assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    is_status(endpoint.get("/version").await?, 404, "not found")
}
