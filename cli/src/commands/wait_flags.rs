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
    view::holds,
    waiting::{self, Key, Skipped, WorkGoal},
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
    /// Do not wait for clusters that a freeze, a pin or a closed window holds; they take the
    /// revision when that ends
    #[arg(long, requires = "wait", conflicts_with = "dry_run")]
    pub(super) skip_held: bool,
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
    /// Waits, if the flags say so, for the revisions that these Works are at. Says what holds them
    /// in any case.
    pub(super) async fn wait_for_delivery(
        &self,
        client: &Client,
        works: Vec<v1::Work>,
    ) -> Result<()> {
        if !self.wait {
            for line in holds::lines_of_works(&works) {
                terminal::warn(&line);
            }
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
                skipped: Skipped {
                    offline: self.skip_offline,
                    held: self.skip_held,
                },
            };
            (Key { workspace, name }, goal)
        });
        for work in waiting::wait_for_resources::<v1::Work>(client, goals, self.timeout).await? {
            terminal::note(&format!("{} {}", work.qualified_name(), delivery(&work)));
            for hold in holds::of_work(&work) {
                terminal::note(&format!("  held by {}", hold.message));
            }
        }
        Ok(())
    }
}

/// "is Healthy on 2 clusters; skipped 1 offline and 3 held".
fn delivery(work: &v1::Work) -> String {
    let clusters = work.status.as_ref().and_then(|status| status.clusters);
    let clusters = clusters.unwrap_or_default();
    // The wait has ended, so those that are still pending are held.
    let skipped = [(clusters.unknown, "offline"), (clusters.pending, "held")];
    let skipped = skipped.iter().filter(|(number, _)| *number > 0);
    let skipped: Vec<_> = skipped
        .map(|(number, why)| format!("{number} {why}"))
        .collect();
    let skipped = skipped.join(" and ");
    let state = WorkState::Healthy;
    match clusters.healthy {
        _ if skipped.is_empty() => format!("is {state}"),
        0 => format!("has reached no cluster yet; skipped {skipped}"),
        healthy => format!(
            "is {state} on {}; skipped {skipped}",
            count(healthy, "cluster")
        ),
    }
}
