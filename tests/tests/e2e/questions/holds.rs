//! What the commands say of freezes, pins and windows.

use towline_common::model::clock::Time;
use towline_tests::{GitHttpServer, GitRepository, prelude::*};

use super::towline;
use crate::support::{
    output::has_words,
    works::{apply_objects, work_for_all},
};

/// Both members run revision 1 of `shop`. Also gives a manifest for the next.
async fn delivered() -> Result<(Fleet, Value)> {
    let fleet = Fleet::two().await?;
    let settings = |value| config_map(&fleet.namespace, "settings", value);
    fleet.deliver("shop", &[settings("1")]).await?;
    let next = settings("2");
    Ok((fleet, next))
}

/// Both of its streams.
async fn said(command: Command, status: i32) -> Result<String> {
    let output = command.exits(status).await?;
    Ok(output.stdout + &output.stderr)
}

#[tokio::test]
async fn every_view_says_who_froze_a_cluster_why_and_until_when() -> Result<()> {
    let (fleet, next) = delivered().await?;
    let broker = &fleet.broker;
    let freeze = towline(broker, "freeze --all --reason payments --for 2h")?;
    has_words(
        &said(freeze, 0).await?,
        &["every cluster frozen until 2", "2 clusters"],
    )?;
    let freezes = towline(broker, "get freezes -o json")?.json().await?;
    let until = text(&freezes["items"][0]["endTime"])
        .get(..16)
        .context("no end")?;
    let words = ["admin", "payments", until];

    let diff = with_manifest(&fleet, "diff", &next)?;
    let diff = said(diff, 1).await?;
    has_words(&diff, &words)?;
    has_words(&diff, &["work/shop: eu-1, us-1 are held by"])?;
    let applied = said(with_manifest(&fleet, "apply", &next)?, 0).await?;
    has_words(&applied, &words)?;
    for line in [
        "get freezes",
        "get works",
        "get clusters",
        "status",
        "status shop",
        "status --cluster eu-1",
        "status shop --cluster eu-1",
        "rollout status shop --watch=false",
        "delete work shop --dry-run",
    ] {
        has_words(&said(towline(broker, line)?, 0).await?, &words).context(line)?;
    }

    let mut waiting = apply_objects(&fleet, "shop", &[&next], &["--wait"])?.spawn()?;
    waiting.wait_for("eu-1, us-1 are held by").await?;
    towline(broker, "freeze --cluster us-1 --work shop --reason audit")?
        .ok()
        .await?;
    let thawed = said(towline(broker, "thaw --all")?, 0).await?;
    has_words(&thawed, &["every cluster thawed", "1 other freeze remains"])?;
    waiting.wait_for("us-1 is held by").await?;
    towline(broker, "thaw --all")?.exits(1).await?;
    towline(broker, "thaw --cluster us-1 --work shop")?
        .ok()
        .await?;
    assert_eq!(waiting.wait().await?.code, Some(0));
    Ok(())
}

fn with_manifest(fleet: &Fleet, verb: &str, object: &Value) -> Result<Command> {
    Ok(fleet
        .cli(&[verb, "shop", "-f", "-"])?
        .stdin(object.to_string()))
}

#[tokio::test]
async fn a_pinned_cluster_can_be_skipped_and_holds_no_other_work() -> Result<()> {
    let (fleet, next) = delivered().await?;
    let broker = &fleet.broker;
    let pin = towline(broker, "cluster pin us-1 --work shop --reason stocktaking")?;
    assert_eq!(
        pin.ok().await?,
        "cluster/us-1 pinned to revision 1 of work/shop"
    );
    let skipping = apply_objects(&fleet, "shop", &[&next], &["--wait", "--skip-held"])?;
    let words = ["is Healthy on 1 cluster; skipped 1 held", "stocktaking"];
    has_words(&said(skipping, 0).await?, &words)?;
    assert_eq!(fleet.plane().get(&next).await?["data"], next["data"]);
    let status = towline(broker, "status shop")?.ok().await?;
    has_words(&status, &["1 of 2 clusters; 1 held", "us-1 is held by"])?;

    let other = work_for_all(
        "till",
        &[config_map(&fleet.namespace, "till", "1")],
        json!({}),
    );
    let diff = towline(broker, "diff -f -")?.stdin(other.to_string());
    let diff = said(diff, 1).await?;
    assert!(!diff.contains("held"), "{diff}");

    towline(broker, "cluster unpin us-1 --work shop")?
        .ok()
        .await?;
    fleet
        .client
        .wait_for_work("shop", "Healthy")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_closed_window_is_told_of_unless_the_work_ignores_it() -> Result<()> {
    let (fleet, next) = delivered().await?;
    let broker = &fleet.broker;
    let far_hour = (Time::now().seconds() / 3600 + 12) % 24;
    let window = format!("0 {far_hour} * * * for 1h");
    for cluster in ["eu-1", "us-1"] {
        fleet
            .cli(&["cluster", "set", cluster, "--window", &window])?
            .ok()
            .await?;
    }
    for (windows, is_held) in [("Obey", true), ("Ignore", false)] {
        let work = work_for_all("shop", &[&next], json!({"rollout": {"windows": windows}}));
        let diff = towline(broker, "diff -f -")?.stdin(work.to_string());
        let diff = said(diff, 1).await?;
        assert_eq!(diff.contains("eu-1, us-1 are held by"), is_held, "{diff}");
    }
    let skipping = apply_objects(&fleet, "shop", &[&next], &["--wait", "--skip-held"])?;
    let words = ["has reached no cluster yet; skipped 2 held", "window"];
    has_words(&said(skipping, 0).await?, &words)?;

    let mut deleting = towline(broker, "delete work shop --wait")?.spawn()?;
    deleting.wait_for("eu-1, us-1 are held by").await?;
    towline(broker, "cluster set -l !none --no-windows")?
        .ok()
        .await?;
    assert_eq!(deleting.wait().await?.code, Some(0));
    Ok(())
}

#[tokio::test]
async fn a_frozen_rollout_can_be_skipped() -> Result<()> {
    let (fleet, next) = delivered().await?;
    let broker = &fleet.broker;
    towline(broker, "freeze --work shop --reason audit")?
        .ok()
        .await?;
    let work = work_for_all("shop", &[&next], json!({"rollout": {"maxConcurrent": 1}}));
    let skipping = towline(broker, "apply -f - --wait --skip-held")?.stdin(work.to_string());
    has_words(&said(skipping, 0).await?, &["skipped 2 held", "audit"])
}

#[tokio::test]
async fn a_sync_says_what_holds_the_works_that_it_has_applied() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--fetch-allow=127.0.0.1"])).await?;
    let repository = GitRepository::new().await?;
    let shop = work_for_all("shop", &[config_map("shop", "settings", "1")], json!({}));
    repository.write("shop.json", shop.to_string())?;
    repository.commit("Add the shop").await?;
    let server = GitHttpServer::http(&repository)?;
    towline(&broker, "freeze --all --reason payments")?
        .ok()
        .await?;
    broker
        .cli(&["source", "add", "fleet", "--git", &server.url()])?
        .ok()
        .await?;
    let synced = said(towline(&broker, "source sync fleet --wait")?, 0).await?;
    has_words(&synced, &["work/shop: held by a freeze", "payments"])
}
