//! `ClusterService`.

mod edits;
mod facts;
mod watch;

use std::{collections::BTreeSet, sync::Arc};

use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};
use towline_common::model::{AtField, Invalid, names::Name, selector};
use towline_proto::v1::{self, cluster_service_server::ClusterService};

pub(super) use self::facts::add_facts_to_applied;
use self::{
    edits::TargetFields,
    facts::{Endpoint, add_facts, add_facts_if_readable},
    watch::{WatchedClusters, live_view},
};
use super::{
    paging,
    request::{Reply, authenticated, authenticated_for_status, expected_versions, optional, reply},
    streams::{self, Outbound},
    watch::Watch,
};
use crate::{
    agents::sessions::Sessions,
    auth::Caller,
    content::Forecaster,
    fleet::{
        Fleet, Tx,
        auth::approval::{approve_cluster, deny_cluster},
        cluster::{
            apply::{ClusterDraft, apply_clusters, label_clusters},
            remove::{Workloads, delete_cluster},
            settings::{configure_clusters, read_settings, taint_clusters},
            sharing::{accept_share, share_cluster, unshare_cluster},
        },
        model::error::DecisionError,
        records::Key,
        within,
    },
    state::{Intent, State},
};

pub(crate) struct ClusterApi {
    pub(crate) state: State,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) forecaster: Forecaster,
    pub(crate) stop: CancellationToken,
}

impl ClusterApi {
    /// Returns the cluster as the change left it, if it is still there.
    async fn change_cluster(
        &self,
        intent: Intent,
        key: Key,
        decide: impl FnOnce(&mut Tx, &Key) -> Result<(), DecisionError> + Send + 'static,
    ) -> Result<Option<v1::Cluster>, Status> {
        let sessions = self.sessions.clone();
        let written = self.state.write(intent, move |tx| {
            decide(tx, &key)?;
            Ok(live_view(&sessions, tx, &key))
        });
        Ok(self.with_facts(written.await?).await)
    }

    async fn with_facts(&self, mut changed: Option<v1::Cluster>) -> Option<v1::Cluster> {
        add_facts_if_readable(&self.state, Vec::from_iter(&mut changed)).await;
        changed
    }
}

#[tonic::async_trait]
impl ClusterService for ClusterApi {
    type WatchClustersStream = Outbound<v1::WatchClustersResponse>;

