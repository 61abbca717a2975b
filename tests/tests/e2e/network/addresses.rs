//! Finding the broker: several addresses, IPv6, and a server that is not the right one.

use tonic::Code;
use towline_tests::{Certificate, Port, prelude::*, refused};

#[tokio::test]
async fn an_agent_uses_whichever_of_its_addresses_answers() -> Result<()> {
    let broker = Broker::start().await?;
    let dead = Port::reserve()?;
    let first = Relay::start(broker.address())?;
    let second = Relay::start(broker.address())?;
    second.refuse();
    let flags = [dead.address(), first.address(), second.address()]
        .map(|address| format!("--broker={address}"));
    let fleet = Fleet::with(broker, Options::new().args(flags)).await?;

    for (name, lost, found) in [("one", &first, &second), ("two", &second, &first)] {
        assert!(
            !lost.open_connections().is_empty(),
            "the agent has gone round its addresses"
        );
        found.restore();
        lost.refuse();
        fleet.deliver_one(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_broker_on_ipv6_serves_agents_and_the_command_line() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::prepare(Options::new())?;
    broker
        .set_options(Options::new().args([format!("--listen=[::1]:{}", broker.address().port())]));
    broker.start()?;
    let token = eventually("the broker to serve", async || {
        broker.cli(&["token", "create"])?.ok().await
    })
    .await?;
    assert!(
        tokio::net::TcpStream::connect(broker.address())
            .await
            .is_err(),
        "it listens on IPv4 too"
    );

    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .start()
        .await?;
    broker
        .cli(&["wait", "cluster", "eu-1", "--timeout", "60s"])?
        .ok()
        .await?;
    let settings = config_map(&plane.new_namespace().await?, "settings", "1");
    let apply = broker.cli(&[
        "apply",
        "app",
        "-f",
        "-",
        "--cluster",
        "eu-1",
        "--wait",
        "--timeout",
        "60s",
    ])?;
    apply.stdin(documents(&[&settings])).ok().await?;
    plane.get(&settings).await.map(drop)
}

#[tokio::test]
async fn a_failed_pin_names_the_issuer_that_it_met() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let stranger = Broker::start().await?;
    let issuer = Certificate::parse(&stranger.ca()?)?.subject;
    let astray = Options::new().args([format!("--broker={}", stranger.address())]);
    let token = broker
        .client()?
        .join_token(v1::JoinGrant::default())
        .await?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .token(&token)
        .options(astray)
        .start()
        .await?;
    let complaint = agent.wait_for_log(&issuer).await?;
    assert!(complaint.contains("pins"), "{complaint}");
    assert!(
        !agent.logs().contains(&token) && !stranger.logs().contains(&token),
        "the token was logged"
    );
    refused(
        stranger.client()?.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )?;

    let config = broker.config_for(&broker.admin_token()?, stranger.address())?;
    broker
        .cli(&["get", "clusters"])?
        .env("TOWLINE_CONFIG", config)
        .exits(1)
        .await?
        .complains_of(&["certificate", &issuer])?;
    assert!(
        !stranger.logs().contains("refused a token"),
        "a token reached the wrong broker"
    );

    agent.set_options(Options::new());
    agent.restart()?;
    broker
        .client()?
        .wait_for_cluster("eu-1", "Ready")
        .await
        .map(drop)
}
