//! `ClusterService`.

use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    names::{Labels, Name},
    selector,
    states::WatchStep,
};
use towline_proto::v1::{self, cluster_service_server::ClusterService};

use super::{
    Api, Outbound, Reply, expected_versions, paging, reply,
    watch::{Watch, Watched},
};
use crate::{
    fleet::{
        self, Fleet, Subject, Tx,
        clusters::{self, ClusterDraft},
        joining,
        records::{Key, Settings},
        settings, sharing, views, within,
    },
    state::Intent,
};

impl Api {
    fn cluster_view(&self, fleet: &Fleet, key: &Key) -> fleet::Result<v1::Cluster> {
        let heard = self
            .0
            .sessions
            .get(&key.host())
            .map(|session| session.last_heard().1);
        Ok(views::cluster(fleet, key, fleet.cluster(key)?, heard))
    }

    /// Without the large facts.
    fn cluster_summary(&self, fleet: &Fleet, key: &Key) -> Option<v1::Cluster> {
        let mut cluster = self.cluster_view(fleet, key).ok()?;
        if let Some(facts) = cluster
            .status
            .as_mut()
            .and_then(|status| status.facts.as_mut())
        {
            (facts.apis, facts.endpoint) = Default::default();
        }
        Some(cluster)
    }

    /// Returns the cluster as the change left it, if it is still there.
    async fn change_cluster(
        &self,
        intent: Intent,
        key: Key,
        decide: impl FnOnce(&mut Tx, &Key) -> fleet::Result<()> + Send + 'static,
    ) -> Result<Option<v1::Cluster>, Status> {
        let api = self.clone();
        self.0
            .ledger
            .write(intent, move |tx| {
                decide(tx, &key).map(|()| api.cluster_summary(tx, &key))
            })
            .await
    }
}

#[tonic::async_trait]
impl ClusterService for Api {
    type WatchClustersStream = Outbound<v1::WatchClustersResponse>;

    async fn list_clusters(
        &self,
        request: Request<v1::ListClustersRequest>,
    ) -> Reply<v1::ListClustersResponse> {
        let (caller, request) = self.open_status(request)?;
        let (fleet, workspace) = (
            self.0.ledger.fleet(),
            self.workspace(&caller, &request.workspace)?,
        );
        let wanted = paging::label_selector(&request.label_selector)?;
        let found = within(
            &fleet.clusters,
            &workspace,
            paging::after(&request.page_token)?,
        )
        .filter(|(_, cluster)| selector::matches(&wanted, &cluster.meta.labels))
        .filter_map(|(key, _)| Some((&key.name, self.cluster_summary(&fleet, key)?)));
        let (clusters, next_page_token) = paging::page(found, request.page_size);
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
        let (caller, request) = self.open_status(request)?;
        let key = self.cluster_key(&caller, &request.workspace, &request.name)?;
        reply(v1::GetClusterResponse {
            cluster: Some(self.cluster_view(&self.0.ledger.fleet(), &key)?),
        })
    }

    async fn watch_clusters(
        &self,
        request: Request<v1::WatchClustersRequest>,
    ) -> Reply<Self::WatchClustersStream> {
        let (caller, request) = self.open_status(request)?;
        let watch = Watch {
            workspace: self.workspace(&caller, &request.workspace)?,
            selector: paging::label_selector(&request.label_selector)?,
            name: (!request.name.is_empty())
                .then(|| Name::cluster(&request.name))
                .transpose()
                .at("name")?,
            cursor: paging::sequence(&request.resume_token, "resumeToken")?,
            caller,
        };
        self.stream(|sink| watch.run::<v1::Cluster>(self.clone(), sink))
    }

    async fn apply_clusters(
        &self,
        request: Request<v1::ApplyClustersRequest>,
    ) -> Reply<v1::ApplyClustersResponse> {
        let (caller, request) = self.open(request)?;
        let draft = |(cluster, expected_version): (v1::Cluster, _)| {
            let v1::Metadata {
                name,
                workspace,
                labels,
                ..
            } = cluster.metadata.unwrap_or_default();
            let settings = cluster.spec.map(Settings::read).transpose()?;
            Ok(ClusterDraft {
                key: self.cluster_key(&caller, &workspace, &name)?,
                labels,
                settings,
                expected_version,
            })
        };
        let versions = expected_versions(request.expected_versions, request.clusters.len())?;
        let drafts = request
            .clusters
            .into_iter()
            .zip(versions)
            .map(draft)
            .collect::<Result<Vec<_>, Status>>()?;
        let api = self.clone();
        let written = self
            .0
            .ledger
            .write(caller.intent(request.validate_only), move |tx| {
                let outcomes = clusters::apply(tx, &drafts, request.confirm)?;
                let applied = |(draft, outcome): (&ClusterDraft, _)| v1::AppliedCluster {
                    cluster: api.cluster_summary(tx, &draft.key),
                    outcome: format!("{outcome}"),
                };
                Ok(drafts.iter().zip(outcomes).map(applied).collect())
            });
        reply(v1::ApplyClustersResponse {
            results: written.await?,
        })
    }

