//! What `--wait` says and does while a rollout stands still.

use towline_tests::prelude::*;

use crate::support::{estate::*, output::has_words};

#[tokio::test]
async fn it_waits_through_an_approval_and_a_pause_and_says_what_to_run() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b", "ring=main")]).await?;
    let rollout = json!({"stages": [stage("canary", json!({})), stage("main", json!({"manualApproval": true}))]});
    estate.run("rollout pause till").await?;
    let mut waiting = estate
        .apply("v2", &rollout, "--wait --skip-offline")?
        .spawn()?;
    waiting
        .wait_for("takes the revision until `towline rollout resume till`")
        .await?;
    estate.run("rollout resume till").await?;
    waiting
        .wait_for("to approve, run `towline rollout promote till --stage main --revision 2`")
        .await?;
    let late = estate
        .cli("rollout status till --timeout 2s")?
        .exits(1)
        .await?;
    late.complains_of(&["timed out"])?;

    estate.run("rollout promote till --stage main").await?;
    let output = waiting.wait().await?;
    assert_eq!(
        (output.code, output.stdout.as_str()),
        (Some(0), "work/till configured\n"),
        "{output}"
    );
    assert_eq!(estate.holders("v2"), ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn only_skip_offline_passes_over_a_sleeper_and_never_over_all_of_them() -> Result<()> {
    let estate = Estate::running(&[("a b", "")]).await?;
    estate.sleep("b").await?;
    let mut strict = estate.apply("v2", &Value::Null, "--wait")?.spawn()?;
    strict.wait_for("till on b: Unknown").await?;
    estate
        .apply("v2", &Value::Null, "--wait --skip-offline")?
        .exits(0)
        .await?
        .complains_of(&["skipped 1"])?;
    has_words(
        &estate.run("rollout status till").await?,
        &["Rollout: none"],
    )?;
    assert!(strict.is_running()?);

    estate.sleep("a").await?;
    estate
        .apply("v3", &Value::Null, "--wait --skip-offline --timeout 1s")?
        .exits(1)
        .await?
        .complains_of(&["timed out"])?;
    estate
        .apply("v3", &Value::Null, "--skip-offline")?
        .exits(2)
        .await?
        .complains_of(&["--wait"])
}

#[tokio::test]
async fn a_tolerated_failure_ends_the_wait_but_not_rollout_status() -> Result<()> {
    let estate = Estate::running(&[("a b c", "")]).await?;
    let waiting = estate
        .apply("slow", &json!({"maxFailures": 1}), "--wait")?
        .spawn()?;
    estate.reaches("slow", "a b c").await?;
    estate["a"].turn("Failed");
    let output = waiting.wait().await?;
    assert_eq!(output.code, Some(1), "{output}");
    output.complains_of(&["tolerates", "till on a: Failed"])?;

    estate["b"].turn("Healthy");
    estate["c"].turn("Healthy");
    has_words(
        &estate.run("rollout status till").await?,
        &["Completed", "rest Passed 3 2 0 0 1"],
    )
}
