//! `failoverAfter`.

use std::time::Instant;

use towline_tests::prelude::*;

use super::{place, why_not};
use crate::support::estate::*;

#[tokio::test]
async fn the_old_copy_goes_once_the_new_is_healthy_and_nothing_fails_back() -> Result<()> {
    let estate = Estate::of(&[("a b c d e", "")]).await?;
    place(&estate, "slow", json!({"count": 1, "failoverAfter": "1s"})).await?;
    let old = estate.stops_at_any("slow", 1).await?[0];
    estate[old].turn("Healthy");
    estate.client.wait_for_work(WORK, "Healthy").await?;
    estate.sleep(old).await?;
    let both = estate.stops_at_any("slow", 2).await?;
    let new = *both
        .iter()
        .find(|name| **name != old)
        .context("no other shop")?;
    assert_eq!(why_not(&estate, old).await?, "FailedOver");
    assert_eq!(estate.client.assignment(WORK, old).await?.state, "Unknown");

    estate[new].turn("Healthy");
    eventually("the removal", async || {
        ensure!(estate.client.assignment(WORK, old).await?.state == "Deleting");
        Ok(())
    })
    .await?;

    estate.wake(old).await?;
    estate.stops_at("slow", new).await?;
    estate.client.wait_for_work(WORK, "Healthy").await.map(drop)
}

#[tokio::test]
async fn nothing_moves_while_most_clusters_are_silent() -> Result<()> {
    let estate = Estate::of(&[("a b c d e", "")]).await?;
    place(&estate, "v1", json!({"count": 1, "failoverAfter": "1s"})).await?;
    let old = estate.stops_at_any("v1", 1).await?[0];
    let others = estate
        .shops
        .keys()
        .map(String::as_str)
        .filter(|name| *name != old)
        .take(3);
    let others = others.collect::<Vec<_>>().join(" ");
    estate.sleep(&others).await?;
    estate.sleep(old).await?;
    estate.outlast(secs(1)).await?;
    ensure!(estate.takers("v1") == [old]);

    estate.wake(&others).await?;
    estate.stops_at_any("v1", 2).await.map(drop)
}

#[tokio::test]
async fn the_time_that_the_broker_was_down_is_not_silence() -> Result<()> {
    let estate = Estate::of(&[("a b c", "")]).await?;
    place(&estate, "v1", json!({"count": 1, "failoverAfter": "8s"})).await?;
    let old = estate.stops_at_any("v1", 1).await?[0];
    estate.sleep(old).await?;
    estate.broker.kill();
    tokio::time::sleep(secs(9)).await;
    let restarted = Instant::now();
    estate.broker.restart().await?;
    eventually("the failover", async || {
        (estate.takers("v1").len() > 1)
            .then_some(())
            .context("not yet")
    })
    .await?;
    assert!(
        restarted.elapsed() >= secs(8),
        "the outage counted as silence"
    );
    Ok(())
}
