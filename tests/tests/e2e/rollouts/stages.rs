//! The order and the pace of a rollout.

use towline_tests::prelude::*;

use crate::support::{estate::*, output::has_words};

#[tokio::test]
async fn a_cluster_is_in_the_first_stage_that_matches_and_stages_go_in_order() -> Result<()> {
    let estate = Estate::running(&[
        ("a", "ring=canary,region=eu"),
        ("b c", "region=eu"),
        ("d e", ""),
    ])
    .await?;
    let europe = json!({"name": "europe", "selector": {"matchLabels": {"region": "eu"}}, "minHealthy": "100%"});
    estate
        .ship(
            "slow",
            &json!({"stages": [stage("canary", json!({})), europe]}),
        )
        .await?;
    estate.stops_at("slow", "a").await?;
    let shown = estate.run("rollout status till --watch=false").await?;
    has_words(
        &shown,
        &[
            "canary Progressing 1 0 1 1 0 0 0",
            "europe Pending 2 0 2 0 0 2 0",
            "rest Pending 2",
        ],
    )?;
    has_words(
        &estate.run("get works").await?,
        &["ROLLOUT", "till Progressing", "2 1 Progressing"],
    )?;

    estate["a"].turn("Healthy");
    estate.reaches("slow", "a b c").await?;
    estate["b"].turn("Healthy");
    estate.stops_at("slow", "a b c").await?;
    estate["c"].turn("Healthy");
    estate.reaches("slow", "a b c d e").await?;

    let mut following = estate.cli("rollout status till")?.spawn()?;
    following
        .wait_for("stage rest: Progressing; 0 of 2 clusters healthy, 2 in flight")
        .await?;
    estate.shops.values().for_each(|shop| shop.turn("Healthy"));
    let output = following.wait().await?;
    assert_eq!(output.code, Some(0), "{output}");
    has_words(
        &output.stdout,
        &["Rollout: Completed", "canary Passed", "rest Passed 2 2"],
    )?;
    ensure!(!output.stdout.contains("Last good"), "{output}");
    has_words(
        &estate.run("status till").await?,
        &["Rollout: Completed", "europe Passed"],
    )
}

#[tokio::test]
async fn a_stage_that_matches_no_cluster_holds_the_rollout_unless_it_needs_none() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let mistyped = |needed| json!({"stages": [stage("canry", json!({"minHealthy": needed}))]});
    for needed in ["1", "50%"] {
        estate.ship("v2", &mistyped(needed)).await?;
        estate.stops_at("v1", "a b").await?;
        has_words(
            &estate.run("rollout status till --watch=false").await?,
            &["needs 1 Healthy, and matches no cluster"],
        )?;
    }
    estate.ship("v2", &mistyped("0%")).await?;
    estate.reaches("v2", "a b").await
}

#[tokio::test]
async fn no_more_than_max_concurrent_are_in_flight_and_a_percentage_rounds_up() -> Result<()> {
    let estate = Estate::running(&[("a b c d e f g", "")]).await?;
    estate
        .ship("slow", &json!({"maxConcurrent": "20%"}))
        .await?;
    let first = estate.stops_at_any("slow", 2).await?;
    estate[first[0]].turn("Healthy");
    estate.stops_at_any("slow", 3).await?;

    // The limit is no part of a revision, and a new one counts at once.
    estate.ship("slow", &json!({"maxConcurrent": 4})).await?;
    estate.stops_at_any("slow", 5).await?;
    assert_eq!(estate.client.work_status(WORK).await?.revision, 2);
    Ok(())
}

