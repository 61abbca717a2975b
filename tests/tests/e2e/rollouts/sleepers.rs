//! Shops that are switched off during a rollout.

use towline_tests::prelude::*;

use crate::support::{estate::*, output::has_words};

const SHOPS: &[(&str, &str)] = &[("a b c", "ring=canary"), ("d e f g h i", "")];
const A_THIRD: &str = "c h i";

#[tokio::test]
async fn sleepers_neither_stall_nor_roll_back_and_get_the_new_revision_on_waking() -> Result<()> {
    let estate = Estate::running(SHOPS).await?;
    estate.sleep(A_THIRD).await?;
    let rollout = json!({"stages": [stage("canary", json!({}))], "maxConcurrent": 1, "onFailure": "Rollback"});
    let output = estate
        .apply("v2", &rollout, "--wait --skip-offline")?
        .exits(0)
        .await?;
    output.complains_of(&["work/till is Healthy on 6 clusters; skipped 3 offline"])?;
    has_words(
        &estate.run("rollout status till").await?,
        &["Completed", "rest Passed 6 4 0 0 0 0 2"],
    )?;
    estate.client.work_is(WORK, "Unknown").await?;

    estate.wake(A_THIRD).await?;
    estate.client.wait_for_work(WORK, "Healthy").await?;
    assert!(
        estate
            .shops
            .values()
            .all(|shop| shop.versions() == ["v1", "v2"])
    );
    Ok(())
}

#[tokio::test]
async fn sleepers_that_wake_during_a_halt_get_the_last_good_revision() -> Result<()> {
    let estate = Estate::running(SHOPS).await?;
    estate.sleep(A_THIRD).await?;
    let rollout = json!({"stages": [stage("canary", json!({}))]});
    estate.ship("v2", &rollout).await?;
    estate.rollout_is("Completed").await?;
    estate.ship("bad", &rollout).await?;
    estate.rollout_is("Halted").await?;

    estate.wake(A_THIRD).await?;
    estate.stops_at("v2", "c d e f g h i").await?;
    assert_eq!(estate.takers("bad"), ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_stage_that_is_all_asleep_waits_without_a_deadline() -> Result<()> {
    let mut estate = Estate::running(&[("a b", "ring=canary"), ("c", "")]).await?;
    estate.sleep("a b").await?;
    let rollout = |deadline| {
        let stages = [stage("canary", json!({"minHealthy": 2, "soak": "1h"}))];
        json!({"stages": stages, "deadline": deadline, "onFailure": "Rollback"})
    };
    estate.ship("v2", &rollout("1s")).await?;
    estate.outlast(secs(1)).await?;
    let status = estate.client.work_status(WORK).await?;
    let waiting = status.rollout.context("no rollout")?;
    ensure!(
        waiting.state == "Progressing" && waiting.stages[0].deferred == 2,
        "{waiting:?}"
    );

    estate.ship("v2", &rollout("1h")).await?;
    estate.wake("a").await?;
    estate.stops_at("v2", "a").await?;
    estate.rollout_is("Progressing").await?;

    // Newcomers get what their stage has reached.
    estate.add("new-canary", "ring=canary").await?;
    estate.add("new-shop", "").await?;
    estate.rollout_is("Soaking").await?;
    estate.reaches("v1", "b c new-shop").await?;
    assert_eq!(estate.takers("v2"), ["a", "new-canary"]);
    Ok(())
}

#[tokio::test]
async fn one_that_falls_silent_with_the_revision_keeps_its_slot_and_fails_at_the_deadline()
-> Result<()> {
    let estate = Estate::running(&[("a b c", "")]).await?;
    estate.ship("slow", &json!({"maxConcurrent": 1})).await?;
    let first = estate.stops_at_any("slow", 1).await?[0];
    estate.sleep(first).await?;
    estate.stops_at("slow", first).await?;

    estate
        .ship(
            "slow",
            &json!({"maxConcurrent": 1, "deadline": "3s", "onFailure": "Rollback"}),
        )
        .await?;
    estate.rollout_is("RolledBack").await?;
    estate.wake(first).await?;
    estate.reaches("v1", "a b c").await?;
    assert_eq!(estate.takers("slow"), [first]);
    Ok(())
}
