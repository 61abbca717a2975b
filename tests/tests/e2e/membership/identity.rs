//! One name is one cluster, one cluster has one name, and two brokers keep out of each other's way.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use super::{member_uid, token};

#[tokio::test]
async fn a_taken_name_is_refused_until_a_token_replaces_its_holder() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let rebuilt = ControlPlane::shared(1).await?;
    rebuilt.create_namespace(&fleet.namespace).await?;
    let delivered = fleet.deliver_one("app").await?;
    fleet
        .cli(&["label", "cluster", "eu-1", "env=prod"])?
        .ok()
        .await?;
    let record = fleet.client.cluster_metadata("eu-1").await?;
    let holder = member_uid(fleet.plane()).await?;

    for flags in [&[][..], &["--cluster", "eu-1"]] {
        let rival = Agent::builder(broker, &rebuilt, "eu-1")
            .token(&token(broker, flags).await?)
            .start()
            .await?;
        let complaint = rival.wait_for_log(&holder).await?;
        assert!(complaint.contains("--replace"), "{complaint}");
        assert_eq!(
            fleet.client.cluster_is("eu-1", "Ready").await?.member_uid,
            holder
        );
        rebuilt.absent(&delivered).await?;
    }

    let replacing = token(broker, &["--cluster", "eu-1", "--replace"]).await?;
    let _replacement = Agent::builder(broker, &rebuilt, "eu-1")
        .token(&replacing)
        .start()
        .await?;
    eventually("the Work to reach the rebuilt cluster", async || {
        rebuilt.get(&delivered).await
    })
    .await?;
    assert_eq!(
        fleet
            .client
            .wait_for_cluster("eu-1", "Ready")
            .await?
            .member_uid,
        member_uid(&rebuilt).await?
    );
    let kept = fleet.client.cluster_metadata("eu-1").await?;
    assert_eq!((kept.uid, kept.labels), (record.uid, record.labels));
    fleet.agent().wait_for_log("revoked").await?;
    fleet.plane().untouched(&delivered).await
}

#[tokio::test]
async fn a_credential_copied_to_another_cluster_is_refused() -> Result<()> {
    let fleet = Fleet::one().await?;
    let other = ControlPlane::shared(1).await?;
    other.create_namespace(&fleet.namespace).await?;
    let delivered = fleet.deliver_one("app").await?;
    let holder = member_uid(fleet.plane()).await?;

    let secret = |namespace| object("v1", "Secret", namespace, "towline-agent-identity");
    let original = fleet.plane().get(&secret(&fleet.agent().namespace)).await?;
    let home = other.new_namespace().await?;
    let mut copy = secret(&home);
    (copy["type"], copy["data"]) = (original["type"].clone(), original["data"].clone());
    other.apply(&copy).await?;
    let tokenless = Options::new().without("--join-token");
    let twin = Agent::builder(&fleet.broker, &other, "eu-1")
        .namespace(&home)
        .options(tokenless)
        .start()
        .await?;

    twin.wait_for_log(&holder).await?;
    let later = fleet.deliver_one("later").await?;
    assert_eq!(
        fleet.client.cluster_is("eu-1", "Ready").await?.member_uid,
        holder
    );
    other.absent(&delivered).await?;
    other.absent(&later).await
}

#[tokio::test]
async fn a_cluster_cannot_join_under_a_second_name() -> Result<()> {
    let fleet = Fleet::one().await?;
    let second = Agent::builder(&fleet.broker, &fleet.agent().plane, "alias")
        .start()
        .await?;
    let complaint = second.wait_for_log("already joined").await?;
    assert!(complaint.contains("eu-1"), "{complaint}");
    refused(
        fleet.client.cluster_status("alias").await,
        Code::NotFound,
        &[],
    )?;
    fleet.client.cluster_is("eu-1", "Ready").await.map(drop)
}

#[tokio::test]
async fn two_brokers_on_one_cluster_leave_each_others_objects_alone() -> Result<()> {
    let first = Fleet::one().await?;
    let second = Fleet::one().await?;
    // The same cluster name, workspace, Work name, kind and namespace: only the broker differs.
    let theirs = first.deliver_one("app").await?;
    let [old, new] = ["old", "new"].map(|name| config_map(&first.namespace, name, "1"));
    second.deliver("app", &[&old]).await?;
    second.agent().restart()?;
    second.deliver("app", &[&new]).await?;
    first.plane().wait_until_gone(&old).await?;
    first.plane().untouched(&theirs).await?;

    second
        .apply("app", &[&new, &config_map(&first.namespace, "app", "2")])
        .await?;
    second.client.wait_for_work("app", "Failed").await?;
    assert_eq!(
        second.client.assignment("app", "eu-1").await?.reason,
        "Conflict"
    );

    second.client.delete("app").await?;
    second.client.wait_for_removal("app").await?;
    first.plane().absent(&new).await?;
    first.plane().untouched(&theirs).await?;
    first.client.work_is("app", "Healthy").await.map(drop)
}