#[tokio::test]
async fn approval_comes_before_its_stage_and_holds_for_one_revision() -> Result<()> {
    let estate = Estate::running(&[
        ("a", "ring=canary"),
        ("b", "ring=early"),
        ("c", "ring=late"),
    ])
    .await?;
    let gated = |name| stage(name, json!({"manualApproval": true}));
    let rollout = json!({"stages": [stage("canary", json!({})), gated("early"), gated("late")]});
    estate.ship("v2", &rollout).await?;
    let shown = estate.run("rollout status till --until-approval").await?;
    has_words(
        &shown,
        &[
            "AwaitingApproval",
            "towline rollout promote till --stage early --revision 2",
        ],
    )?;
    assert_eq!(
        estate.run("rollout promote till --dry-run").await?,
        "work/till promoted (dry run)"
    );
    estate.stops_at("v2", "a").await?;

    estate.run("rollout promote till --stage early").await?;
    has_words(
        &estate.run("rollout status till --until-approval").await?,
        &["--stage late"],
    )?;
    // A job that is run again opens nothing more.
    estate.run("rollout promote till --stage early").await?;
    estate
        .cli("rollout promote till --stage rest")?
        .exits(1)
        .await?
        .complains_of(&["is at stage late"])?;
    estate
        .cli("rollout promote till --stage laet")?
        .exits(1)
        .await?
        .complains_of(&["no stage \"laet\"", "late"])?;
    estate.stops_at("v2", "a b").await?;

    estate.ship("v3", &rollout).await?;
    estate.rollout_is("AwaitingApproval").await?;
    estate
        .cli("rollout promote till --revision 2")?
        .exits(1)
        .await?
        .complains_of(&["is at revision 3, not 2"])?;
    estate.stops_at("v3", "a").await?;
    assert_eq!(estate["c"].versions(), ["v1"]);
    Ok(())
}

#[tokio::test]
async fn a_soak_holds_the_next_stage_until_it_ends_or_is_promoted() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let soaking = |soak| json!({"stages": [stage("canary", json!({"soak": soak}))]});
    estate.ship("v2", &soaking("1h")).await?;
    estate.rollout_is("Soaking").await?;
    estate.stops_at("v2", "a").await?;
    has_words(
        &estate.run("rollout status till --watch=false").await?,
        &["canary Soaking until"],
    )?;
    estate.run("rollout promote till").await?;
    estate.rollout_is("Completed").await?;

    estate.ship("v3", &soaking("1s")).await?;
    estate.reaches("v3", "a b").await?;

    estate.ship("v4", &soaking("1h")).await?;
    estate.rollout_is("Soaking").await?;
    estate["a"].turn("Failed");
    estate.rollout_is("Halted").await?;
    assert_eq!(estate.takers("v4"), ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_pause_holds_this_revision_and_later_ones() -> Result<()> {
    let estate = Estate::running(&[("a b c", "")]).await?;
    let rollout = json!({"maxConcurrent": 1});
    estate.ship("slow", &rollout).await?;
    let first = estate.stops_at_any("slow", 1).await?[0];
    assert_eq!(estate.run("rollout pause till").await?, "work/till paused");
    estate[first].turn("Healthy");
    estate.stops_at("slow", first).await?;

    estate.ship("v3", &rollout).await?;
    estate.rollout_is("Paused").await?;
    estate.stops_at("v3", "").await?;
    assert_eq!(
        estate.run("rollout resume till").await?,
        "work/till resumed"
    );
    estate.reaches("v3", "a b c").await
}

#[tokio::test]
async fn a_new_revision_supersedes_from_the_first_stage() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b c d", "")]).await?;
    let rollout = json!({"stages": [stage("canary", json!({}))], "maxConcurrent": 1});
    let waiting = estate.apply("slow-2", &rollout, "--wait")?.spawn()?;
    estate.reaches("slow-2", "a").await?;
    estate["a"].turn("Healthy");
    let took = estate.stops_at_any("slow-2", 2).await?;

    estate.ship("slow-3", &rollout).await?;
    waiting
        .wait()
        .await?
        .complains_of(&["revision 2 was superseded by revision 3"])?;
    estate.reaches("slow-3", "a").await?;
    // Health at the superseded revision opens nothing.
    estate[took[1]].turn("Healthy");
    estate.stops_at("slow-3", "a").await?;
    estate
        .cli("rollout status till --revision 2")?
        .exits(1)
        .await?
        .complains_of(&["superseded"])?;

    estate.apply("v4", &rollout, "--wait")?.ok().await?;
    assert_eq!(estate.takers("slow-2"), took);
    assert_eq!(
        estate.outcomes().await?,
        ["Completed", "Superseded", "Superseded", "Completed"]
    );
    Ok(())
}
