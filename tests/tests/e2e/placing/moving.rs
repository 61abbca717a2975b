//! A running copy goes only once its successor is there.

use towline_tests::prelude::*;

use crate::support::{
    estate::{Estate, WORK},
    works::{apply_work, deliver_work, work_with},
};

fn on(site: &str) -> Value {
    json!({"selector": {"matchLabels": {"site": site}}})
}

#[tokio::test]
async fn a_work_that_moves_leaves_its_old_cluster_once_it_is_healthy_on_the_new() -> Result<()> {
    let estate = Estate::of(&[("old", "site=old"), ("new", "site=new")]).await?;
    let spec = |site, version| json!({"placement": on(site), "manifests": [config_map("till", "version", version)]});
    estate.apply_spec(spec("old", "v1"), "--wait")?.ok().await?;
    estate.sleep("new").await?;
    estate
        .apply_spec(spec("new", "slow"), "--yes")?
        .ok()
        .await?;
    estate.broker.restart().await?;
    estate.client.wait_for_cluster("old", "Ready").await?;
    estate.wake("new").await?;
    estate.reaches("slow", "new").await?;
    estate.stops_at("v1", "old").await?;
    let waiting = estate.client.assignment(WORK, "old").await?;
    assert_eq!(
        [&*waiting.state, &waiting.reason],
        ["Deleting", "WaitingForSuccessor"]
    );
    let preview = estate
        .broker
        .cli(&["delete", "work", WORK, "--dry-run"])?
        .ok()
        .await?;
    assert!(
        preview.contains("old") && preview.contains("new"),
        "{preview}"
    );

    estate["new"].turn("Healthy");
    estate.reaches("v1", "").await?;
    assert_eq!(estate["old"].versions(), ["v1"]);
    Ok(())
}

#[tokio::test]
async fn a_label_that_moves_a_cluster_between_two_works_hands_their_object_over() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = |value| config_map(&fleet.namespace, "settings", value);
    let other = config_map(&fleet.namespace, "other", "1");
    fleet
        .cli(&["label", "cluster", "eu-1", "site=old"])?
        .ok()
        .await?;
    deliver_work(
        &fleet,
        &work_with(
            "old",
            &[&settings("1"), &other],
            json!({"placement": on("old")}),
        ),
    )
    .await?;
    let delivered = fleet.plane().get(&settings("1")).await?;
    let rollout = json!({"stages": [{"name": "all", "manualApproval": true}]});
    let gated = json!({"placement": on("new"), "rollout": rollout, "substitute": true});
    apply_work(
        &fleet.broker,
        &work_with("new", &[settings("${cluster.name}")], gated),
    )
    .await?;

    fleet
        .cli(&["label", "cluster", "eu-1", "site=new", "--yes"])?
        .ok()
        .await?;
    let waiting = fleet.client.assignment("old", "eu-1").await?;
    assert!(
        waiting.message.contains("until Work \"new\""),
        "{waiting:?}"
    );
    fleet.see_repaired(&other).await?;
    fleet.plane().untouched(&delivered).await?;

    fleet.cli(&["rollout", "promote", "new"])?.ok().await?;
    let handed = fleet
        .plane()
        .wait_for_field(&delivered, "/data/value", "eu-1")
        .await?;
    assert_eq!(uid(&handed), uid(&delivered));
    fleet.plane().wait_until_gone(&other).await
}
