//! KubeFleet's published workload, of many Works on a tenth of the clusters each; and one large
//! Work for all.

use std::time::Instant;

use tokio::time::sleep;
use towline_tests::prelude::*;

use super::{
    ROUNDS,
    bare::Bare,
    labels::SHARDS,
    swarm::{Pace, Swarm},
    usage::{BUNDLES_SENT, counter},
    waits::{all_healthy, fan_out},
    work_for,
};
use crate::{
    report,
    sizes::Sizes,
    testbed::{concurrently, payload},
};

fn placement(index: usize) -> Result<v1::Work> {
    let name = format!("app-{index}");
    let mut idle = deployment(&name, "app", "app:1");
    idle["spec"]["replicas"] = 0.into();
    work_for(
        &name,
        &format!("shard={}", index % SHARDS),
        &[namespace(&name), payload(&name, "settings"), idle],
    )
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize / 10 / SHARDS * SHARDS;
    let works = sizes.agents as usize / 10;
    large_work(agents, sizes).await?;

    let each = agents / SHARDS;
    let bare = Bare::start(agents, 1, sizes).await?;
    let bare_connecting = bare.connect(Pace::AtOnce).await?;
    let bare_fan_out = bare.median_fan_out(placement, Some(each)).await?;
    drop(bare);
    let brokers = [Broker::start().await?];
    let _swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let [broker] = &brokers;
    let client = broker.client()?;

    let start = Instant::now();
    let mut steps = Vec::new();
    for range in [0..works / 10, works / 10..works] {
        concurrently(
            range
                .clone()
                .map(async |index| client.apply(placement(index)?).await),
        )
        .await?;
        all_healthy(&client, range.end * each).await?;
        steps.push((start.elapsed(), broker.rss()?));
    }
    let total = works * each;
    let (few_time, few_memory) = steps[0];
    let (time, memory) = steps[1];
    let named = |what| format!("{total} assignments: {what}");
    report::value(
        &named("submitted in two batches, until Healthy"),
        "s",
        time.as_secs_f64(),
    );
    report::memory(&named("broker memory"), memory);
    let growth = |what, times| {
        report::value(
            &format!("from {} to {total} assignments: {what} grows", total / 10),
            "x",
            times,
        )
    };
    growth("that time", time.div_duration_f64(few_time));
    growth("that memory", memory as f64 / few_memory as f64);

    let mut samples = Vec::new();
    for index in works..works + ROUNDS {
        samples.push(fan_out(&client, placement(index)?, each).await?);
    }
    report::median(
        &named("one more Work, until recorded Healthy"),
        &samples,
        &[bare_fan_out],
    );
    let start = Instant::now();
    broker.restart().await?;
    all_healthy(&broker.client()?, (works + ROUNDS) * each).await?;
    let restart = start.elapsed();
    let sent = counter(broker, BUNDLES_SENT).await?;
    report::seconds(
        &named("broker killed, until all are in sync (bare: connecting)"),
        restart,
        bare_connecting,
    );
    report::value(&named("bundles sent again"), "", sent);
    Ok(())
}

/// On a broker of its own, because the memory that it leaves behind would hide the growth of the
/// assignments'.
async fn large_work(agents: usize, sizes: &Sizes) -> Result<()> {
    let named = |what| format!("1 MiB Work to {agents} agents: {what}");
    let work = work_for("large", "", &[config_map("shop", "large", &noise(1 << 20))])?;
    let bare = Bare::start(agents, 1, sizes).await?;
    bare.connect(Pace::InTurn).await?;
    let bare_fan_out = bare.median_fan_out(|_| Ok(work.clone()), None).await?;
    drop(bare);
    let brokers = [Broker::start().await?];
    let _swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let [broker] = &brokers;
    let client = broker.client()?;
    report::seconds(
        &named("until recorded Healthy"),
        fan_out(&client, work, agents).await?,
        bare_fan_out,
    );
    let store = rusqlite::Connection::open(broker.file("towline.db"))?;
    report::value(
        &named("copies stored"),
        "",
        store.query_row("SELECT count(*) FROM bundles", [], |row| row.get(0))?,
    );
    sleep(sizes.settle()).await;
    report::memory(&named("broker memory after it"), broker.rss()?);
    Ok(())
}
