//! `delete`: a Work from its clusters, a cluster from the fleet, or a Source.

use std::time::Duration;

use clap::{Args, Subcommand};
use towline_common::model::{
    clock::parse_duration,
    states::{WORK_REMOVED, WorkState},
    text::count,
};
use towline_proto::v1;

use super::{brake::with_confirmation, diff};
use crate::{
    args,
    client::{Client, Manifests},
    document::Resource,
    error::Result,
    terminal, view,
    waiting::{self, Awaited, ClusterGoal, Key, WorkGoal},
};

#[derive(Args)]
pub(super) struct Removal {
    /// Wait until the removal is confirmed
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, requires = "wait", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(Subcommand)]
pub(super) enum Delete {
    /// Delete a Work, and its objects on every cluster
    Work(DeleteWork),
    /// Revoke a cluster's identity and forget it; its workloads stay
    Cluster {
        #[arg(value_parser = args::cluster_name)]
        name: String,
        /// Remove every Work from the cluster first
        #[arg(long)]
        purge: bool,
        #[command(flatten)]
        removal: Removal,
    },
    /// Stop following a repository; its Works stay, and can then be applied by hand
    Source {
        #[arg(value_parser = args::source_name)]
        name: String,
        /// Check it, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub(super) struct DeleteWork {
    #[arg(value_parser = args::work_name)]
    name: String,
    /// Leave every object on the clusters, marked as released
    #[arg(long)]
    keep_resources: bool,
    /// Hide the Work at once; clusters that are away still remove it when they return
    #[arg(long)]
    force: bool,
    /// Go ahead even if other Works depend on it
    #[arg(short, long)]
    yes: bool,
    /// List what each cluster would delete and keep, and change nothing
    #[arg(long, conflicts_with_all = ["wait", "timeout"])]
    dry_run: bool,
    #[command(flatten)]
    removal: Removal,
}

impl DeleteWork {
    async fn run(self, client: &Client) -> Result<()> {
        let removals = v1::EventFilter {
            reason: WORK_REMOVED.into(),
            work: self.name.clone(),
            ..Default::default()
        };
        // Ids mark the moment, since this machine's clock need not agree with the broker's.
        let earlier = if self.removal.wait {
            let (mut latest, _) = client.events(&removals, 1, None).await?;
            latest.pop()
        } else {
            None
        };
        let attempt = async |confirm| {
            let request = v1::DeleteWorkRequest {
                workspace: client.workspace(),
                name: self.name.clone(),
                keep_resources: self.keep_resources,
                force: self.force,
                validate_only: self.dry_run,
                confirm,
                ..Default::default()
            };
            client
                .call(async |api| api.works().delete_work(request).await)
                .await
        };
        let remaining = with_confirmation(self.yes, attempt).await?.work;
        if self.dry_run {
            self.preview(client).await?;
            return terminal::say(&view::outcome(
                &v1::Work::qualify(&self.name),
                "deleted",
                self.dry_run,
            ));
        }
        self.removal
            .finish(client, &self.name, remaining, |uid| WorkGoal::Gone { uid })
            .await?;
        if self.removal.wait {
            report_removals(client, &removals, earlier).await;
        }
        Ok(())
    }

    async fn preview(&self, client: &Client) -> Result<()> {
        let manifests = if self.keep_resources {
            Manifests::Omit
        } else {
            Manifests::Include
        };
        let work = client.work(&self.name, manifests).await?;
        let status = work.status.clone().unwrap_or_default();
        let clusters = status.clusters.unwrap_or_default();
        if status.state == WorkState::Deleting {
            terminal::note(&format!("{} is {}", work.qualified_name(), work.summary()));
        } else if self.keep_resources {
            let objects = count(status.objects, "object");
            terminal::note(&format!(
                "it would release {objects} on {}",
                count(clusters.targets, "cluster")
            ));
        } else {
            diff::show_removal(client, work).await?;
        }
        Ok(())
    }
}

impl Delete {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let workspace = client.workspace();
        match self {
            Self::Work(work) => work.run(client).await,
            Self::Source { name, dry_run } => delete_source(client, name, dry_run).await,
            Self::Cluster {
                name,
                purge,
                removal,
            } => {
                let request = v1::DeleteClusterRequest {
                    workspace,
                    name: name.clone(),
                    purge,
                    ..Default::default()
                };
                let remaining = client
                    .call(async |api| api.clusters().delete_cluster(request).await)
                    .await?
                    .cluster;
                removal
                    .finish(client, &name, remaining, |uid| ClusterGoal::Gone { uid })
                    .await
            }
        }
    }
}

async fn delete_source(client: &Client, name: String, dry_run: bool) -> Result<()> {
    let source = client.source(&name).await?;
    let request = v1::DeleteSourceRequest {
        workspace: client.workspace(),
        name,
        validate_only: dry_run,
        ..Default::default()
    };
    client
        .call(async |api| api.sources().delete_source(request).await)
        .await?;
    let works = source.status.as_ref().map_or(0, |status| status.works);
    if works > 0 {
        terminal::note(&format!(
            "this leaves {} running, with no owner",
            count(works, "Work")
        ));
    }
    terminal::say(&view::outcome(&source.qualified_name(), "deleted", dry_run))
}

impl Removal {
    /// `remaining` is the resource as the deletion left it, if it is not gone yet.
    async fn finish<R: Awaited>(
        &self,
        client: &Client,
        name: &str,
        remaining: Option<R>,
        gone: impl FnOnce(String) -> R::Goal,
    ) -> Result<()> {
        if let Some(remaining) = remaining {
            if self.wait {
                let uid = remaining
                    .metadata()
                    .map(|metadata| metadata.uid.clone())
                    .unwrap_or_default();
                let key = Key {
                    workspace: client.workspace(),
                    name: name.into(),
                };
                waiting::wait_for::<R>(client, [(key, gone(uid))], self.timeout).await?;
            } else {
                let summary = remaining.summary();
                terminal::note(&format!("{} is {summary}", remaining.qualified_name()));
                let holds = remaining.holds().iter();
                for hold in holds.filter(|hold| !summary.contains(&hold.message)) {
                    terminal::note(&format!("  held by {}", hold.message));
                }
            }
        }
        terminal::say(&format!("{} deleted", R::qualify(name)))
    }
}

/// The messages name the objects that were kept. The deletion has succeeded whether or not they can
/// be read.
async fn report_removals(client: &Client, removals: &v1::EventFilter, earlier: Option<v1::Event>) {
    let after = earlier.as_ref().map(|event| event.id.as_str());
    match client.events(removals, usize::MAX, after).await {
        Ok((mut events, _)) => {
            events.sort_by(|a, b| a.cluster.cmp(&b.cluster));
            for event in events.iter().filter(|event| !event.message.is_empty()) {
                terminal::note(&format!("{}: {}", event.cluster, event.message));
            }
        }
        Err(error) => terminal::warn(&format!("cannot tell which objects were kept: {error}")),
    }
}
