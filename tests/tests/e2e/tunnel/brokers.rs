//! Two brokers on one PostgreSQL, of which only one holds the agent's session.

use futures::StreamExt;
use tokio::time::timeout;
use towline_tests::{Proxy, endpoint::drain, postgres::Postgres, prelude::*};

use super::{User, WATCH, all_requests_end, allow, config_maps_path, is_status};

#[tokio::test]
async fn either_broker_reaches_an_agent_whose_connections_a_balancer_deals_out() -> Result<()> {
    let (plane, postgres) = tokio::try_join!(ControlPlane::shared(0), Postgres::start())?;
    let brokers = postgres.brokers::<2>().await?;
    // It takes the brokers in turn, so the tunnel's connection goes to the one that does not hold
    // the session.
    let balancer = Proxy::balancer(&brokers).await?;
    let [first, second] = brokers;
    let options = Options::new().args(["--broker", &balancer.address().to_string()]);
    let agent = Agent::builder(&first, &plane, "eu-1")
        .options(options)
        .join()
        .await?;
    let fleet = Fleet::of(first, vec![agent]).await?;
    allow(&fleet, "Group", "towline:default:editor").await?;
    let token = fleet.client.access_token("default", "editor").await?;
    let path = format!(
        "{}?{WATCH}&fieldSelector=metadata.name=large",
        config_maps_path(&fleet)
    );

    let mut open = Vec::new();
    for broker in [&fleet.broker, &second] {
        let user = User::from(broker.cli_as(&token, &["kubeconfig", "eu-1"])?).await?;
        let large = config_map(&fleet.namespace, "large", &noise(900 << 10));
        user.kubectl(&["apply", "--server-side", "-f", "-"])?
            .stdin(large.to_string())
            .ok()
            .await?;
        let endpoint = user.endpoint()?;
        let mut socket = endpoint.websocket(&path).await?;
        let event = timeout(WAIT_TIMEOUT, socket.next())
            .await?
            .context("the watch ended")??;
        assert!(!event.is_empty());
        let connection = endpoint.connect().await?;
        open.push((connection.open(&path).await?, connection, socket));
        assert_eq!(
            user.kubectl(&[
                "get",
                "configmap",
                "large",
                "-n",
                &fleet.namespace,
                "-o",
                "json"
            ])?
            .json()
            .await?["data"],
            large["data"]
        );
    }
    assert_eq!(fleet.agent().logs().matches("opened the tunnel").count(), 1);
    assert!(
        [&fleet.broker, &second]
            .iter()
            .any(|broker| broker.logs().contains("passing an agent's tunnel on"))
    );

    fleet.broker.revoke(&token).await?;
    all_requests_end(fleet.agent()).await?;
    for (watch, _connection, _socket) in open {
        assert!(drain(watch).await.is_err(), "the watch seemed to end well");
    }

    fleet.agent().kill();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    for broker in [&fleet.broker, &second] {
        let admin = User::from(broker.cli(&["kubeconfig", "eu-1"])?).await?;
        is_status(admin.endpoint()?.get("/version").await?, 503, "is offline")?;
    }
    Ok(())
}
