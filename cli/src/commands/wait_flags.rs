//! `--wait` and the flags that go with it.

use std::time::Duration;

use clap::Args;
use towline_common::model::{clock::parse_duration, states::WorkState, text::count};
use towline_proto::v1;

use crate::{
    client::Client,
    document::Resource,
    error::Result,
    terminal,
    waiting::{self, Key, WorkGoal},
};

/// The flags of a command that writes a revision.
// `requires` lapses beside an argument that conflicts with the required one, so each names that
// conflict itself.
#[derive(Args)]
pub(super) struct WaitFlags {
    /// Wait until this revision is Healthy on every target
    #[arg(long, conflicts_with = "dry_run")]
    pub(super) wait: bool,
    /// Do not wait for clusters that are silent; they take the revision when they return
    #[arg(long, requires = "wait", conflicts_with = "dry_run")]
    pub(super) skip_offline: bool,
    /// How long to wait
    #[arg(
        long,
        requires = "wait",
        conflicts_with = "dry_run",
        default_value = "5m",
        value_parser = parse_duration
    )]
    pub(super) timeout: Duration,
}

impl WaitFlags {
    /// Waits, if the flags say so, for the revisions that these Works are at.
    pub(super) async fn wait_for_delivery(
        &self,
        client: &Client,
        works: Vec<v1::Work>,
    ) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let goals = works.into_iter().map(|work| {
            let v1::Metadata {
                workspace,
                name,
                uid,
                ..
            } = work.metadata.unwrap_or_default();
            let revision = work.status.unwrap_or_default().revision;
            let goal = WorkGoal::Delivered {
                uid,
                revision,
                skip_offline: self.skip_offline,
            };
            (Key { workspace, name }, goal)
        });
        for work in waiting::wait_for_resources::<v1::Work>(client, goals, self.timeout).await? {
            let clusters = work
                .status
                .as_ref()
                .and_then(|status| status.clusters)
                .unwrap_or_default();
            let extent = match clusters.unknown {
                0 => String::new(),
                silent => format!(
                    " on {}; skipped {silent} offline",
                    count(clusters.healthy, "cluster")
                ),
            };
            terminal::note(&format!(
                "{} is {}{extent}",
                work.qualified_name(),
                WorkState::Healthy
            ));
        }
        Ok(())
    }
}
