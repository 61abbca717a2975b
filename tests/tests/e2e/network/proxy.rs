//! `HTTPS_PROXY` and `NO_PROXY`, with a real tinyproxy that wants a password.
//!
//! The broker is dialled as `localhost` and the API server as `127.0.0.1`, so that `NO_PROXY` can
//! tell them apart.

use base64::{Engine, prelude::BASE64_STANDARD};
use tonic::Code;
use towline_tests::{Proxy, prelude::*, refused};

use super::renews;

const USER: &str = "harbour";
const PASSWORD: &str = "rightpassword7391";
const WRONG_PASSWORD: &str = "wrongpassword2846";
const API_SERVER_ONLY: &str = "127.0.0.1";

/// A broker behind a proxy, with a relay on each side of the proxy to count what passes.
struct Route {
    to_proxy: Relay,
    to_broker: Relay,
    _proxy: Proxy,
}

impl Route {
    async fn to(broker: &Broker) -> Result<Self> {
        let to_broker = Relay::start(broker.address())?;
        let proxy = Proxy::tinyproxy(to_broker.address().port(), USER, PASSWORD).await?;
        Ok(Self {
            to_proxy: Relay::start(proxy.address())?,
            to_broker,
            _proxy: proxy,
        })
    }

    fn address(&self) -> String {
        format!("localhost:{}", self.to_broker.address().port())
    }

    fn url(&self, password: &str) -> String {
        format!("http://{USER}:{password}@{}", self.to_proxy.address())
    }

    fn agent_options(&self, password: &str, no_proxy: &str) -> Options {
        Options::new()
            .args(["--broker", &self.address()])
            .env("HTTPS_PROXY", self.url(password))
            .env("NO_PROXY", no_proxy)
    }

    fn get_clusters(&self, broker: &Broker, password: &str, no_proxy: &str) -> Result<Command> {
        let config = broker.config_for(&broker.admin_token()?, self.address())?;
        let command = broker
            .cli(&["get", "clusters"])?
            .env("TOWLINE_CONFIG", config);
        Ok(command
            .env("HTTPS_PROXY", self.url(password))
            .env("NO_PROXY", no_proxy))
    }
}

fn hides(password: &str, output: &str) -> Result<()> {
    let encoded = BASE64_STANDARD.encode(format!("{USER}:{password}"));
    ensure!(
        !output.contains(password) && !output.contains(&encoded),
        "the password is in:\n{output}"
    );
    Ok(())
}

#[tokio::test]
async fn joining_streams_renewal_and_the_command_line_all_go_through_the_proxy() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--agent-cert-ttl", "6s"])).await?;
    let route = Route::to(&broker).await?;
    let options = route
        .agent_options(PASSWORD, API_SERVER_ONLY)
        .args(["--log-level", "debug"]);
    let fleet = Fleet::with(broker, options).await?;
    renews(fleet.agent()).await?;
    fleet.deliver_one("app").await?;
    assert!(
        route
            .get_clusters(&fleet.broker, PASSWORD, API_SERVER_ONLY)?
            .ok()
            .await?
            .contains("eu-1")
    );
    let arrived = route.to_broker.connections();
    assert!(
        (1..=route.to_proxy.connections()).contains(&arrived),
        "a connection went round the proxy"
    );

    route.to_proxy.refuse();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    fleet.agent().wait_for_log("through the proxy").await?;
    hides(PASSWORD, &fleet.agent().logs())
}

#[tokio::test]
async fn a_wrong_password_is_blamed_on_the_proxy_and_not_shown() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let route = Route::to(&broker).await?;
    let options = route.agent_options(WRONG_PASSWORD, API_SERVER_ONLY);
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .options(options)
        .start()
        .await?;
    agent.wait_for_log("through the proxy").await?;
    hides(WRONG_PASSWORD, &agent.logs())?;

    let output = route
        .get_clusters(&broker, WRONG_PASSWORD, API_SERVER_ONLY)?
        .exits(1)
        .await?;
    output.complains_of(&["proxy"])?;
    hides(WRONG_PASSWORD, &output.to_string())?;
    assert_eq!(route.to_broker.connections(), 0);
    refused(
        broker.client()?.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )
}

#[tokio::test]
async fn a_broker_named_in_no_proxy_is_dialled_directly() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let route = Route::to(&broker).await?;
    let both = "127.0.0.1,localhost";
    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .options(route.agent_options(PASSWORD, both))
        .join()
        .await?;
    assert!(
        route
            .get_clusters(&broker, PASSWORD, both)?
            .ok()
            .await?
            .contains("eu-1")
    );
    assert_eq!(route.to_proxy.connections(), 0);
    Ok(())
}
