//! What one cluster's turn in a rollout costs, in a large fleet and in a small one.

use std::time::{Duration, Instant};

use towline_tests::prelude::*;

use super::{
    small_work,
    swarm::Swarm,
    waits::{counts_of, until},
};
use crate::{report, sizes::Sizes};

const WORK: &str = "one-at-a-time";

/// `client` is of a quiet fleet of so many `agents`.
pub(super) async fn run(client: &Client, agents: usize, sizes: &Sizes) -> Result<()> {
    let among_many = mean_turn(client, agents).await?;
    let few = (agents / 100).max(10);
    let brokers = [Broker::start().await?];
    let _swarm = Swarm::joined(&brokers, few, sizes).await?;
    let among_few = mean_turn(&brokers[0].client()?, few).await?;
    report::compare(
        &format!("one cluster's turn in a rollout, among {agents} (baseline: among {few}), mean"),
        "ms",
        report::milliseconds(among_many),
        report::milliseconds(among_few),
    );
    Ok(())
}

/// With one cluster at a time, each turn is a directive, two reports, and the planner's answer to
/// them.
async fn mean_turn(client: &Client, agents: usize) -> Result<Duration> {
    let mut work = small_work(WORK, "")?;
    work.spec.get_or_insert_default().rollout = Some(v1::Rollout {
        max_concurrent: "1".into(),
        ..Default::default()
    });
    let healthy = async || anyhow::Ok(counts_of(client, WORK).await?.healthy);
    client.apply(work).await?;
    let start = Instant::now();
    let first = healthy().await?;
    let last = agents.min(100) as u32;
    let has_come_far = async || Ok(healthy().await? >= last);
    until("the turns", Duration::from_millis(5), has_come_far).await?;
    let each = start.elapsed() / (healthy().await? - first).max(1);
    client.delete(WORK).await?;
    client.wait_for_removal(WORK).await?;
    Ok(each)
}
