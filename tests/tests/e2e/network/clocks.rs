//! Agents whose wall clock is wrong. The control planes' certificates are valid for centuries
//! either way.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use super::renews;

fn clock_off_by(seconds: i32) -> Result<Options> {
    Ok(Options::new()
        .env("LD_PRELOAD", component("libfaketime")?.display())
        .env("FAKETIME", format!("{seconds:+}"))
        .env("FAKETIME_DONT_FAKE_MONOTONIC", 1))
}

async fn works_with_a_clock_off_by(seconds: i32) -> Result<()> {
    // So short that, by the agent's clock, each certificate is long expired or far from due.
    let broker = Broker::start_with(Options::new().args(["--agent-cert-ttl", "6s"])).await?;
    let fleet = Fleet::with(broker, clock_off_by(seconds)?).await?;
    eventually("the skew to be reported", async || {
        let skew = fleet
            .client
            .cluster_is("eu-1", "Ready")
            .await?
            .clock_skew_seconds;
        ensure!(skew.abs_diff(seconds) <= 10, "it is given as {skew} s");
        Ok(())
    })
    .await?;
    renews(fleet.agent()).await?;
    fleet.see_repaired(&fleet.deliver_one("app").await?).await?;
    // The library removes its shared memory only at a clean exit.
    fleet.agent().terminate().await.map(drop)
}

#[tokio::test]
async fn an_agent_ten_minutes_ahead_works_and_its_skew_is_reported() -> Result<()> {
    works_with_a_clock_off_by(600).await
}

#[tokio::test]
async fn an_agent_ten_minutes_behind_works_and_its_skew_is_reported() -> Result<()> {
    works_with_a_clock_off_by(-600).await
}

#[tokio::test]
async fn an_agent_too_far_off_for_tls_blames_the_clock() -> Result<()> {
    const DAY: i32 = 24 * 3600;
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    for seconds in [-DAY, 90 * DAY] {
        let agent = Agent::builder(&broker, &plane, "eu-1")
            .options(clock_off_by(seconds)?)
            .start()
            .await?;
        let complaint = agent.wait_for_log("clock").await?;
        assert!(complaint.contains("certificate"), "{complaint}");
        refused(
            broker.client()?.cluster_status("eu-1").await,
            Code::NotFound,
            &[],
        )?;
        agent.terminate().await?;
    }
    Ok(())
}
