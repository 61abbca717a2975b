//! Agents that are sent a large Work and never read it, while they go on sending heartbeats.

use tokio::time::sleep;
use towline_tests::{FakeAgent, prelude::*};

use super::{ROUNDS, small_work, waits::fan_out, work_for};
use crate::report;

/// `broker` is of a quiet fleet of so many `agents`.
pub(super) async fn run(broker: &Broker, agents: usize) -> Result<()> {
    let client = broker.client()?;
    let count = agents / 10;
    let mut sessions = Vec::new();
    let time = async |name: &str| {
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            samples.push(
                fan_out(
                    &client,
                    small_work(&format!("{name}-{round}"), "shard")?,
                    agents,
                )
                .await?,
            );
        }
        anyhow::Ok(report::percentile(&samples, 50))
    };
    let without = time("before").await?;
    let before = broker.rss()?;
    for index in 0..count {
        sessions.push(
            FakeAgent::join(broker, &format!("deaf-{index}"))
                .await?
                .connect(Vec::new())
                .await?,
        );
    }
    let manifests: Vec<_> = (0..10)
        .map(|index| config_map("shop", &format!("large-{index}"), &noise(1 << 20)))
        .collect();
    client
        .apply(work_for("large", "!shard", &manifests)?)
        .await?;
    sleep(secs(1)).await;
    for session in &mut sessions {
        session.report(Default::default()).await?;
    }
    let what = format!("{count} agents that stop reading a 10 MiB Work");
    report::seconds(
        &format!("{what}: one Work to {agents} others (baseline: without)"),
        time("beside").await?,
        without,
    );
    report::compare(
        &format!("{what}: memory of the broker"),
        "MiB",
        report::mebibytes(broker.rss()?),
        report::mebibytes(before),
    );
    ensure!(
        client
            .work_status("large")
            .await?
            .clusters
            .unwrap_or_default()
            .pending as usize
            == count,
        "the broker ended the sessions of the agents that do not read, so the last two figures are void; \
         run the part again"
    );
    Ok(())
}
