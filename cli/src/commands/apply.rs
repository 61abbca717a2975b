//! `apply`: manifests or a chart under a Work's name, or whole Works, Clusters and Sources.

use std::time::{Duration, Instant};

use clap::Args;
use tonic::Code;
use towline_common::{model::states::ClusterState, runtime::backoff::Backoff};
use towline_documents::Resources;
use towline_proto::v1;

use super::{
    brake::with_confirmation,
    desired::{DesiredFlags, NamedInput, existing_work, with_origin},
    wait_flags::WaitFlags,
};
use crate::{
    client::{Client, LONG_CALL_TIMEOUT},
    document::Resource,
    error::{Error, Result},
    global::Global,
    terminal, view,
    waiting::{self, ClusterGoal, Key, WorkGoal},
};

const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(50),
    most: Duration::from_secs(2),
};
const MAX_ATTEMPTS: u32 = 10;

#[derive(Args)]
pub(super) struct Apply {
    #[command(flatten)]
    desired: DesiredFlags,
    #[command(flatten)]
    wait_flags: WaitFlags,
    /// Say why, in the history of the revisions that this makes
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// Go ahead even if this prunes most of a Work's objects or of an owner's Works, takes a Work
    /// off most of its clusters, or takes it from another owner
    #[arg(short, long)]
    yes: bool,
    /// Have the broker check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl Apply {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        self.desired.check()?;
        let client = global.client()?;
        if let Some(name) = &self.desired.name {
            let applied = self.apply_named(&client, name).await?;
            let works = self.report_works(vec![applied])?;
            return self.wait_flags.wait_for_delivery(&client, works).await;
        }
        let resources = self
            .desired
            .read_whole(&client, global.workspace.as_deref())?;
        if resources.works.is_empty() && resources.sources.is_empty() && !self.desired.prune {
            return self.apply_clusters(&client, resources.clusters).await;
        }
        self.apply_folder(&client, resources).await
    }

    async fn apply_named(&self, client: &Client, name: &str) -> Result<v1::ApplyWorkResponse> {
        let NamedInput {
            mut current,
            manifests,
            from,
        } = self.desired.read_named(client, name).await?;
        let mut attempts = 0;
        loop {
            let (work, expected_version) =
                self.desired
                    .edit(current, from.clone(), name, client.workspace())?;
            let attempt = async |confirm| {
                let mut work = work.clone();
                work.spec
                    .get_or_insert_default()
                    .manifests
                    .clone_from(&manifests);
                let expected_version = expected_version.clone();
                let validate_only = self.dry_run;
                let request = v1::ApplyWorkRequest {
                    work: Some(work),
                    expected_version,
                    validate_only,
                    confirm,
                    message: self.message.clone().unwrap_or_default(),
                };
                client
                    .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                        api.works().apply_work(request).await
                    })
                    .await
            };
            attempts += 1;
            match with_confirmation(self.yes, attempt).await {
                Err(error) if error.is(Code::Aborted) && attempts < MAX_ATTEMPTS => {
                    tokio::time::sleep(RETRY_BACKOFF.full_jitter(attempts)).await;
                    current = existing_work(client, name).await?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn apply_folder(&self, client: &Client, resources: Resources) -> Result<()> {
        let attempt = async |confirm| {
            let request = v1::ApplyWorksRequest {
                works: resources.works.clone(),
                clusters: resources.clusters.clone(),
                sources: resources.sources.clone(),
                owner: self.desired.owner.clone().unwrap_or_default(),
                prune: self.desired.prune,
                workspace: client.workspace(),
                message: self.message.clone().unwrap_or_default(),
                expected_versions: Vec::new(),
                validate_only: self.dry_run,
                confirm,
            };
            client
                .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
                    api.works().apply_works(request).await
                })
                .await
        };
        let applied = with_confirmation(self.yes, attempt).await;
        let applied = applied.map_err(|error| with_origin(error, &resources))?;
        // The manifests may be large, and the wait long.
        drop(resources);

        for v1::AppliedCluster { cluster, outcome } in applied.clusters {
            self.report(&cluster.unwrap_or_default(), &outcome)?;
        }
        for v1::ApplySourceResponse { source, outcome } in applied.sources {
            let metadata = source.and_then(|source| source.metadata);
            let name = format!("source/{}", metadata.unwrap_or_default().name);
            terminal::say(&view::outcome(&name, &outcome, self.dry_run))?;
        }
        let works = self.report_works(applied.results)?;
        for pruned in &applied.pruned {
            let name = v1::Work::qualify(&pruned.name);
            terminal::say(&view::outcome(&name, "pruned", self.dry_run))?;
        }
        let start = Instant::now();
        self.wait_flags.wait_for_delivery(client, works).await?;
        self.wait_until_gone(client, applied.pruned, start).await
    }

    /// A silent cluster holds a deleted Work until it returns, and a held one until its hold ends.
    /// So `--skip-offline` and `--skip-held` wait for none.
    async fn wait_until_gone(
        &self,
        client: &Client,
        pruned: Vec<v1::Metadata>,
        start: Instant,
    ) -> Result<()> {
        let skips_any = self.wait_flags.skip_offline || self.wait_flags.skip_held;
        if !self.wait_flags.wait || skips_any || pruned.is_empty() {
            return Ok(());
        }
        let goals = pruned.into_iter().map(|work| {
            let key = Key {
                workspace: work.workspace,
                name: work.name,
            };
            (key, WorkGoal::Gone { uid: work.uid })
        });
        let timeout = self.wait_flags.timeout.saturating_sub(start.elapsed());
        waiting::wait_for::<v1::Work>(client, goals, timeout).await
    }

    fn report_works(&self, results: Vec<v1::ApplyWorkResponse>) -> Result<Vec<v1::Work>> {
        let mut works = Vec::new();
        for result in results {
            let v1::ApplyWorkResponse {
                work,
                outcome,
                warnings,
            } = result;
            let work = work.unwrap_or_default();
            for warning in &warnings {
                terminal::warn(&format!("{}: {warning}", work.qualified_name()));
            }
            self.report(&work, &outcome)?;
            // A wait says the same in its own course.
            if !self.wait_flags.wait
                && let Some(reason) = view::explain::blocked_reason(&work)
            {
                terminal::warn(&reason);
            }
            works.push(work);
        }
        Ok(works)
    }

    async fn apply_clusters(&self, client: &Client, clusters: Vec<v1::Cluster>) -> Result<()> {
        for (is_given, flag) in [
            (self.wait_flags.skip_offline, "--skip-offline"),
            (self.wait_flags.skip_held, "--skip-held"),
        ] {
            if is_given {
                return Err(Error::Usage(format!(
                    "{flag} is for Works, and the input holds Clusters"
                )));
            }
        }
        let attempt = async |confirm| {
            let clusters = clusters.clone();
            let validate_only = self.dry_run;
            let request = v1::ApplyClustersRequest {
                clusters,
                validate_only,
                confirm,
                ..Default::default()
            };
            client
                .call(async |api| api.clusters().apply_clusters(request).await)
                .await
        };
        let mut goals = Vec::new();
        for v1::AppliedCluster { cluster, outcome } in
            with_confirmation(self.yes, attempt).await?.results
        {
            let cluster = cluster.unwrap_or_default();
            self.report(&cluster, &outcome)?;
            let v1::Metadata {
                workspace, name, ..
            } = cluster.metadata.unwrap_or_default();
            goals.push((
                Key { workspace, name },
                ClusterGoal::State(ClusterState::Ready),
            ));
        }
        let WaitFlags { wait, timeout, .. } = self.wait_flags;
        if wait {
            waiting::wait_for::<v1::Cluster>(client, goals, timeout).await
        } else {
            Ok(())
        }
    }

    fn report(&self, resource: &impl Resource, outcome: &str) -> Result<()> {
        terminal::say(&view::outcome(
            &resource.qualified_name(),
            outcome,
            self.dry_run,
        ))
    }
}
