//! Time that the broker could not watch counts for nothing, and a soak ends on the clusters' word.

use std::fs;

use tokio::time::sleep;
use towline_tests::{postgres::Postgres, prelude::*};

use crate::support::{estate::*, output::has_words};

const SHOPS: &[(&str, &str)] = &[("a", "ring=canary"), ("b", "")];

fn soaking(soak: &str) -> Value {
    json!({"stages": [stage("canary", json!({"soak": soak}))], "onFailure": "Rollback"})
}

#[tokio::test]
async fn a_wait_does_not_succeed_in_a_soak_that_ends_in_a_rollback() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary")]).await?;
    let mut waiting = estate.apply("v2", &soaking("1h"), "--wait")?.spawn()?;
    waiting.wait_for("Soaking").await?;
    assert_eq!(
        estate.client.work_is(WORK, "Progressing").await?.reason,
        "Soaking"
    );
    estate["a"].turn("Failed");
    waiting.wait().await?.complains_of(&["was rolled back"])
}

#[tokio::test]
async fn a_canary_that_fails_during_an_outage_of_the_database_does_not_pass_its_soak() -> Result<()>
{
    let postgres = Postgres::start().await?;
    let estate = Estate::running_on(postgres.broker(Options::new()).await?, SHOPS).await?;
    estate.ship("v2", &soaking("8s")).await?;
    estate.rollout_is("Soaking").await?;
    postgres.stop().await?;
    estate["a"].turn("Failed");
    sleep(secs(9)).await;
    postgres.restart().await?;
    estate.rollout_is("RolledBack").await?;
    assert_eq!(estate["b"].versions(), ["v1"]);
    Ok(())
}

#[tokio::test]
async fn a_good_revision_is_not_rolled_back_for_the_time_in_which_the_broker_stood_still()
-> Result<()> {
    let estate = Estate::running(SHOPS).await?;
    let rollout =
        json!({"stages": [stage("canary", json!({}))], "deadline": "8s", "onFailure": "Rollback"});
    estate.ship("slow", &rollout).await?;
    estate.reaches("slow", "a").await?;
    estate.broker.pause()?;
    sleep(secs(9)).await;
    estate.broker.resume()?;
    // The deadline would be due at once.
    estate.outlast(secs(0)).await?;
    estate.stops_at("slow", "a").await?;
    estate["a"].turn("Healthy");
    estate.reaches("slow", "a b").await
}

#[tokio::test]
async fn a_step_of_the_clock_ends_no_soak_and_no_deadline() -> Result<()> {
    let folder = Folder::new("clock")?;
    let offset = folder.write("offset", "+0")?;
    let options = Options::new()
        .env("LD_PRELOAD", component("libfaketime")?.display())
        .env("FAKETIME_TIMESTAMP_FILE", &offset)
        .env("FAKETIME_NO_CACHE", 1)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", 1);
    let estate = Estate::running_on(Broker::start_with(options).await?, SHOPS).await?;
    // The library must never see the file half written.
    let step = |to: &str| Ok::<_, anyhow::Error>(fs::rename(folder.write("next", to)?, &offset)?);

    estate.ship("slow", &soaking("10m")).await?;
    estate.reaches("slow", "a").await?;
    step("+20m")?;
    estate.stops_at("slow", "a").await?;
    estate["a"].turn("Healthy");
    estate.rollout_is("Soaking").await?;
    step("+40m")?;
    estate.stops_at("slow", "a").await?;

    // Nor does a step back make one last longer.
    step("+0")?;
    estate.ship("slow", &soaking("1s")).await?;
    estate.reaches("slow", "a b").await?;
    // The library removes its shared memory only at a clean exit.
    estate.broker.terminate().await.map(drop)
}

#[tokio::test]
async fn a_stage_waits_while_most_of_its_canaries_have_fallen_silent_with_the_revision()
-> Result<()> {
    let estate = Estate::running(&[("a b c", "ring=canary"), ("d", "")]).await?;
    estate.ship("v2", &soaking("1h")).await?;
    estate.rollout_is("Soaking").await?;
    estate.sleep("b c").await?;
    estate.ship("v2", &soaking("1s")).await?;
    estate.outlast(secs(1)).await?;
    ensure!(estate["d"].versions() == ["v1"]);
    has_words(
        &estate.run("rollout status till --watch=false").await?,
        &["2 clusters fell silent", "promote"],
    )?;
    estate.run("rollout promote till --revision 2").await?;
    estate.rollout_is("Completed").await.map(drop)
}
