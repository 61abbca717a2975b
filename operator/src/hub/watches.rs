//! Watches each bound workspace on its broker, and has the resources reconciled whose records
//! change.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;
use towline_common::{model::states::WatchEventType, runtime::backoff::Backoff};
use towline_proto::v1;

use super::{
    broker::{BrokerClient, call},
    context::Context,
    problem::{Reason, Result},
    resources::{RegisteredCluster, Work, WorkspaceBinding},
};

const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(15),
};

/// Keeps one task for each workspace whose Hub is connected, and replaces it when that connection
/// is.
pub(super) async fn workspaces(context: Arc<Context>) {
    let mut directory = context.directory.subscribe();
    let mut tasks: BTreeMap<String, (BrokerClient, AbortOnDropHandle<()>)> = BTreeMap::new();
    loop {
        let now = directory.borrow_and_update().clone();
        let mut earlier = std::mem::take(&mut tasks);
        for (workspace, binding) in &now.bindings {
            let Some(hub) = &binding.hub else { continue };
            let Ok((_, broker)) = now.broker_of(hub) else {
                continue;
            };
            let running = earlier.remove(workspace).filter(|(old, _)| old == broker);
            let task = match running {
                Some(task) => task,
                None => {
                    let watcher = WorkspaceWatcher {
                        context: context.clone(),
                        hub: hub.clone(),
                        workspace: workspace.clone(),
                    };
                    let handle = AbortOnDropHandle::new(tokio::spawn(watcher.run(broker.clone())));
                    (broker.clone(), handle)
                }
            };
            tasks.insert(workspace.clone(), task);
        }
        // This ends the tasks that are no longer wanted.
        drop(earlier);
        if directory.changed().await.is_err() {
            return;
        }
    }
}

/// Turns the changes in one workspace into triggers.
struct WorkspaceWatcher {
    context: Arc<Context>,
    hub: String,
    workspace: String,
}

impl WorkspaceWatcher {
    async fn run(self, shared: BrokerClient) {
        let mut failures = 0;
        loop {
            let start = Instant::now();
            let Err(problem) = self.watch(&shared).await;
            failures = if start.elapsed() > RETRY_BACKOFF.most {
                1
            } else {
                failures + 1
            };
            tracing::debug!(
                hub = self.hub,
                workspace = self.workspace,
                "the watch ended: {problem}"
            );
            // The Hub finds out whether the broker is away, and then no resource goes on showing an
            // old Ready.
            self.context.triggers.enqueue_hub(&self.hub);
            // The binding makes the workspace again, if that is what has gone.
            self.context
                .triggers
                .enqueue::<WorkspaceBinding>(None, Some(&self.workspace));
            tokio::time::sleep(RETRY_BACKOFF.half_jitter(failures)).await;
        }
    }

    /// On a connection of its own, because a broker limits the streams of one and calls must not
    /// wait behind watches.
    async fn watch(&self, shared: &BrokerClient) -> Result<Infallible> {
        let broker = BrokerClient::dial(shared.access().clone()).await?;
        let workspace = &self.workspace;
        let request = v1::WatchWorksRequest {
            workspace: workspace.clone(),
            ..Default::default()
        };
        let works = call(broker.works().watch_works(request)).await?;
        let request = v1::WatchClustersRequest {
            workspace: workspace.clone(),
            ..Default::default()
        };
        let clusters = call(broker.clusters().watch_clusters(request)).await?;
        let works = self.relay::<Work, _>(works, |step| {
            (step.r#type, step.work.and_then(|work| work.metadata))
        });
        let clusters = self.relay::<RegisteredCluster, _>(clusters, |step| {
            (
                step.r#type,
                step.cluster.and_then(|cluster| cluster.metadata),
            )
        });
        tokio::select! {
            ended = works => ended,
            ended = clusters => ended,
        }
    }

    async fn relay<K: 'static, M>(
        &self,
        mut steps: Streaming<M>,
        read: impl Fn(M) -> (String, Option<v1::Metadata>),
    ) -> Result<Infallible> {
        let mut synced = false;
        while let Some(step) = steps.message().await? {
            let (kind, record) = read(step);
            synced = kind == WatchEventType::Synced || (synced && kind != WatchEventType::Reset);
            // Synced names nothing and so triggers all, which covers what was deleted while nobody
            // watched.
            if synced
                && let Some(binding) = self
                    .context
                    .directory
                    .borrow()
                    .bindings
                    .get(&self.workspace)
            {
                for namespace in &binding.namespaces {
                    self.context
                        .triggers
                        .enqueue::<K>(Some(namespace), record.as_ref().map(|record| &*record.name));
                }
            }
        }
        Err(Reason::BrokerUnreachable.because("the broker closed the stream"))
    }
}
