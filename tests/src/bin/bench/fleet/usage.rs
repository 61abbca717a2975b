//! What processes use, as Linux and the broker's metrics count it.

use std::{fs, time::Duration};

use tokio::time::sleep;
use towline_tests::{Process, prelude::*};

pub(super) const COMMITS: &str = "towline_store_commit_seconds_count";
pub(super) const BUNDLES_SENT: &str = "towline_bundles_sent_total";

const CLOCK_TICK: Duration = Duration::from_millis(10);

pub(super) async fn counter(broker: &Broker, name: &str) -> Result<f64> {
    let metrics = broker.telemetry.metrics().await?;
    metrics
        .sum(name, &[])
        .with_context(|| format!("there is no metric {name}"))
}

/// In user and kernel mode, of these processes and their children, since they started.
pub(super) fn cpu_time(processes: &[&Process]) -> Result<Duration> {
    let pids = pids_of(processes)?;
    let mut ticks = 0;
    for entry in fs::read_dir("/proc").context("this part needs Linux")? {
        let entry = entry?;
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        // A process may end at any moment.
        let Ok(stat) = fs::read_to_string(entry.path().join("stat")) else {
            continue;
        };
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let parent = fields.get(1).context("no parent in stat")?.parse()?;
        if pids.contains(&pid) || pids.contains(&parent) {
            // Its own two times, and those of the children that have ended.
            for field in fields.iter().skip(11).take(4) {
                ticks += field.parse::<u32>()?;
            }
        }
    }
    Ok(CLOCK_TICK * ticks)
}

/// As a percentage of one core, over `time`.
pub(super) async fn cpu_share(processes: &[&Process], time: Duration) -> Result<f64> {
    let before = cpu_time(processes)?;
    sleep(time).await;
    let used = cpu_time(processes)?.saturating_sub(before);
    Ok(100.0 * used.div_duration_f64(time))
}

pub(super) fn pids_of(processes: &[&Process]) -> Result<Vec<u32>> {
    processes.iter().map(|process| process.pid()).collect()
}

/// The resident memory of the largest.
pub(super) fn largest_memory(processes: &[&Process]) -> Result<u64> {
    let mut largest = 0;
    for process in processes {
        largest = largest.max(process.rss()?);
    }
    Ok(largest)
}

/// The most resident memory that any of them has had.
pub(super) fn peak_memory(processes: &[&Process]) -> Result<u64> {
    let mut peak = 0;
    for pid in pids_of(processes)? {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        peak = peak.max(crate::guard::bytes_in(&status, "VmHWM")?);
    }
    Ok(peak)
}