    async fn list_clusters(
        &self,
        request: Request<v1::ListClustersRequest>,
    ) -> Reply<v1::ListClustersResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let fleet = self.state.fleet();
        let workspace = caller.workspace(&self.state.fleet(), &request.workspace)?;
        let wanted = paging::label_selector(&request.label_selector)?;
        let after = paging::after(&request.page_token)?;
        let found = within(&fleet.clusters, &workspace, after)
            .filter(|(_, cluster)| selector::matches(&wanted, &cluster.meta.labels))
            .filter_map(|(key, _)| {
                Some((key.name.clone(), live_view(&self.sessions, &fleet, key)?))
            });
        // One more than a page shows whether there is another.
        let mut found: Vec<_> = found.take(paging::size(request.page_size) + 1).collect();
        let clusters = found.iter_mut().map(|(_, cluster)| cluster).collect();
        add_facts(&self.state, clusters, Endpoint::Omitted).await?;
        let (clusters, next_page_token) = paging::page(found.into_iter(), request.page_size);
        reply(v1::ListClustersResponse {
            clusters,
            next_page_token,
            resume_token: fleet.sequence.to_string(),
        })
    }

    async fn get_cluster(
        &self,
        request: Request<v1::GetClusterRequest>,
    ) -> Reply<v1::GetClusterResponse> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let fleet = self.state.fleet();
        fleet.cluster(&key)?;
        let mut cluster = live_view(&self.sessions, &fleet, &key);
        let status = cluster.as_mut().and_then(|it| it.status.as_mut());
        if let Some(facts) = status.and_then(|status| status.facts.as_mut())
            && let Some(platform) = fleet.platform(&key)
        {
            facts.apis = platform.apis();
        }
        add_facts(&self.state, Vec::from_iter(&mut cluster), Endpoint::Shown).await?;
        reply(v1::GetClusterResponse { cluster })
    }

    async fn watch_clusters(
        &self,
        request: Request<v1::WatchClustersRequest>,
    ) -> Reply<Self::WatchClustersStream> {
        let (caller, request) = authenticated_for_status(&self.state, &self.sessions, request)?;
        let watch = Watch {
            state: self.state.clone(),
            sessions: self.sessions.clone(),
            workspace: caller.workspace(&self.state.fleet(), &request.workspace)?,
            selector: paging::label_selector(&request.label_selector)?,
            name: optional(&request.name, Name::cluster).at("name")?,
            cursor: paging::sequence(&request.resume_token, "resumeToken")?,
            caller,
        };
        let watched = WatchedClusters {
            state: self.state.clone(),
            sessions: self.sessions.clone(),
            facts: self.state.facts().cursor(watch.cursor),
        };
        streams::spawn(&self.stop, |sink| watch.run(watched, sink))
    }

    async fn apply_clusters(
        &self,
        request: Request<v1::ApplyClustersRequest>,
    ) -> Reply<v1::ApplyClustersResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let draft = |(cluster, expected_version)| {
            Ok(ClusterDraft {
                expected_version,
                ..draft_cluster(&fleet, &caller, cluster, |invalid| invalid)?
            })
        };
        let versions = expected_versions(request.expected_versions, request.clusters.len())?;
        let drafts = request
            .clusters
            .into_iter()
            .zip(versions)
            .map(draft)
            .collect::<Result<Vec<_>, Status>>()?;
        let sessions = self.sessions.clone();
        let workspaces: BTreeSet<_> = drafts.iter().map(|it| it.key.workspace.clone()).collect();
        let drafts = Arc::new(drafts);
        let intent = caller.intent(request.validate_only);
        let written =
            self.forecaster
                .write_in(&workspaces, intent, request.confirm.into(), move |tx| {
                    let outcomes = apply_clusters(tx, &drafts, request.confirm.into())?;
                    let applied = |(draft, outcome): (&ClusterDraft, _)| v1::AppliedCluster {
                        cluster: live_view(&sessions, tx, &draft.key),
                        outcome: format!("{outcome}"),
                    };
                    Ok(drafts.iter().zip(outcomes).map(applied).collect())
                });
        let mut results: Vec<_> = written.await?;
        add_facts_to_applied(&self.state, &mut results).await;
        reply(v1::ApplyClustersResponse { results })
    }

    async fn label_cluster(
        &self,
        request: Request<v1::LabelClusterRequest>,
    ) -> Reply<v1::LabelClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fields = TargetFields {
            workspace: &request.workspace,
            name: &request.name,
            label_selector: &request.label_selector,
            expected_version: &request.expected_version,
        };
        let target = self.target(&caller, &fields)?;
        let intent = caller.intent(request.validate_only);
        let confirmed = request.confirm.into();
        let decide = self.decision(&target, |tx, keys| label_clusters(tx, keys, request));
        let written = self
            .forecaster
            .write_in([target.workspace()], intent, confirmed, decide);
        let edited = written.await?;
        reply(v1::LabelClusterResponse {
            cluster: self.with_facts(edited.named).await,
            edited: edited.selected,
        })
    }

    async fn configure_cluster(
        &self,
        request: Request<v1::ConfigureClusterRequest>,
    ) -> Reply<v1::ConfigureClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fields = TargetFields {
            workspace: &request.workspace,
            name: &request.name,
            label_selector: &request.label_selector,
            expected_version: &request.expected_version,
        };
        let target = self.target(&caller, &fields)?;
        let intent = caller.intent(request.validate_only);
        let confirmed = request.confirm.into();
        let decide = self.decision(&target, |tx, keys| configure_clusters(tx, keys, request));
        let written = self
            .forecaster
            .write_in([target.workspace()], intent, confirmed, decide);
        let edited = written.await?;
        reply(v1::ConfigureClusterResponse {
            cluster: self.with_facts(edited.named).await,
            edited: edited.selected,
        })
    }

    async fn taint_cluster(
        &self,
        request: Request<v1::TaintClusterRequest>,
    ) -> Reply<v1::TaintClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fields = TargetFields {
            workspace: &request.workspace,
            name: &request.name,
            label_selector: &request.label_selector,
            expected_version: &request.expected_version,
        };
        let target = self.target(&caller, &fields)?;
        let intent = caller.intent(request.validate_only);
        let decide = self.decision(&target, |tx, keys| taint_clusters(tx, keys, request));
        let edited = self.state.write(intent, decide).await?;
        reply(v1::TaintClusterResponse {
            cluster: self.with_facts(edited.named).await,
            edited: edited.selected,
        })
    }

    async fn approve_cluster(
        &self,
        request: Request<v1::ApproveClusterRequest>,
    ) -> Reply<v1::ApproveClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let cluster = self
            .change_cluster(intent, key, move |tx, key| {
                approve_cluster(tx, key, &request.expected_version)
            })
            .await?;
        reply(v1::ApproveClusterResponse { cluster })
    }

    async fn deny_cluster(
        &self,
        request: Request<v1::DenyClusterRequest>,
    ) -> Reply<v1::DenyClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        self.change_cluster(intent, key, move |tx, key| {
            deny_cluster(tx, key, &request.expected_version)
        })
        .await?;
        reply(v1::DenyClusterResponse {})
    }

    async fn delete_cluster(
        &self,
        request: Request<v1::DeleteClusterRequest>,
    ) -> Reply<v1::DeleteClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let changed = self.change_cluster(intent, key, move |tx, key| {
            delete_cluster(
                tx,
                key,
                workloads_of(request.purge),
                &request.expected_version,
            )
        });
        reply(v1::DeleteClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn share_cluster(
        &self,
        request: Request<v1::ShareClusterRequest>,
    ) -> Reply<v1::ShareClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let guest = Name::label(&request.guest_workspace).at("guestWorkspace")?;
        let account = request.service_account.parse().at("serviceAccount")?;
        let changed = self.change_cluster(intent, key, move |tx, key| {
            share_cluster(tx, key, &guest, account, &request.expected_version)
        });
        reply(v1::ShareClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn accept_cluster(
        &self,
        request: Request<v1::AcceptClusterRequest>,
    ) -> Reply<v1::AcceptClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let changed = self.change_cluster(intent, key, move |tx, key| {
            accept_share(tx, key, request.labels, &request.expected_version)
        });
        reply(v1::AcceptClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn unshare_cluster(
        &self,
        request: Request<v1::UnshareClusterRequest>,
    ) -> Reply<v1::UnshareClusterResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = caller.cluster_key(&self.state.fleet(), &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let guest = optional(&request.guest_workspace, Name::label).at("guestWorkspace")?;
        let unshare = move |tx: &mut Tx| {
            unshare_cluster(
                tx,
                &key,
                guest.as_ref(),
                workloads_of(request.purge),
                &request.expected_version,
            )
        };
        self.state.write(intent, unshare).await?;
        reply(v1::UnshareClusterResponse {})
    }
}

fn workloads_of(purge: bool) -> Workloads {
    if purge {
        Workloads::Purge
    } else {
        Workloads::Keep
    }
}

/// `locate` says where in the request a field of this Cluster is.
pub(super) fn draft_cluster(
    fleet: &Fleet,
    caller: &Caller,
    cluster: v1::Cluster,
    locate: impl Fn(Invalid) -> Invalid,
) -> Result<ClusterDraft, Status> {
    let metadata = cluster.metadata.unwrap_or_default();
    let settings = cluster.spec.map(read_settings).transpose();
    Ok(ClusterDraft {
        settings: settings.map_err(locate)?,
        key: caller.cluster_key(fleet, &metadata.workspace, &metadata.name)?,
        labels: metadata.labels,
        expected_version: String::new(),
    })
}
