//! Fleets of simulated agents: the agent's own link, each with its certificate and connection, and
//! no Kubernetes.

pub(crate) mod assignments;
pub(crate) mod bare;
pub(crate) mod charts;
pub(crate) mod holds;
pub(crate) mod scale;
pub(crate) mod soak;
mod swarm;

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use towline_common::model::selector;
use towline_tests::{Process, prelude::*};

use crate::testbed::{STEP_TIMEOUT, payload};

/// Each agent has the label `shard`, with a number below this.
const SHARDS: usize = 10;
/// Timed fan-outs, of which the median counts.
const ROUNDS: usize = 5;
const COMMITS: &str = "towline_store_commit_seconds_count";

fn work_for(name: &str, wanted: &str, manifests: &[Value]) -> Result<v1::Work> {
    let mut work = work(name, &[], manifests);
    let selector = Some(selector::parse(wanted).map_err(anyhow::Error::msg)?);
    work.spec.get_or_insert_default().placement = Some(v1::Placement {
        selector,
        ..Default::default()
    });
    Ok(work)
}

fn small_work(name: &str, wanted: &str) -> Result<v1::Work> {
    work_for(name, wanted, &[payload("shop", name)])
}

/// Asks again and again, with a pause that stays small beside what is timed.
async fn until(what: &str, pause: Duration, is_so: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !is_so().await? {
            sleep(pause).await;
        }
        Ok(())
    };
    timeout(STEP_TIMEOUT, wait)
        .await
        .with_context(|| format!("waited in vain for {what}"))?
}

/// The time from submitting a Work until the broker has recorded it Healthy on `clusters` clusters.
async fn fan_out(client: &Client, work: v1::Work, clusters: usize) -> Result<Duration> {
    let name = work.metadata.clone().unwrap_or_default().name;
    let start = Instant::now();
    client.apply(work).await?;
    let pause = Duration::from_micros((clusters as u64).clamp(500, 10_000));
    let is_healthy = async || {
        Ok(client
            .work_status(&name)
            .await?
            .clusters
            .unwrap_or_default()
            .healthy as usize
            == clusters)
    };
    until(&name, pause, is_healthy).await?;
    Ok(start.elapsed())
}

async fn healthy_assignments(client: &Client) -> Result<usize> {
    let mut healthy = 0;
    let mut page_token = String::new();
    loop {
        let page = client
            .works()
            .list_works(v1::ListWorksRequest {
                page_token,
                ..Default::default()
            })
            .await?
            .into_inner();
        healthy += page
            .works
            .iter()
            .filter_map(|work| work.status.as_ref()?.clusters)
            .map(|it| it.healthy as usize)
            .sum::<usize>();
        if page.next_page_token.is_empty() {
            return Ok(healthy);
        }
        page_token = page.next_page_token;
    }
}

async fn all_healthy(client: &Client, assignments: usize) -> Result<()> {
    until("every assignment", Duration::from_millis(100), async || {
        Ok(healthy_assignments(client).await? == assignments)
    })
    .await
}

async fn counter(broker: &Broker, name: &str) -> Result<f64> {
    broker
        .telemetry
        .metrics()
        .await?
        .sum(name, &[])
        .with_context(|| format!("there is no metric {name}"))
}

/// Kills the broker, and times it from there until every assignment is Healthy again. Also counts
/// the bundles sent.
async fn restart(broker: &Broker, assignments: usize) -> Result<(Duration, f64)> {
    let start = Instant::now();
    broker.restart().await?;
    all_healthy(&broker.client()?, assignments).await?;
    Ok((
        start.elapsed(),
        counter(broker, "towline_bundles_sent_total").await?,
    ))
}

/// In user and kernel mode, since it started.
fn cpu_time(process: &Process) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid()?))
        .context("this part needs Linux")?;
    let fields = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let ticks = fields
        .skip(11)
        .take(2)
        .map(str::parse::<u64>)
        .sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}

/// As a percentage of one core, over `time`.
async fn cpu_share(process: &Process, time: Duration) -> Result<f64> {
    let before = cpu_time(process)?;
    sleep(time).await;
    Ok(100.0 * (cpu_time(process)? - before).div_duration_f64(time))
}
