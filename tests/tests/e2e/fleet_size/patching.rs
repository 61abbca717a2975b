//! `PatchWork`.

use futures::future::try_join_all;
use towline_tests::{GitHttpServer, GitRepository};

use super::*;
use crate::support::barriers::{later_repair, works_reconciled};

async fn patch(client: &Client, request: v1::PatchWorkRequest) -> Result<v1::PatchWorkResponse> {
    Ok(client.works().patch_work(request).await?.into_inner())
}

async fn stored(client: &Client, name: &str) -> Result<v1::Work> {
    let request: v1::GetWorkRequest = message(json!({"name": name}))?;
    let response = client.works().get_work(request).await?.into_inner();
    response.work.context("no Work")
}

#[tokio::test]
async fn a_patch_suspends_and_resumes_a_work_on_its_cluster_and_makes_no_revision() -> Result<()> {
    let fleet = Fleet::one().await?;
    let client = &fleet.client;
    let object = fleet.deliver_one("app").await?;
    let before = stored(client, "app").await?;

    let suspend = patch_request("app", "spec.suspend", json!({"suspend": true}))?;
    let dry_run = v1::PatchWorkRequest {
        validate_only: true,
        ..suspend.clone()
    };
    assert_eq!(patch(client, dry_run).await?.outcome, "configured");
    assert_eq!(stored(client, "app").await?.metadata, before.metadata);
    assert_eq!(patch(client, suspend.clone()).await?.outcome, "configured");
    assert_eq!(patch(client, suspend).await?.outcome, "unchanged");

    works_reconciled(&fleet).await?;
    fleet.plane().delete(&object).await?;
    later_repair(&fleet).await?;
    assert!(fleet.plane().get(&object).await.is_err());

    patch(client, patch_request("app", "spec.suspend", json!({}))?).await?;
    eventually("the repair", async || fleet.plane().get(&object).await).await?;
    assert_eq!(stored(client, "app").await?.spec, before.spec);
    assert_eq!(client.work_status("app").await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn a_patch_is_checked_and_braked_as_an_apply_is() -> Result<()> {
    let estate = Estate::running(&[("a b c", "")]).await?;
    let client = &estate.client;
    for (mask, spec, words) in [
        ("", json!({}), &["updateMask", "empty"][..]),
        ("spec.suspnd", json!({}), &["updateMask", "spec.suspnd"]),
        (
            "spec.manifests",
            json!({}),
            &["spec.manifests", "ApplyWork"],
        ),
        ("spec.placement", json!({}), &["spec.placement"]),
        (
            "spec.rollout.deadline",
            json!({"rollout": {"deadline": "soon"}}),
            &["spec.rollout.deadline"],
        ),
    ] {
        let outcome = patch(client, patch_request(WORK, mask, spec)?).await;
        refused(outcome, Code::InvalidArgument, words)?;
    }
    let absent = patch(client, patch_request("absent", "spec.suspend", json!({}))?).await;
    refused(absent, Code::NotFound, &["absent"])?;

    let only_a = json!({"placement": {"clusters": ["a"]}});
    let mut narrow = patch_request(WORK, "spec.placement.clusters", only_a)?;
    let braked = patch(client, narrow.clone()).await;
    refused(
        braked,
        Code::FailedPrecondition,
        &["off 2 of its 3 clusters"],
    )?;
    narrow.confirm = true;
    narrow.expected_version = "1".into();
    refused(
        patch(client, narrow.clone()).await,
        Code::Aborted,
        &["read it again"],
    )?;
    narrow.expected_version = client.work_metadata(WORK).await?.resource_version;
    patch(client, narrow).await?;
    estate.reaches("v1", "a").await
}

#[tokio::test]
async fn a_patch_moves_a_rollout_on_and_does_not_end_a_rollback() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let client = &estate.client;
    let gated = json!({"stages": [stage("canary", json!({"soak": "24h"}))]});
    estate.ship("v2", &gated).await?;
    estate.stops_at("v2", "a").await?;
    patch(
        client,
        patch_request(WORK, "spec.rollout.stages", json!({}))?,
    )
    .await?;
    estate.reaches("v2", "a b").await?;
    estate.rollout_is("Completed").await?;

    let careful = json!({"stages": [stage("canary", json!({}))], "onFailure": "Rollback"});
    estate.ship("bad", &careful).await?;
    estate.rollout_is("RolledBack").await?;
    patch(client, patch_request(WORK, "spec.rollout", json!({}))?).await?;
    estate.stops_at("v2", "a b").await?;
    assert_eq!(estate.takers("bad"), ["a"]);
    Ok(())
}

#[tokio::test]
async fn patches_undo_neither_each_other_nor_an_apply_beside_them() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let version = |number: u32| {
        let object = config_map("shop", "app", &format!("version-{number}"));
        work("app", &["absent"], &[object])
    };
    client.apply(version(1)).await?;
    let label = async |number: u32| {
        let key = format!("k{number}");
        let work = json!({"metadata": {"name": "app", "labels": {&key: "v"}}});
        let request = json!({"work": work, "updateMask": format!("metadata.labels.{key}")});
        patch(&client, message(request)?).await
    };
    let applies = async {
        for number in 2..=20 {
            client.apply(version(number)).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(applies, try_join_all((0..40).map(label)))?;
    try_join_all((0..40).map(label)).await?;

    let work = stored(&client, "app").await?;
    assert_eq!(work.status.context("no status")?.revision, 20);
    assert!(work.spec.context("no spec")?.manifests[0].contains("version-20"));
    assert_eq!(work.metadata.context("no metadata")?.labels.len(), 40);
    Ok(())
}

#[tokio::test]
async fn a_sources_work_is_not_patched_and_the_refusal_points_to_a_freeze() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--fetch-allow=127.0.0.1"])).await?;
    let repository = GitRepository::new().await?;
    let server = GitHttpServer::http(&repository)?;
    let spec = json!({"placement": {"selector": {}}, "manifests": [namespace("shop")]});
    repository.write("app.yaml", work_file("app", spec).to_string())?;
    repository.commit("Open the shop").await?;
    let add = broker.cli(&["source", "add", "fleet", "--wait", "--git", &server.url()])?;
    add.ok().await?;

    let suspend = patch_request("app", "spec.suspend", json!({"suspend": true}))?;
    let words = ["source \"fleet\"", "towline freeze --work app"];
    refused(
        patch(&broker.client()?, suspend).await,
        Code::FailedPrecondition,
        &words,
    )
}
