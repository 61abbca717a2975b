//! `diff`: what an apply would change.

mod holds;
mod removal;
mod report;
mod revisions;

use clap::Args;
use holds::HoldCheck;
pub(super) use removal::show_removal;
use report::{Output, Report};
pub(super) use revisions::DiffRevisions;
use towline_documents::Resources;
use towline_proto::v1;

use super::desired::{DesiredFlags, with_origin};
use crate::{
    client::{Client, LONG_CALL_TIMEOUT},
    error::{Error, Result},
    global::Global,
    terminal,
};

#[derive(Args)]
#[command(
    after_help = "Exit status: 0 if nothing differs, 1 if something does, 2 for any error or foreseen failure."
)]
pub(super) struct Diff {
    #[command(flatten)]
    desired: DesiredFlags,
    /// Ask each cluster for a server-side dry run, which also shows refusals, drift and foreign
    /// objects
    #[arg(long)]
    live: bool,
    /// List the objects without their diffs
    #[arg(long)]
    summary: bool,
    #[command(flatten)]
    _ignored: ApplyOnly,
}

/// Accepted so that a script can pass the same arguments to `diff` and to `apply`.
#[derive(Args)]
struct ApplyOnly {
    #[arg(long, hide = true)]
    wait: bool,
    #[arg(long, hide = true)]
    skip_offline: bool,
    #[arg(long, hide = true)]
    skip_held: bool,
    #[arg(long, hide = true)]
    timeout: Option<String>,
    #[arg(short, long, hide = true)]
    message: Option<String>,
    #[arg(short, long, hide = true)]
    yes: bool,
    #[arg(long, hide = true)]
    dry_run: bool,
}

impl Diff {
    fn read_whole(&self, client: &Client, global: &Global) -> Result<Resources> {
        let resources = self
            .desired
            .read_whole(client, global.workspace.as_deref())?;
        if resources.works.is_empty() && !self.desired.prune {
            return Err(Error::failed(
                "diff compares Works, and the input holds only Clusters or Sources; check them with `towline apply --dry-run`",
            ));
        }
        if !resources.clusters.is_empty() || !resources.sources.is_empty() {
            terminal::note(
                "only Works are compared; `towline apply --dry-run` says which Clusters and Sources would change",
            );
        }
        Ok(resources)
    }

    pub(super) async fn run(self, global: &Global) -> Result<()> {
        self.desired.check()?;
        let client = global.client()?;
        let mut resources = Resources::default();
        match &self.desired.name {
            Some(name) => resources.works = vec![self.desired.named_work(&client, name).await?],
            None => resources = self.read_whole(&client, global)?,
        }
        let request = v1::DiffWorksRequest {
            works: std::mem::take(&mut resources.works),
            clusters: std::mem::take(&mut resources.clusters),
            owner: self.desired.owner.clone().unwrap_or_default(),
            prune: self.desired.prune,
            workspace: client.workspace(),
            live: self.live,
        };
        let mut hold_check = HoldCheck::new(&request.works);
        let mut stream = client
            .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                api.previews().diff_works(request).await
            })
            .await
            .map_err(|error| with_origin(error, &resources))?;
        let mut report = Report::new(!self.summary, terminal::takes_colour());
        while let Some(message) = stream.message().await.map_err(Error::Broker)? {
            hold_check.add(&message);
            let Output { text, warnings } = report.add(&message);
            for warning in &warnings {
                terminal::warn(warning);
            }
            if !text.is_empty() {
                terminal::print(&text)?;
            }
        }
        hold_check.warn(&client).await;
        terminal::note(&report.summary());
        match report.failure() {
            Some(failure) => Err(Error::Failed(failure)),
            None if report.has_differences() => Err(Error::Differences),
            None => Ok(()),
        }
    }
}
