//! Halts, rollbacks and undo.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use crate::support::{estate::*, output::has_words};

fn canary_first(on_failure: &str) -> Value {
    json!({"stages": [stage("canary", json!({}))], "maxFailures": 0, "onFailure": on_failure})
}

#[tokio::test]
async fn a_failed_canary_halts_and_a_fix_goes_through() -> Result<()> {
    let mut estate = Estate::running(&[("a", "ring=canary"), ("b c", "")]).await?;
    let rollout = canary_first("Halt");
    let output = estate.apply("bad", &rollout, "--wait")?.exits(1).await?;
    output.complains_of(&[
        "is halted: revision 2",
        "till on a: Failed (Broken)",
        "towline rollout undo till",
    ])?;
    estate.client.work_is(WORK, "Failed").await?;
    has_words(
        &estate.cli("rollout status till")?.exits(1).await?.stdout,
        &["canary Halted", "revision 1"],
    )?;
    let status = estate
        .cli("rollout status till --watch=false -o json")?
        .exits(1)
        .await?
        .stdout;
    assert_eq!(
        serde_json::from_str::<Value>(&status)?["rollout"]["state"],
        "Halted"
    );
    estate.cli("rollout promote till")?.exits(1).await?;
    let unpause = v1::ResumeRolloutRequest {
        name: WORK.into(),
        keep_halt: true,
        ..Default::default()
    };
    refused(
        estate.client.works().resume_rollout(unpause).await,
        Code::FailedPrecondition,
        &["has halted"],
    )?;

    estate.add("new-canary", "ring=canary").await?;
    estate.stops_at("v1", "b c new-canary").await?;
    assert_eq!(estate.takers("bad"), ["a"]);

    estate.apply("v3", &rollout, "--wait")?.ok().await?;
    assert_eq!(
        estate.outcomes().await?,
        ["Completed", "Halted", "Completed"]
    );
    Ok(())
}

#[tokio::test]
async fn failures_are_tolerated_up_to_the_limit_and_resume_goes_on_past_a_halt() -> Result<()> {
    let estate = Estate::running(&[("a b c d e", "")]).await?;
    let rollout = json!({"maxConcurrent": 1, "maxFailures": 1});
    estate.ship("bad", &rollout).await?;
    estate.rollout_is("Halted").await?;
    estate.stops_at_any("bad", 2).await?;

    estate.run("rollout resume till").await?;
    eventually("a third shop", async || {
        ensure!(estate.holders("bad").len() > 2);
        Ok(())
    })
    .await?;
    estate.rollout_is("Halted").await?;
    assert!(estate.holders("bad").len() < 5);

    // Shops that still fail with the old revision are no failure of the fix.
    estate.apply("v3", &rollout, "--wait")?.ok().await.map(drop)
}

#[tokio::test]
async fn a_rollback_leaves_the_spec_and_the_same_content_is_not_tried_again() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let rollout = canary_first("Rollback");
    // Each shop returns to what it ran before, whether or not that had completed.
    estate.ship("slow", &rollout).await?;
    estate.reaches("slow", "a").await?;
    estate
        .apply("bad", &rollout, "--wait")?
        .exits(1)
        .await?
        .complains_of(&["was rolled back", "revision 3 failed"])?;
    estate.reaches("slow", "a").await?;
    let work = estate.cli("get work till -o json")?.json().await?;
    assert_eq!(work["spec"]["manifests"][0]["data"]["value"], "bad");

    let again = estate.apply("bad", &rollout, "--wait")?.exits(1).await?;
    assert_eq!(again.stdout, "work/till unchanged\n");
    estate
        .apply("bad", &rollout, "")?
        .exits(0)
        .await?
        .complains_of(&["warning", "RolledBack", "not tried again"])?;
    estate.stops_at("slow", "a").await?;
    assert_eq!(estate["a"].versions(), ["v1", "slow", "bad", "slow"]);
    assert_eq!(estate["b"].versions(), ["v1"]);
    assert_eq!(
        estate.outcomes().await?,
        ["Completed", "Superseded", "RolledBack"]
    );
    Ok(())
}

