//! What a freeze and windows cost in the large fleet.

use std::time::{Duration, Instant};

use towline_common::model::clock::Time;
use towline_proto::v1::hold_service_client::HoldServiceClient;
use towline_tests::prelude::*;

use super::{
    ROUNDS,
    bare::Bare,
    small_work,
    swarm::{Order, Pace, Swarm},
    usage::{COMMITS, counter, cpu_share},
    waits::{fan_out, until},
};
use crate::{report, sizes::Sizes};

const PAUSE: Duration = Duration::from_millis(1);

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize;
    let named = |what| format!("{agents} agents: {what}");
    let bare = Bare::start(agents, 1, sizes).await?;
    bare.connect(Pace::InTurn).await?;
    let bare_fan_out = bare
        .median_fan_out(|_| small_work("shop", ""), None)
        .await?;
    drop(bare);
    let brokers = [Broker::start().await?];
    let swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let [broker] = &brokers;
    let client = broker.client()?;
    fan_out(&client, small_work("shop", "")?, agents).await?;

    let before = counter(broker, COMMITS).await?;
    let mut samples = Vec::new();
    for _ in 0..ROUNDS {
        samples.push(freeze_and_thaw(&client, &swarm).await?);
    }
    let commits = counter(broker, COMMITS).await? - before;
    let reach = report::percentile(&samples, 50);
    report::seconds(&named("a freeze, until all have it"), reach, bare_fan_out);
    let each = commits / (2 * ROUNDS) as f64;
    report::value(&named("commits for a freeze or a thaw"), "", each);

    // Heartbeats come in waves, so the time spans several of them.
    let rest = sizes.settle() * 6;
    let without = cpu_share(&[broker], rest).await?;
    let memory_without = broker.rss()?;
    close_windows(&client).await?;
    client.apply(small_work("shop", "")?).await?;
    let is_held = async || {
        let counts = client.work_status("shop").await?.clusters;
        Ok(counts.unwrap_or_default().held as usize == agents)
    };
    until("the windows to hold the change", PAUSE, is_held).await?;
    let before = counter(broker, COMMITS).await?;
    let with = cpu_share(&[broker], rest).await?;
    let commits = counter(broker, COMMITS).await? - before;
    let behind_windows = |what| format!("{agents} closed windows, each holding a change: {what}");
    report::compare(
        &behind_windows("CPU at rest (baseline: no windows)"),
        "%",
        with,
        without,
    );
    report::value(&behind_windows("commits at rest"), "", commits);
    report::compare(
        &behind_windows("memory (baseline: no windows)"),
        "MiB",
        report::mebibytes(broker.rss()?),
        report::mebibytes(memory_without),
    );
    Ok(())
}

/// Returns the time from asking for the freeze until the last agent has it.
async fn freeze_and_thaw(client: &Client, swarm: &Swarm) -> Result<Duration> {
    let mut holds = HoldServiceClient::new(client.transport());
    let scope = Some(v1::FreezeScope {
        all: true,
        ..Default::default()
    });
    let freeze = v1::SetFreezeRequest {
        scope: scope.clone(),
        reason: "a benchmark".into(),
        stop_repair: true,
        ..Default::default()
    };
    let start = Instant::now();
    holds.set_freeze(freeze).await?;
    swarm.ask_all(Order::AwaitFreeze(true)).await?;
    let reach = start.elapsed();
    let thaw = v1::ThawRequest {
        scope,
        ..Default::default()
    };
    holds.thaw(thaw).await?;
    swarm.ask_all(Order::AwaitFreeze(false)).await?;
    Ok(reach)
}

/// Gives each cluster a window that is about half a day away.
async fn close_windows(client: &Client) -> Result<()> {
    let window = v1::Window {
        cron: format!("0 {} * * *", (Time::now().seconds() / 3600 + 12) % 24),
        duration: "3h".into(),
        time_zone: "Europe/London".into(),
    };
    let request = v1::ConfigureClusterRequest {
        label_selector: "shard".into(),
        windows: Some(v1::WindowList {
            windows: vec![window],
        }),
        ..Default::default()
    };
    client.clusters().configure_cluster(request).await?;
    Ok(())
}
