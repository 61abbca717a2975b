//! A large Work on a slow link holds up nothing else.

use towline_tests::prelude::*;

/// Less than the large Work, however well it is compressed.
const MOST_OF_IT: usize = 6 << 20;

#[tokio::test]
async fn heartbeats_and_a_tiny_work_overtake_a_large_one() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let part = |index| {
        config_map(
            &fleet.namespace,
            &format!("part-{index}"),
            &noise(512 << 10),
        )
    };
    let parts: Vec<_> = (0..20).map(part).collect();
    let dials = relay.connections();
    let start = relay.bytes(Direction::Down);
    let passed = || relay.bytes(Direction::Down) - start;
    relay.throttle(100 << 10);
    fleet.apply("large", &parts).await?;
    eventually("the transfer to start", async || {
        (passed() > 100 << 10).then_some(()).context("not yet")
    })
    .await?;

    fleet.deliver_one("tiny").await?;
    let last_seen = async || {
        let status = fleet.client.cluster_is("eu-1", "Ready").await?;
        anyhow::Ok(status.last_seen_time.context("it was never seen")?.seconds)
    };
    let reported = last_seen().await?;
    // So long after the last report, only a heartbeat can have moved it.
    eventually("a heartbeat", async || {
        (last_seen().await? >= reported + 5)
            .then_some(())
            .context("not yet")
    })
    .await?;
    assert!(passed() < MOST_OF_IT, "they waited for the large Work");
    fleet.plane().absent(&parts[0]).await?;

    relay.restore();
    fleet.client.wait_for_work("large", "Healthy").await?;
    assert!(
        fleet.plane().get(&parts[19]).await?["data"] == parts[19]["data"],
        "the content has changed"
    );
    assert_eq!(
        relay.connections(),
        dials,
        "the slow link was taken for a dead one"
    );
    Ok(())
}

#[tokio::test]
async fn a_prune_does_not_wait_for_an_unrelated_large_work() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let stays = config_map(&fleet.namespace, "stays", "1");
    let dropped = config_map(&fleet.namespace, "dropped", "1");
    fleet.deliver("small", &[&stays, &dropped]).await?;
    let part = |index| {
        config_map(
            &fleet.namespace,
            &format!("part-{index}"),
            &noise(512 << 10),
        )
    };
    let parts: Vec<_> = (0..20).map(part).collect();
    let start = relay.bytes(Direction::Down);
    let passed = || relay.bytes(Direction::Down) - start;
    relay.throttle(100 << 10);
    fleet.apply("large", &parts).await?;
    eventually("the transfer to start", async || {
        (passed() > 100 << 10).then_some(()).context("not yet")
    })
    .await?;

    fleet.deliver("small", &[&stays]).await?;
    fleet.plane().absent(&dropped).await?;
    assert!(passed() < MOST_OF_IT, "it waited for the large Work");
    Ok(())
}
