//! Rollouts to real agents and control planes.

use towline_tests::prelude::*;

use crate::support::estate::{WORK, rollout_is, stage};

fn ship(fleet: &Fleet, image: &str, rollout: &Value, flags: &[&str]) -> Result<Command> {
    let manifests = [deployment(&fleet.namespace, WORK, image)];
    let work = work_file(
        WORK,
        json!({"placement": {"selector": {}}, "rollout": rollout, "manifests": manifests}),
    );
    Ok(fleet
        .cli(&["apply", "-f", "-"])?
        .args(flags)
        .stdin(work.to_string()))
}

/// Each member's image, and how often its Deployment's spec was written.
async fn images(fleet: &Fleet) -> Result<Vec<(String, u64)>> {
    let mut images = Vec::new();
    for agent in &fleet.agents {
        let live = agent
            .plane
            .get(&object("apps/v1", "Deployment", &fleet.namespace, WORK))
            .await?;
        let image = text(&live["spec"]["template"]["spec"]["containers"][0]["image"]);
        images.push((
            image.into(),
            live["metadata"]["generation"].as_u64().unwrap_or_default(),
        ));
    }
    Ok(images)
}

/// A bad image that leaves the old pods running, and then a third of the fleet asleep. They share
/// three planes.
#[tokio::test]
async fn a_bad_image_stops_at_the_first_cluster_and_a_sleeper_gets_only_good_revisions()
-> Result<()> {
    let third = ControlPlane::private().controllers().start();
    let planes = tokio::try_join!(ControlPlane::shared(0), ControlPlane::shared(1), third)?;
    let broker = Broker::start().await?;
    let mut agents = Vec::new();
    for (plane, name) in [
        (&planes.0, "first"),
        (&planes.1, "second"),
        (&planes.2, "third"),
    ] {
        agents.push(Agent::builder(&broker, plane, name).join().await?);
        broker
            .cli(&["label", "cluster", name, &format!("ring={name}")])?
            .ok()
            .await?;
    }
    let fleet = Fleet::of(broker, agents).await?;
    let rollout = |deadline, on_failure| {
        let stages = [stage("first", json!({"soak": "1s"}))];
        json!({"stages": stages, "maxConcurrent": 1, "deadline": deadline, "onFailure": on_failure})
    };
    ship(&fleet, "till:1", &rollout("10m", "Halt"), &["--wait"])?
        .ok()
        .await?;
    let before = images(&fleet).await?;

    let bad = ship(
        &fleet,
        node::UNPULLABLE_IMAGE,
        &rollout("4s", "Rollback"),
        &["--wait"],
    )?;
    bad.exits(1)
        .await?
        .complains_of(&["was rolled back", "revision 2 failed", "first"])?;
    eventually("the first to be back", async || {
        ensure!(images(&fleet).await?[0].0 == "till:1");
        Ok(())
    })
    .await?;
    assert_eq!(images(&fleet).await?[1..], before[1..]);

    let sleeper = &fleet.agents[2];
    let switch_off = async || {
        sleeper.terminate().await?;
        fleet.client.wait_for_cluster("third", "Unknown").await
    };
    let wakes_to = async |image: &str| {
        sleeper.restart()?;
        eventually("the sleeper's image", async || {
            ensure!(images(&fleet).await?[2].0 == image);
            Ok(())
        })
        .await
    };
    switch_off().await?;
    ship(
        &fleet,
        "till:3",
        &rollout("10m", "Rollback"),
        &["--wait", "--skip-offline"],
    )?
    .ok()
    .await?;
    rollout_is(&fleet.client, "Completed").await?;
    ship(
        &fleet,
        node::FAILING_IMAGE,
        &rollout("2s", "Halt"),
        &["--wait"],
    )?
    .exits(1)
    .await?;
    wakes_to("till:3").await?;
    rollout_is(&fleet.client, "Halted").await?;
    assert_eq!(images(&fleet).await?[1].0, "till:3");

    switch_off().await?;
    ship(
        &fleet,
        "till:5",
        &rollout("10m", "Rollback"),
        &["--wait", "--skip-offline"],
    )?
    .ok()
    .await?;
    wakes_to("till:5").await?;
    fleet.client.wait_for_work(WORK, "Healthy").await.map(drop)
}