    async fn label_cluster(
        &self,
        request: Request<v1::LabelClusterRequest>,
    ) -> Reply<v1::LabelClusterResponse> {
        let (caller, request) = self.open(request)?;
        let key = self.cluster_key(&caller, &request.workspace, &request.name)?;
        let changed =
            self.change_cluster(caller.intent(request.validate_only), key, move |tx, key| {
                let edit = ClusterDraft {
                    key: key.clone(),
                    labels: request.set,
                    settings: None,
                    expected_version: request.expected_version,
                };
                clusters::label(tx, edit, &request.remove, request.confirm)
            });
        reply(v1::LabelClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn configure_cluster(
        &self,
        request: Request<v1::ConfigureClusterRequest>,
    ) -> Reply<v1::ConfigureClusterResponse> {
        let (caller, request) = self.open(request)?;
        let key = self.cluster_key(&caller, &request.workspace, &request.name)?;
        let changed = self.change_cluster(caller.intent(request.validate_only), key, |tx, key| {
            settings::configure(tx, key, request)
        });
        reply(v1::ConfigureClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn taint_cluster(
        &self,
        request: Request<v1::TaintClusterRequest>,
    ) -> Reply<v1::TaintClusterResponse> {
        let (caller, request) = self.open(request)?;
        let key = self.cluster_key(&caller, &request.workspace, &request.name)?;
        let changed = self.change_cluster(caller.intent(request.validate_only), key, |tx, key| {
            settings::taint(tx, key, request)
        });
        reply(v1::TaintClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn approve_cluster(
        &self,
        request: Request<v1::ApproveClusterRequest>,
    ) -> Reply<v1::ApproveClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let cluster = self
            .change_cluster(intent, key, move |tx, key| {
                joining::approve(tx, key, &request.expected_version)
            })
            .await?;
        reply(v1::ApproveClusterResponse { cluster })
    }

    async fn deny_cluster(
        &self,
        request: Request<v1::DenyClusterRequest>,
    ) -> Reply<v1::DenyClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        self.change_cluster(intent, key, move |tx, key| {
            joining::deny(tx, key, &request.expected_version)
        })
        .await?;
        reply(v1::DenyClusterResponse {})
    }

    async fn delete_cluster(
        &self,
        request: Request<v1::DeleteClusterRequest>,
    ) -> Reply<v1::DeleteClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let changed = self.change_cluster(intent, key, move |tx, key| {
            clusters::delete(tx, key, request.purge, &request.expected_version)
        });
        reply(v1::DeleteClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn share_cluster(
        &self,
        request: Request<v1::ShareClusterRequest>,
    ) -> Reply<v1::ShareClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let guest = Name::label(&request.guest_workspace).at("guestWorkspace")?;
        let account = request.service_account.parse().at("serviceAccount")?;
        let changed = self.change_cluster(intent, key, move |tx, key| {
            sharing::share(tx, key, &guest, account, &request.expected_version)
        });
        reply(v1::ShareClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn accept_cluster(
        &self,
        request: Request<v1::AcceptClusterRequest>,
    ) -> Reply<v1::AcceptClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let changed = self.change_cluster(intent, key, move |tx, key| {
            sharing::accept(tx, key, request.labels, &request.expected_version)
        });
        reply(v1::AcceptClusterResponse {
            cluster: changed.await?,
        })
    }

    async fn unshare_cluster(
        &self,
        request: Request<v1::UnshareClusterRequest>,
    ) -> Reply<v1::UnshareClusterResponse> {
        let (caller, request) = self.open(request)?;
        let (key, intent) = (
            self.cluster_key(&caller, &request.workspace, &request.name)?,
            caller.intent(request.validate_only),
        );
        let guest = (!request.guest_workspace.is_empty())
            .then(|| Name::label(&request.guest_workspace))
            .transpose()
            .at("guestWorkspace")?;
        let unshare = move |tx: &mut Tx| {
            sharing::unshare(
                tx,
                &key,
                guest.as_ref(),
                request.purge,
                &request.expected_version,
            )
        };
        self.0.ledger.write(intent, unshare).await?;
        reply(v1::UnshareClusterResponse {})
    }
}

impl Watched for v1::Cluster {
    type Response = v1::WatchClustersResponse;

    fn key(subject: &Subject) -> Option<&Key> {
        if let Subject::Cluster(key) = subject {
            Some(key)
        } else {
            None
        }
    }

    fn names(fleet: &Fleet, workspace: &Name) -> Vec<Name> {
        within(&fleet.clusters, workspace, Name::default())
            .map(|(key, _)| key.name.clone())
            .collect()
    }

    fn labels<'a>(fleet: &'a Fleet, key: &Key) -> Option<&'a Labels> {
        fleet.clusters.get(key).map(|cluster| &cluster.meta.labels)
    }

    fn respond(
        api: &Api,
        fleet: &Fleet,
        step: WatchStep,
        key: Option<&Key>,
        resume_token: String,
    ) -> Self::Response {
        let cluster = key.map(|key| {
            let whole = (step == WatchStep::Changed)
                .then(|| api.cluster_summary(fleet, key))
                .flatten();
            whole.unwrap_or_else(|| Self {
                metadata: views::name_only(key),
                ..Self::default()
            })
        });
        v1::WatchClustersResponse {
            r#type: step.to_string(),
            cluster,
            resume_token,
        }
    }
}
