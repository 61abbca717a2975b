//! Stops a run that takes too long, or before it exhausts the machine's memory.

use std::{fs, time::Duration};

use clap::Args;
use tokio::time::sleep;
use towline_tests::prelude::*;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// What the programs may take between a check and their end.
const MARGIN_MIB: u64 = 256;

#[derive(Args)]
pub(crate) struct Guard {
    /// Stop before less than this much memory is available on the machine
    #[arg(long, value_name = "MiB", default_value = "4096")]
    #[arg(default_value_if("tiny", "true", "0"))]
    keep_free: u64,
    /// Stop if one run of one part takes longer than this
    #[arg(long, value_name = "DURATION", default_value = "60m")]
    time_limit: humantime::Duration,
}

impl Guard {
    /// Dropping `job` ends every process that it has started.
    pub(crate) async fn watch(&self, job: impl Future<Output = Result<()>>) -> Result<()> {
        let limit = self.time_limit;
        tokio::select! {
            outcome = job => outcome,
            outcome = self.watch_memory() => outcome,
            () = sleep(limit.into()) => {
                bail!("stopped after {limit}; pass smaller sizes, or a longer --time-limit")
            }
        }
    }

    /// Ends only with an error.
    async fn watch_memory(&self) -> Result<()> {
        // Only Linux has the file, and only there do the large parts run.
        while let Ok(text) = fs::read_to_string("/proc/meminfo") {
            let available = bytes_in(&text, "MemAvailable")? >> 20;
            ensure!(
                available >= self.keep_free.saturating_add(MARGIN_MIB),
                "stopped with {available} MiB of memory available, so that {} MiB stay free; \
                 pass smaller sizes, or a lower --keep-free",
                self.keep_free
            );
            sleep(CHECK_INTERVAL).await;
        }
        std::future::pending().await
    }
}

/// Reads a line such as `VmHWM:  1024 kB`, from a file of `/proc`.
pub(crate) fn bytes_in(text: &str, field: &str) -> Result<u64> {
    let value_of = |line| str::strip_prefix(line, field)?.strip_prefix(':');
    let value = text.lines().find_map(value_of);
    let value = value.with_context(|| format!("there is no {field}"))?;
    let kibibytes: u64 = value.trim_end_matches("kB").trim().parse()?;
    Ok(kibibytes << 10)
}
