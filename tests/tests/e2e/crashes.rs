//! `kill -9` of the broker and of the agent in the middle of a delivery.

use std::{cell::RefCell, collections::BTreeSet};

use futures::future::join_all;
use tokio::time::timeout;
use towline_tests::prelude::*;

/// The names of the test's own ConfigMaps on the member.
async fn items(fleet: &Fleet) -> Result<BTreeSet<String>> {
    let live = fleet
        .plane()
        .list("v1", "ConfigMap", &fleet.namespace)
        .await?;
    Ok(names(&live)
        .into_iter()
        .filter(|name| name.starts_with("item-"))
        .collect())
}

fn names(objects: &[Value]) -> BTreeSet<String> {
    objects
        .iter()
        .map(|object| text(&object["metadata"]["name"]).to_owned())
        .collect()
}

#[tokio::test]
async fn a_broker_killed_halfway_through_a_bundle_finishes_after_its_restart() -> Result<()> {
    let (fleet, relay) = Fleet::relayed().await?;
    let objects: Vec<_> = (0..40)
        .map(|index| config_map(&fleet.namespace, &format!("item-{index}"), &noise(10_000)))
        .collect();
    relay.stall_after(Direction::Down, 100_000);
    fleet.apply("app", &objects).await?;
    eventually("part of the bundle to pass", async || {
        (!relay.is_armed()).then_some(()).context("not yet")
    })
    .await?;

    fleet.broker.kill();
    relay.refuse();
    assert_eq!(
        items(&fleet).await?,
        BTreeSet::new(),
        "half a bundle was applied"
    );
    fleet.broker.restart().await?;
    relay.restore();
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        1
    );
    assert_eq!(items(&fleet).await?, names(&objects));
    Ok(())
}

#[tokio::test]
async fn every_apply_that_a_killed_broker_acknowledged_is_delivered() -> Result<()> {
    let fleet = Fleet::one().await?;
    let acknowledged = RefCell::new(BTreeSet::new());
    let writer = async |writer| {
        for index in 0..50 {
            let name = format!("item-{writer}-{index}");
            if fleet
                .apply(&name, &[config_map(&fleet.namespace, &name, "1")])
                .await
                .is_err()
            {
                return;
            }
            acknowledged.borrow_mut().insert(name);
            if acknowledged.borrow().len() == 40 {
                fleet.broker.kill();
            }
        }
    };
    timeout(WAIT_TIMEOUT, join_all((0..8).map(writer))).await?;
    let acknowledged = acknowledged.into_inner();
    assert!(
        (40..400).contains(&acknowledged.len()),
        "{} were acknowledged",
        acknowledged.len()
    );

    fleet.broker.restart().await?;
    let client = fleet.broker.client()?;
    let stored: BTreeSet<_> = client.work_names().await?.into_iter().collect();
    assert!(
        stored.is_superset(&acknowledged),
        "lost: {:?}",
        acknowledged.difference(&stored)
    );
    for name in &stored {
        client.wait_for_work(name, "Healthy").await?;
    }
    assert_eq!(items(&fleet).await?, stored);
    Ok(())
}

#[tokio::test]
async fn an_agent_killed_halfway_through_applying_finishes_and_orphans_nothing() -> Result<()> {
    // At this rate the objects take twenty seconds, so the kill comes in time.
    let options = Options::new().args(["--kube-api-qps", "50", "--kube-api-burst", "10"]);
    let fleet = Fleet::with(Broker::start().await?, options).await?;
    let objects = config_maps(&fleet.namespace, 1000, "1");
    let (_, mut watch) = fleet
        .plane()
        .watch("v1", "ConfigMap", &fleet.namespace)
        .await?;
    let kill_at_the_first_object = async {
        while !text(&watch.next().await?.1["metadata"]["name"]).starts_with("item-") {}
        fleet.agent().kill();
        Ok(())
    };
    timeout(WAIT_TIMEOUT, async {
        tokio::try_join!(fleet.apply("app", &objects), kill_at_the_first_object)
    })
    .await??;
    let applied = items(&fleet).await?;
    assert!(
        applied.len() < objects.len(),
        "the kill came too late to show anything"
    );

    // The next revision drops an object that the dead agent made, and may have had no time to
    // record.
    let dropped = applied.first().context("nothing was applied")?;
    let next: Vec<_> = objects
        .into_iter()
        .filter(|object| object["metadata"]["name"] != **dropped)
        .collect();
    fleet.apply("app", &next).await?;
    fleet.agent().set_options(Options::new());
    fleet.agent().start()?;
    assert_eq!(
        fleet.client.wait_for_work("app", "Healthy").await?.revision,
        2
    );
    eventually(
        "the member to hold exactly the second revision",
        async || {
            let live = items(&fleet).await?;
            let wanted = names(&next);
            ensure!(
                live == wanted,
                "these differ: {:?}",
                live.symmetric_difference(&wanted)
            );
            Ok(())
        },
    )
    .await
}
