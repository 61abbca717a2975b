//! A rollout goes on after `kill -9` of the broker.

use towline_tests::prelude::*;

use crate::support::estate::*;

async fn crash(estate: &Estate) -> Result<()> {
    estate.broker.restart().await?;
    for name in estate.shops.keys() {
        estate.client.wait_for_cluster(name, "Ready").await?;
    }
    Ok(())
}

#[tokio::test]
async fn slots_approvals_pauses_and_halts_survive() -> Result<()> {
    let estate = Estate::running(&[("a", "ring=canary"), ("b c d e f", "ring=main")]).await?;
    let stages = [
        stage("canary", json!({})),
        stage("main", json!({"manualApproval": true})),
    ];
    let mut waiting = estate
        .apply(
            "slow",
            &json!({"stages": stages, "maxConcurrent": 2}),
            "--wait",
        )?
        .spawn()?;
    estate.reaches("slow", "a").await?;
    estate["a"].turn("Healthy");
    waiting.wait_for("AwaitingApproval").await?;
    crash(&estate).await?;
    estate.stops_at("slow", "a").await?;

    estate.run("rollout promote till").await?;
    crash(&estate).await?;
    let took = estate.stops_at_any("slow", 3).await?;
    estate.run("rollout pause till").await?;
    crash(&estate).await?;
    estate[took[1]].turn("Healthy");
    estate.stops_at("slow", &took.join(" ")).await?;
    estate.run("rollout resume till").await?;
    let holders = estate.stops_at_any("slow", 4).await?;

    estate[took[2]].turn("Failed");
    waiting
        .wait()
        .await?
        .complains_of(&["is halted: revision 2"])?;
    crash(&estate).await?;
    // A halt is not lifted by the cluster's getting better.
    estate.shops.values().for_each(|shop| shop.turn("Healthy"));
    estate.stops_at("slow", &holders.join(" ")).await?;
    estate.run("rollout resume till").await?;
    estate.reaches("slow", "a b c d e f").await?;
    estate.shops.values().for_each(|shop| shop.turn("Healthy"));
    estate.rollout_is("Completed").await?;
    assert!(
        estate
            .shops
            .values()
            .all(|shop| shop.versions() == ["v1", "slow"])
    );
    Ok(())
}

#[tokio::test]
async fn shops_that_are_slow_to_dial_again_do_not_pass_for_offline() -> Result<()> {
    let estate = Estate::running(&[("a b c", "")]).await?;
    let mut waiting = estate
        .apply("slow", &Value::Null, "--wait --skip-offline")?
        .spawn()?;
    waiting.wait_for("till on a: Progressing").await?;
    estate.reaches("slow", "a b c").await?;
    estate.broker.kill();
    estate["b"].switch_off();
    estate["c"].switch_off();
    estate["a"].turn("Healthy");
    estate.broker.restart().await?;
    waiting.wait_for("no word from 2 of 3").await?;
    // The failure that it must report below comes later on the same watch.
    estate.directives_answered().await?;
    ensure!(waiting.is_running()?);

    estate["b"].turn("Failed");
    estate.wake("b c").await?;
    waiting.wait().await?.complains_of(&["till on b: Failed"])
}
