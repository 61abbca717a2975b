//! Says what would keep a previewed change from its clusters.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::states::HoldKind;
use towline_proto::v1;

use crate::{
    client::Client,
    document::Resource,
    error::Result,
    terminal,
    view::{bounds::Extent, holds},
};

/// A Work that the preview tells of.
struct PreviewedWork {
    workspace: String,
    name: String,
    is_pruned: bool,
    /// Those that would change.
    clusters: BTreeSet<String>,
}

/// Follows the stream of a preview.
pub(super) struct HoldCheck {
    /// The Works of the request that pass closed windows. A workspace may be left empty.
    ignoring_windows: Vec<v1::Metadata>,
    works: Vec<PreviewedWork>,
}

fn ignores_windows(work: &v1::Work) -> bool {
    let rollout = work.spec.as_ref().and_then(|spec| spec.rollout.as_ref());
    rollout.is_some_and(|rollout| rollout.windows == "Ignore")
}

fn bears_on(hold: &v1::Hold, work: &str, ignores_windows: bool) -> bool {
    if hold.kind == HoldKind::Window {
        return !ignores_windows;
    }
    let only = hold.scope.as_ref().map_or(&hold.work, |scope| &scope.work);
    only.is_empty() || only == work
}

impl HoldCheck {
    pub(super) fn new(requested: &[v1::Work]) -> Self {
        let ignoring = requested.iter().filter(|work| ignores_windows(work));
        Self {
            ignoring_windows: ignoring.filter_map(|work| work.metadata.clone()).collect(),
            works: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, message: &v1::DiffWorksResponse) {
        if let Some(work) = &message.work {
            let moved = work.gained_clusters.iter().chain(&work.lost_clusters);
            self.works.push(PreviewedWork {
                workspace: work.workspace.clone(),
                name: work.name.clone(),
                is_pruned: work.outcome == "pruned",
                clusters: moved.cloned().collect(),
            });
        }
        if let Some(group) = &message.group
            && group.problem.is_empty()
            && let Some(work) = self.works.last_mut()
        {
            work.clusters.extend(group.clusters.iter().cloned());
        }
    }

    /// The preview stands whether or not the holds can be read.
    pub(super) async fn warn(self, client: &Client) {
        if let Err(error) = self.try_to_warn(client).await {
            terminal::warn(&format!("cannot tell which clusters are held: {error}"));
        }
    }

    async fn try_to_warn(&self, client: &Client) -> Result<()> {
        let mut fleets = BTreeMap::new();
        for work in self.works.iter().filter(|work| !work.clusters.is_empty()) {
            if !fleets.contains_key(&work.workspace) {
                let clusters = client.clusters_in(&work.workspace, "").await?;
                fleets.insert(&work.workspace, clusters);
            }
            let ignores_windows = self.passes_windows(client, work).await?;
            let held = holds::on_clusters(&fleets[&work.workspace]).filter(|(cluster, hold)| {
                // On a shared cluster the window may be its owner's, which a guest cannot ignore.
                let passes_window = ignores_windows && !cluster.contains('/');
                work.clusters.contains(*cluster) && bears_on(hold, &work.name, passes_window)
            });
            for line in holds::lines(held, Extent::Screen) {
                terminal::warn(&format!("{}: {line}", v1::Work::qualify(&work.name)));
            }
        }
        Ok(())
    }

    async fn passes_windows(&self, client: &Client, work: &PreviewedWork) -> Result<bool> {
        if !work.is_pruned {
            return Ok(self.ignoring_windows.iter().any(|other| {
                let is_here = other.workspace.is_empty() || other.workspace == work.workspace;
                is_here && other.name == work.name
            }));
        }
        let request = v1::GetWorkRequest {
            workspace: work.workspace.clone(),
            name: work.name.clone(),
            omit_manifests: true,
            revision: 0,
        };
        let stored = client
            .call(async |api| api.works().get_work(request).await)
            .await?;
        Ok(stored.work.as_ref().is_some_and(ignores_windows))
    }
}
