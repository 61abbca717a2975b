//! `kubectl`: runs the real kubectl on many clusters through the tunnel, as the caller.

mod flags;
mod follow;
mod gather;
mod objects;
mod plan;
mod printer;
mod process;
mod tables;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Read},
    time::Duration,
};

use clap::{ArgGroup, Args, value_parser};
use tokio::signal::unix::{SignalKind, signal};
use towline_common::model::{
    clock::parse_duration,
    states::ClusterState,
    text::{count, list_some, quote},
};
use towline_proto::v1;

use self::{plan::Plan, process::Launcher};
use super::{
    kubeconfig::{Access, destination_of, select},
    tally::{SILENT, Tally},
};
use crate::{
    args,
    document::Resource,
    error::{Error, Result},
    global::Global,
    terminal,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);
/// Each run takes four file descriptors, of which a process commonly has 1,024.
const MAX_PARALLEL: i64 = 200;
const MAX_INPUT_BYTES: usize = 64 << 20;

#[derive(Args)]
#[command(
    group(ArgGroup::new("clusters").required(true)),
    after_help = "Exit status: 0 if kubectl succeeded on every cluster, 3 if on some, 1 if on none."
)]
pub(super) struct Kubectl {
    /// On every cluster
    #[arg(long, group = "clusters")]
    all: bool,
    /// On the clusters with these labels
    #[arg(short = 'l', long, group = "clusters", value_parser = args::selector_text)]
    selector: Option<String>,
    /// On how many clusters at a time, up to 200. `logs -f` and `--watch` need all at once
    #[arg(long, value_name = "N", default_value = "32")]
    #[arg(value_parser = value_parser!(u8).range(1..=MAX_PARALLEL))]
    parallel: u8,
    /// How long kubectl may run on each cluster [default: 1m, and no limit for `logs -f` and
    /// `--watch`]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// List the clusters, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if this may write to several clusters
    #[arg(short, long)]
    yes: bool,
    /// kubectl's command and flags
    #[arg(last = true, required = true, value_name = "ARGS")]
    words: Vec<String>,
}

impl Kubectl {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        let plan = Plan::of(&self.words).map_err(Error::usage)?;
        let client = global.client()?;
        let clusters = select(&client, self.selector.as_deref()).await?;
        if self.dry_run {
            return list(&clusters, &plan);
        }
        let (silent, reachable): (Vec<_>, Vec<_>) = clusters.iter().partition(|it| is_silent(it));
        if plan.is_stream {
            self.check_room_for_streams(reachable.len())?;
        }
        if plan.is_write && clusters.len() > 1 && !self.yes {
            confirm_write(&plan, &clusters).await?;
        }
        let mut tally = Tally::default();
        for cluster in &silent {
            tally.add_missing(cluster.name(), SILENT);
        }
        // A stream may never come to its summary.
        if plan.is_stream && !silent.is_empty() {
            let names: Vec<_> = silent.iter().map(|cluster| cluster.name()).collect();
            terminal::warn(&format!("{SILENT}, and not followed: {}", names.join(", ")));
        }
        let destinations = reachable.into_iter().map(destination_of);
        let destinations = destinations.collect::<Result<Vec<_>>>()?;
        let input = read_input(&plan).await?;
        let launcher = Launcher {
            access: Access::find(global, &client).await?,
            folder: tempfile::tempdir().map_err(no_folder)?,
            words: plan.words,
            input,
            timeout: self
                .timeout
                .or((!plan.is_stream).then_some(DEFAULT_TIMEOUT)),
        };
        let running = async {
            if plan.is_stream {
                return follow::follow(&launcher, &destinations, plan.shape, &mut tally).await;
            }
            let parallel = self.parallel.into();
            gather::gather(&launcher, &destinations, parallel, plan.shape, &mut tally).await
        };
        until_signal(running).await?;
        tally.finish()
    }

    fn check_room_for_streams(&self, clusters: usize) -> Result<()> {
        if clusters <= self.parallel.into() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "this would follow {} at once, and --parallel allows {}; choose fewer with -l, or \
             raise --parallel, up to {MAX_PARALLEL}",
            count(clusters, "cluster"),
            self.parallel
        )))
    }
}

/// It has no agent that could be asked.
fn is_silent(cluster: &v1::Cluster) -> bool {
    let state = cluster.status.as_ref().map(|status| status.state.parse());
    matches!(
        state,
        Some(Ok(ClusterState::Unknown | ClusterState::Pending))
    )
}

fn list(clusters: &[v1::Cluster], plan: &Plan) -> Result<()> {
    for cluster in clusters {
        terminal::say(&cluster.qualified_name())?;
    }
    let effect = if plan.is_write { "write to" } else { "read" };
    let clusters = count(clusters.len(), "cluster");
    terminal::note(&format!("this would {effect} {clusters} (dry run)"));
    Ok(())
}

async fn confirm_write(plan: &Plan, clusters: &[v1::Cluster]) -> Result<()> {
    let warning = format!(
        "kubectl {} may write to {}: {}",
        quote(&plan.command),
        count(clusters.len(), "cluster"),
        list_some(clusters.iter().map(Resource::name))
    );
    if !terminal::can_prompt() {
        return Err(Error::Failed(format!(
            "{warning}\nNothing was changed. To go ahead, add --yes before the --."
        )));
    }
    terminal::note(&warning);
    if !terminal::confirm("Go ahead?").await {
        return Err(Error::failed("nothing was changed"));
    }
    Ok(())
}

/// Standard input is left alone unless the command names it.
async fn read_input(plan: &Plan) -> Result<Vec<u8>> {
    if !plan.reads_stdin {
        return Ok(Vec::new());
    }
    // Off the runtime's thread, so that the connection answers pings meanwhile.
    let reading = tokio::task::spawn_blocking(|| {
        let mut input = Vec::new();
        let mut bounded = io::stdin().take(MAX_INPUT_BYTES as u64 + 1);
        bounded.read_to_end(&mut input).map(|_| input)
    });
    let read = reading.await.map_err(Error::failed)?;
    let input = read.map_err(|error| Error::Failed(format!("standard input: {error}")))?;
    if input.len() > MAX_INPUT_BYTES {
        return Err(Error::Failed(format!(
            "standard input is over the limit of {} MiB; give kubectl a file",
            MAX_INPUT_BYTES >> 20
        )));
    }
    Ok(input)
}

fn no_folder(error: io::Error) -> Error {
    Error::Failed(format!(
        "cannot make a temporary folder: {error}; set TMPDIR to one that can be written"
    ))
}

/// A signal's own action would leave every kubectl running, and the folder behind.
async fn until_signal(running: impl Future<Output = Result<()>>) -> Result<()> {
    let received = async |kind: SignalKind| {
        signal(kind).map_err(Error::failed)?.recv().await;
        let number = u8::try_from(kind.as_raw_value()).unwrap_or_default();
        Err(Error::Signalled(number))
    };
    tokio::select! {
        // The handlers are in place before the first kubectl starts.
        biased;
        outcome = received(SignalKind::interrupt()) => outcome,
        outcome = received(SignalKind::terminate()) => outcome,
        outcome = running => outcome,
    }
}
