//! One broker under a fleet and under ten times that, and the larger fleet on PostgreSQL.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use towline_tests::{FakeAgent, postgres::Postgres, prelude::*};

use super::{
    COMMITS, ROUNDS, all_healthy, bare, counter, cpu_share, fan_out, restart, small_work,
    swarm::Swarm, until, work_for,
};
use crate::{Sizes, report};

const WORKS: usize = 10;

#[derive(Clone, Copy)]
struct Measured {
    fan_out: Duration,
    restart: Duration,
    memory: u64,
    rollout_step: Duration,
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize;
    let small = one_broker(agents / 10, sizes).await?;
    let large = one_broker(agents, sizes).await?;
    let growth = |what, times| {
        report::value(
            &format!("from {} to {agents} agents: {what} grows", agents / 10),
            "x",
            times,
        )
    };
    growth(
        "one Work to all",
        large.fan_out.div_duration_f64(small.fan_out),
    );
    growth(
        "the time after a kill",
        large.restart.div_duration_f64(small.restart),
    );
    growth("broker memory", large.memory as f64 / small.memory as f64);

    let few = (agents / 100).max(10);
    let broker = [Broker::start().await?];
    let swarm = Swarm::join(&broker, few).await?;
    let among_few = rollout_step(&broker[0].client()?, few).await?;
    let what =
        format!("one cluster's turn in a rollout, among {agents} (baseline: among {few}), mean");
    report::compare(
        &what,
        "ms",
        report::milliseconds(large.rollout_step),
        report::milliseconds(among_few),
    );
    swarm.stop().await;
    two_brokers(agents, large).await
}

/// Gives each agent its Works, and returns the median time of the last few.
async fn fill(client: &Client, agents: usize) -> Result<Duration> {
    let mut samples = Vec::new();
    for index in 0..WORKS {
        samples.push(fan_out(client, small_work(&format!("work-{index}"), "")?, agents).await?);
    }
    Ok(report::percentile(&samples[WORKS - ROUNDS..], 50))
}

async fn one_broker(agents: usize, sizes: &Sizes) -> Result<Measured> {
    let named = |what| format!("{agents} agents: {what}");
    let is_large = agents == sizes.agents as usize;
    let rest = if is_large {
        sizes.settle() * 2
    } else {
        Duration::ZERO
    };
    let baseline = bare::measure(agents, agents, None, rest).await?;
    let brokers = [Broker::start().await?];
    let swarm = Swarm::join(&brokers, agents).await?;
    let [broker] = &brokers;
    let fan_out = fill(&broker.client()?, agents).await?;
    report::seconds(
        &named("one Work to all, until recorded Healthy"),
        fan_out,
        baseline.fan_out,
    );
    if is_large {
        let before = counter(broker, COMMITS).await?;
        report::compare(
            &named("broker CPU at rest"),
            "%",
            cpu_share(broker, rest).await?,
            baseline.idle,
        );
        report::value(
            &named("commits to the store at rest"),
            "",
            counter(broker, COMMITS).await? - before,
        );
    }
    let memory = broker.rss()?;
    report::compare(
        &named("broker memory, with 10 Works each"),
        "MiB",
        report::mebibytes(memory),
        report::mebibytes(baseline.memory),
    );

    let (restart, sent) = restart(broker, agents * WORKS).await?;
    report::seconds(
        &named("broker killed, until all are in sync (bare: connecting)"),
        restart,
        baseline.connecting,
    );
    report::value(&named("bundles sent again"), "", sent);
    let rollout_step = rollout_step(&broker.client()?, agents).await?;
    if !is_large {
        beside_stalled_agents(broker, agents).await?;
    }
    drop(brokers);
    swarm.stop().await;
    Ok(Measured {
        fan_out,
        restart,
        memory,
        rollout_step,
    })
}

/// With one cluster at a time, each turn is a directive, two reports, and the planner's answer to
/// them.
async fn rollout_step(client: &Client, agents: usize) -> Result<Duration> {
    let mut work = small_work("staged", "")?;
    work.spec.get_or_insert_default().rollout = Some(v1::Rollout {
        max_concurrent: "1".into(),
        ..Default::default()
    });
    let name = "staged";
    let healthy = async || {
        anyhow::Ok(
            client
                .work_status(name)
                .await?
                .clusters
                .unwrap_or_default()
                .healthy,
        )
    };
    client.apply(work).await?;
    let start = Instant::now();
    let first = healthy().await?;
    let last = agents.min(100) as u32;
    until("the turns", Duration::from_millis(5), async || {
        Ok(healthy().await? >= last)
    })
    .await?;
    let each = start.elapsed() / (healthy().await? - first).max(1);
    client.delete(name).await?;
    client.wait_for_removal(name).await?;
    Ok(each)
}

/// Agents that are sent a large Work and never read it, while they go on sending heartbeats.
async fn beside_stalled_agents(broker: &Broker, agents: usize) -> Result<()> {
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

async fn two_brokers(agents: usize, sqlite: Measured) -> Result<()> {
    let named = |what| format!("PostgreSQL, {agents} agents: {what}");
    let postgres = Postgres::start().await?;
    let brokers = postgres.brokers::<2>().await?;
    let swarm = Swarm::join(&brokers, agents).await?;
    let client = brokers[1].client()?;
    report::seconds(
        &named("one Work to all, on two brokers (baseline: SQLite)"),
        fill(&client, agents).await?,
        sqlite.fan_out,
    );
    report::memory(
        &named("memory of each broker, with 10 Works each"),
        brokers[0].rss()?.max(brokers[1].rss()?),
    );
    let start = Instant::now();
    brokers[0].kill();
    fan_out(&client, small_work("after", "")?, agents).await?;
    report::value(
        &named("one broker killed, until all have a new Work"),
        "s",
        start.elapsed().as_secs_f64(),
    );
    all_healthy(&client, agents * (WORKS + 1)).await?;
    drop(brokers);
    swarm.stop().await;
    Ok(())
}
