//! Whether memory, descriptors and the store level off while Works, labels and connections keep
//! changing.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use towline_tests::prelude::*;

use super::{
    labels::SHARDS,
    small_work,
    swarm::{Swarm, cluster_name},
    waits::{all_healthy, until},
};
use crate::{report, sizes::Sizes};

/// Few enough for the bound to be reached early, so that growth after it is a leak.
const KEPT_EVENTS: &str = "--kept-events=2000";
const WORKS: usize = 20;
const CHANGE_INTERVAL: Duration = Duration::from_millis(200);

fn sample(broker: &Broker) -> Result<[f64; 3]> {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", broker.pid()?))
        .context("this part needs Linux")?
        .count();
    let size = |file| std::fs::metadata(broker.file(file)).map_or(0, |metadata| metadata.len());
    Ok([
        report::mebibytes(broker.rss()?),
        descriptors as f64,
        report::mebibytes(size("towline.db") + size("towline.db-wal")),
    ])
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize / 10;
    let brokers = [Broker::start_with(Options::new().args([KEPT_EVENTS])).await?];
    let swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let [broker] = &brokers;
    let mut rng = fastrand::Rng::with_seed(1);
    let client = broker.client()?;
    let start = Instant::now();
    let mut samples = Vec::new();
    let name = |serial: usize| format!("work-{serial}");
    let apply = async |serial: usize| {
        client
            .apply(small_work(
                &name(serial),
                &format!("shard={}", serial % SHARDS),
            )?)
            .await
    };
    let mut living = Vec::new();
    let mut changes: usize = 0;
    while start.elapsed() < secs(sizes.soak) || samples.len() < 4 {
        changes += 1;
        match rng.usize(..4) {
            _ if living.len() < WORKS => {
                living.push(changes);
                apply(changes).await?;
            }
            0 => {
                client
                    .delete(&name(living.swap_remove(rng.usize(..WORKS))))
                    .await?
            }
            1 => {
                let set = [("shard".into(), rng.usize(..SHARDS).to_string())].into();
                let label = v1::LabelClusterRequest {
                    name: cluster_name(rng.usize(..agents)),
                    set,
                    confirm: true,
                    ..Default::default()
                };
                client.clusters().label_cluster(label).await?;
            }
            _ => {
                apply(living[rng.usize(..WORKS)]).await?;
            }
        }
        swarm.cut(rng.usize(..agents)).await?;
        sleep(CHANGE_INTERVAL).await;
        samples.push(sample(broker)?);
    }
    let mut targets = 0;
    for serial in &living {
        targets += client
            .work_status(&name(*serial))
            .await?
            .clusters
            .unwrap_or_default()
            .targets as usize;
    }
    all_healthy(&client, targets).await?;
    until("the deletions", CHANGE_INTERVAL, async || {
        Ok(client.work_names().await?.len() == living.len())
    })
    .await?;

    report::value(
        &format!(
            "changes in {} s on {agents} agents, each with a cut link",
            sizes.soak
        ),
        "",
        changes as f64,
    );
    let quarter = samples.len() / 4;
    for (index, (what, unit)) in [
        ("broker memory", "MiB"),
        ("descriptors", ""),
        ("size of the store", "MiB"),
    ]
    .iter()
    .enumerate()
    {
        let peak = |samples: &[[f64; 3]]| {
            samples
                .iter()
                .map(|sample| sample[index])
                .fold(0.0, f64::max)
        };
        let what = format!("{what}, at most, in the last quarter (baseline: in the second)");
        report::compare(
            &what,
            unit,
            peak(&samples[3 * quarter..]),
            peak(&samples[quarter..2 * quarter]),
        );
    }
    Ok(())
}
