//! Links that die without closing, and sessions that overlap.

use std::time::Duration;

use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout, try_join};
use towline_tests::prelude::*;

use crate::support::barriers::later_session_ended;

/// The protocol's 30 s of silence, and room for a backoff and a busy machine.
const NOTICE: Duration = secs(45);

async fn dials(relay: &Relay, count: usize, limit: Duration) -> Result<()> {
    within(limit, "the agent to dial afresh", async || {
        ensure!(
            relay.connections() >= count,
            "it has dialled {} times",
            relay.connections()
        );
        Ok(())
    })
    .await
}

/// Lets new connections through while those that hung stay hung, and shows that work flows again.
async fn recovers_on_a_new_connection(fleet: &Fleet, relay: &Relay) -> Result<()> {
    relay
        .open_connections()
        .iter()
        .for_each(|link| link.stall(Direction::Both));
    relay.restore();
    within(2 * NOTICE, "the cluster to return", async || {
        fleet.client.cluster_is("eu-1", "Ready").await
    })
    .await?;
    fleet
        .deliver("after", &[config_map(&fleet.namespace, "after", "1")])
        .await
        .map(drop)
}

async fn goes_silent(direction: Direction) -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let before = relay.connections();
    relay.stall(direction);
    let broker_notices = within(NOTICE, "the broker to notice", async || {
        fleet.client.cluster_is("eu-1", "Unknown").await
    });
    let outcome = async {
        try_join!(broker_notices, dials(&relay, before + 1, NOTICE))?;
        recovers_on_a_new_connection(&fleet, &relay).await
    };
    outcome
        .await
        .with_context(|| format!("with the link stalled {direction:?}"))
}

/// The three run side by side because they do little but wait.
#[tokio::test]
async fn both_ends_give_up_on_a_link_that_is_silent_one_way_or_both() -> Result<()> {
    try_join!(
        goes_silent(Direction::Both),
        goes_silent(Direction::Up),
        goes_silent(Direction::Down)
    )
    .map(drop)
}

#[tokio::test]
async fn both_ends_give_up_on_a_handshake_that_hangs() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    fleet.agent().kill();
    fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    let before = relay.connections();
    relay.stall_after(Direction::Down, 100);
    fleet.agent().start()?;

    let mut mute = TcpStream::connect(fleet.broker.address()).await?;
    let broker_hangs_up = async {
        // A reset is as good as a close.
        timeout(NOTICE, mute.read_to_end(&mut Vec::new()))
            .await
            .map(drop)
            .context("the broker kept a mute connection")
    };
    try_join!(broker_hangs_up, dials(&relay, before + 2, NOTICE))?;
    recovers_on_a_new_connection(&fleet, &relay).await
}

#[tokio::test]
async fn the_end_of_an_old_session_does_not_take_the_new_one_offline() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let old = relay.open_connections();
    old.iter().for_each(|link| link.drop_client());
    // Only a new session can deliver this, and the broker has not seen the old one close.
    fleet
        .deliver("first", &[config_map(&fleet.namespace, "first", "1")])
        .await?;
    let connections = relay.connections();

    old.iter().for_each(|link| link.cut());
    later_session_ended(&fleet.broker).await?;
    fleet.client.cluster_is("eu-1", "Ready").await?;
    fleet
        .deliver("second", &[config_map(&fleet.namespace, "second", "1")])
        .await?;
    assert_eq!(
        relay.connections(),
        connections,
        "the new session was closed too"
    );
    Ok(())
}
