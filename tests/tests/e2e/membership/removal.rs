//! Removing a cluster, with and without its workloads, and letting it in again.

use tonic::Code;
use towline_tests::{FakeAgent, prelude::*, refused};

use super::{token, token_from};
use crate::support::{barriers::connections_failed, output::end_of};

#[tokio::test]
async fn a_cluster_whose_agent_is_down_is_removed_at_once_and_keeps_its_workloads() -> Result<()> {
    let fleet = Fleet::one().await?;
    let delivered = fleet.deliver_one("app").await?;
    let stolen = fleet
        .broker
        .client_as(None, Some(&fleet.agent().identity().await?))?;
    fleet.agent().terminate().await?;

    fleet.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    refused(
        fleet.client.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )?;
    fleet.broker.restart().await?;
    fleet.agent().start()?;
    fleet.agent().wait_for_log("revoked").await?;
    let renewal = stolen
        .agents()
        .renew_certificate(v1::RenewCertificateRequest::default())
        .await;
    refused(renewal, Code::Unauthenticated, &["revoked"])?;
    connections_failed(fleet.agent(), 2).await?;
    refused(
        fleet.client.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )?;
    fleet.plane().untouched(&delivered).await
}

#[tokio::test]
async fn removal_ends_the_open_session() -> Result<()> {
    let broker = Broker::start().await?;
    let member = FakeAgent::join(&broker, "eu-1").await?;
    let mut session = member.connect(vec![]).await?;
    broker.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    refused(
        end_of(&mut session.directives).await,
        Code::Unauthenticated,
        &["revoked"],
    )?;
    refused(
        member.connect(vec![]).await,
        Code::Unauthenticated,
        &["revoked"],
    )
}

#[tokio::test]
async fn a_purge_waits_for_the_agent_and_empties_only_that_cluster() -> Result<()> {
    let fleet = Fleet::two().await?;
    let purged = fleet.deliver_one("app").await?;
    let other = &fleet.agents[1].plane;
    let spared = other.get(&purged).await?;
    fleet.agent().terminate().await?;

    fleet
        .cli(&["delete", "cluster", "eu-1", "--purge"])?
        .ok()
        .await?;
    fleet.client.cluster_is("eu-1", "Removing").await?;
    let waiting = fleet.cli(&[
        "delete",
        "cluster",
        "eu-1",
        "--purge",
        "--wait",
        "--timeout",
        "1s",
    ])?;
    waiting.exits(1).await?.complains_of(&["eu-1"])?;
    fleet.plane().untouched(&purged).await?;

    fleet.agent().start()?;
    eventually("the record to go", async || {
        refused(
            fleet.client.cluster_status("eu-1").await,
            Code::NotFound,
            &[],
        )
    })
    .await?;
    fleet.plane().absent(&purged).await?;
    other.untouched(&spared).await?;

    fleet
        .cli(&["delete", "cluster", "us-1", "--purge", "--wait"])?
        .ok()
        .await?;
    other.absent(&spared).await?;
    refused(
        fleet.client.cluster_status("us-1").await,
        Code::NotFound,
        &[],
    )
}

#[tokio::test]
async fn a_refused_agent_says_why_once_goes_on_repairing_and_joins_again_with_a_new_token()
-> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let folder = Folder::new("token")?;
    // With a use left, the old token would let a removed cluster back in if the agent tried it.
    let file = folder.write("token", token(&broker, &["--uses", "2"]).await?)?;
    let relay = Relay::start(broker.address())?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .via(&relay)
        .options(token_from(&file))
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let delivered = fleet.deliver_one("app").await?;

    let dials = relay.connections();
    fleet.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    fleet.agent().wait_for_log("revoked").await?;
    let repaired = fleet.see_repaired(&delivered).await?;
    eventually("two retries", async || {
        (relay.connections() >= dials + 2)
            .then_some(())
            .context("not yet")
    })
    .await?;
    let logs = fleet.agent().logs();
    assert_eq!(
        logs.lines().filter(|line| line.contains("revoked")).count(),
        1,
        "{logs}"
    );
    refused(
        fleet.client.cluster_status("eu-1").await,
        Code::NotFound,
        &[],
    )?;

    folder.write("token", token(&fleet.broker, &[]).await?)?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    assert_eq!(uid(&plane.get(&repaired).await?), uid(&repaired));
    Ok(())
}