#[tokio::test]
async fn with_nothing_to_return_to_a_rollback_halts() -> Result<()> {
    let estate = Estate::of(&[("a", "ring=canary"), ("b", "")]).await?;
    estate.ship("bad", &canary_first("Rollback")).await?;
    estate.rollout_is("Halted").await?;
    estate.stops_at("bad", "a").await?;
    assert!(estate["b"].versions().is_empty());
    estate
        .cli("rollout undo till")?
        .exits(1)
        .await?
        .complains_of(&["revision"])
}

#[tokio::test]
async fn undo_makes_a_new_revision_and_history_says_who_did_what() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "")]).await?;
    let rollout = canary_first("Halt");
    estate.apply("v2", &rollout, "--wait")?.ok().await?;
    estate.ship("bad", &rollout).await?;
    estate.rollout_is("Halted").await?;

    let viewer = estate.client.access_token("default", "viewer").await?;
    estate
        .broker
        .cli_as(&viewer, &["rollout", "undo", WORK])?
        .exits(1)
        .await?
        .complains_of(&["editor"])?;
    assert_eq!(
        estate.run("rollout undo till --dry-run").await?,
        "work/till undone, as revision 4 (dry run)"
    );
    estate
        .cli("rollout undo till --to-revision 9")?
        .exits(1)
        .await?
        .complains_of(&["9"])?;
    assert_eq!(estate.client.work_status(WORK).await?.revision, 3);

    let editor = estate.client.access_token("default", "editor").await?;
    estate
        .broker
        .cli_as(&editor, &["rollout", "undo", WORK, "--wait"])?
        .ok()
        .await?;
    assert_eq!(estate.holders("v2"), ["a", "b"]);
    estate
        .run("rollout undo till --to-revision 1 --wait")
        .await?;
    assert_eq!(estate.holders("v1"), ["a", "b"]);

    let history = estate
        .broker
        .cli_as(&viewer, &["rollout", "history", WORK])?
        .ok()
        .await?;
    has_words(&history, &["REVISION CREATED AUTHOR OBJECTS OUTCOME NOTE"])?;
    has_words(
        history.lines().nth(4).unwrap_or_default(),
        &["the-editor 1 Completed", "revision 2"],
    )?;
    let third = estate
        .cli("rollout history till --revision 3 -o json")?
        .json()
        .await?;
    assert_eq!(third["spec"]["manifests"][0]["data"]["value"], "bad");
    Ok(())
}

#[tokio::test]
async fn undo_says_where_it_goes_and_that_a_pause_holds_it_and_now_waits_for_nobody() -> Result<()>
{
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "ring=main")]).await?;
    let stages = [
        stage("canary", json!({"soak": "1h"})),
        stage("main", json!({"manualApproval": true})),
    ];
    estate.ship("bad", &json!({"stages": stages})).await?;
    estate.rollout_is("Halted").await?;
    estate.run("rollout pause till").await?;
    let held = estate.cli("rollout undo till")?.exits(0).await?;
    held.complains_of(&[
        "revision 3 has the content of revision 1",
        "Paused",
        "towline rollout resume till",
    ])?;
    estate.stops_at("bad", "a").await?;
    estate
        .cli("rollout undo till")?
        .exits(1)
        .await?
        .complains_of(&["has not halted", "--to-revision"])?;

    estate.ship("bad-too", &json!({"stages": stages})).await?;
    estate.run("rollout undo till --now --wait").await?;
    assert_eq!(estate["a"].versions(), ["v1", "bad", "v1"]);
    assert_eq!(
        estate.outcomes().await?,
        [
            "Completed",
            "Halted",
            "Superseded",
            "Superseded",
            "Completed"
        ]
    );
    Ok(())
}
