//! Reconciles a RegisteredCluster: keeps its record on the broker, mirrors it, and cleans up in order.

use std::time::Duration;

use kube::ResourceExt;
use towline_common::model::{
    AtField, Invalid,
    clock::parse_duration,
    names::{Name, check_labels},
    states::ClusterState,
};
use towline_proto::v1;

use super::{
    Context,
    control::{ACCEPTED, READY, RESYNC, Reconciled, Report},
    directory::Place,
    import::{Import, check_image},
    link::{call, find},
    problem::{Reason, Result},
    resources::{ClusterStatus, RegisteredCluster},
    tenancy::{FORCE, Tenant, hold, is_ours, name_taken},
};
use crate::{conditions::Finding, undeclared::refuse_undeclared};

const JOINED: &str = "Joined";

type Found = (v1::Metadata, v1::ClusterStatus);

fn split(cluster: v1::Cluster) -> Found {
    (
        cluster.metadata.unwrap_or_default(),
        cluster.status.unwrap_or_default(),
    )
}

impl ClusterStatus {
    fn mirror(&mut self, seen: &v1::ClusterStatus) {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        let facts = seen.facts.as_ref();
        let (nodes, resources) = (
            facts.and_then(|facts| facts.nodes),
            facts.and_then(|facts| facts.resources.as_ref()),
        );
        self.state = given(&seen.state);
        self.member_uid = given(&seen.member_uid);
        self.agent_version = given(&seen.agent_version);
        self.kubernetes_version = facts.and_then(|facts| given(&facts.kubernetes_version));
        self.claims = facts.map(|facts| facts.claims.clone());
        self.nodes = nodes.map(|nodes| nodes.total.into());
        self.ready_nodes = nodes.map(|nodes| nodes.ready.into());
        self.capacity = resources.map(|resources| resources.capacity.clone());
        self.allocatable = resources.map(|resources| resources.allocatable.clone());
    }
}

impl Reconciled for RegisteredCluster {
    const CONDITIONS: &[&str] = &[ACCEPTED, JOINED, READY];

    async fn reconcile(&self, context: &Context, status: &mut ClusterStatus) -> Result<Report> {
        // The facts stay as last known; a state would be a claim about now.
        status.state = None;
        if self.metadata.deletion_timestamp.is_some() {
            return self.remove(context, status).await;
        }
        let ttl = self.check()?;
        let place = context
            .directory
            .borrow()
            .place(self.home(), status.record.as_ref())?;
        let seen = self.register(context, &place, status).await?;
        status.mirror(&seen);

        let accepted = format!(
            "registered in workspace {:?} on Hub {:?}",
            place.workspace, place.hub
        );
        let mut findings = vec![Finding::new(ACCEPTED, true, "Accepted", accepted)];
        let import = Import {
            client: &context.client,
            place: &place,
            cluster: self,
        };
        if seen.member_uid.is_empty() {
            let offer = import.offer(ttl).await?;
            let message = format!(
                "run the command in Secret {:?} against the cluster",
                import.secret_name()
            );
            findings.extend(
                [JOINED, READY].map(|kind| Finding::new(kind, false, "AwaitingImport", &message)),
            );
            (status.import_secret, status.token_expire_time) =
                (Some(import.secret_name()), Some(offer.expiry.to_string()));
            return Ok(Report {
                findings,
                again: offer.again,
            });
        }
        if status.import_secret.is_some() {
            import.withdraw().await?;
            (status.import_secret, status.token_expire_time) = (None, None);
        }
        findings.push(match seen.state == ClusterState::Pending {
            true => Finding::new(JOINED, false, &seen.reason, &seen.message),
            false => Finding::new(
                JOINED,
                true,
                "Joined",
                format!("its kube-system UID is {}", seen.member_uid),
            ),
        });
        findings.push(match seen.state.parse() {
            Ok(ClusterState::Ready) => Finding::new(READY, true, "Ready", "its agent is connected"),
            Ok(ClusterState::Unknown) => Finding::new(READY, None, seen.reason, seen.message),
            _ => Finding::new(READY, false, seen.reason, seen.message),
        });
        Ok(Report {
            findings,
            again: RESYNC,
        })
    }
}

impl RegisteredCluster {
    /// Returns the lifetime of a join token.
    fn check(&self) -> Result<Duration, Invalid> {
        let spec = &self.spec;
        refuse_undeclared("spec", &spec.undeclared)?;
        Name::label(&self.name_any()).at("metadata.name")?;
        check_labels(&spec.labels).at("spec.labels")?;
        if let Some(key) = spec
            .labels
            .keys()
            .find(|key| key.starts_with("towline.dev/"))
        {
            return Err(Invalid::new(
                "spec.labels",
                format!("{key:?} is Towline's own to set"),
            ));
        }
        spec.agent_image.as_deref().map(check_image).transpose()?;
        let ttl = parse_duration(spec.token_ttl.as_deref().unwrap_or("24h")).at("spec.tokenTtl")?;
        if !(Duration::from_secs(10)..=Duration::from_hours(720)).contains(&ttl) {
            return Err(Invalid::new("spec.tokenTtl", "must be from 10s to 720h"));
        }
        Ok(ttl)
    }

    async fn fetch(&self, place: &Place) -> Result<Option<Found>> {
        let request = v1::GetClusterRequest {
            workspace: place.workspace.clone(),
            name: self.name_any(),
        };
        Ok(find(place.link.clusters().get_cluster(request))
            .await?
            .and_then(|answer| answer.cluster)
            .map(split))
    }

    async fn register(
        &self,
        context: &Context,
        place: &Place,
        status: &mut ClusterStatus,
    ) -> Result<v1::ClusterStatus> {
        let (name, labels) = (self.name_any(), self.with_source(self.spec.labels.clone()));
        let found = self.fetch(place).await?;
        let mut turn = None;
        match &found {
            Some((metadata, _)) if !is_ours(metadata, self.home(), status.record.as_ref()) => {
                return Err(name_taken("cluster", metadata));
            }
            Some((_, seen)) => status.mirror(seen),
            None if place.spec.max_clusters.is_some() => {
                turn = Some(context.counting.lock().await);
                if !place
                    .spec
                    .has_room(place.link.census().await?.values().sum())
                {
                    let (hub, workspace) = (&place.hub, &place.workspace);
                    let problem = format!(
                        "Hub {hub:?}, where workspace {workspace:?} is, has reached its maxClusters"
                    );
                    return Err(
                        Reason::NoRoom.because(format!("{problem}; raise it, or delete a cluster"))
                    );
                }
            }
            None => {}
        }
        hold(&context.client, self, true).await?;
        let record = status.record.get_or_insert_with(|| place.record());
        let (metadata, seen) = match found {
            Some(found) if found.0.labels == labels => found,
            found => {
                let is_new = found.is_none();
                let version = found.map_or("0".into(), |(metadata, _)| metadata.resource_version);
                let metadata = v1::Metadata {
                    name: name.clone(),
                    workspace: place.workspace.clone(),
                    labels,
                    ..Default::default()
                };
                let request = v1::ApplyClustersRequest {
                    clusters: vec![v1::Cluster {
                        metadata: Some(metadata),
                        ..Default::default()
                    }],
                    expected_versions: vec![version],
                    confirm: self.is_confirmed(),
                    validate_only: false,
                };
                let answer = call(place.link.clusters().apply_clusters(request)).await;
                let written = answer
                    .map_err(|problem| self.advise(problem))?
                    .results
                    .pop();
                if is_new {
                    context.wake.hub(&place.hub);
                }
                split(
                    written
                        .and_then(|result| result.cluster)
                        .unwrap_or_default(),
                )
            }
        };
        drop(turn);
        record.note(&metadata);
        Ok(seen)
    }

    /// The tokens go first, as one that outlived the record could make it anew. The finalizer goes last.
    async fn remove(&self, context: &Context, status: &mut ClusterStatus) -> Result<Report> {
        if !self.is_held() {
            return Ok(Report::deleting(
                Self::CONDITIONS,
                "waiting for the finalizers of others",
            ));
        }
        let place = context
            .directory
            .borrow()
            .place(self.home(), status.record.as_ref())?;
        Import {
            client: &context.client,
            place: &place,
            cluster: self,
        }
        .withdraw()
        .await?;
        (status.import_secret, status.token_expire_time) = (None, None);

        let ours = self
            .fetch(&place)
            .await?
            .filter(|(found, _)| is_ours(found, self.home(), status.record.as_ref()));
        if let Some((metadata, seen)) = ours {
            let purge = self.spec.purge && !self.is_forced() && self.check().is_ok();
            let left = if purge && seen.state == ClusterState::Removing {
                Some(seen)
            } else {
                let request = v1::DeleteClusterRequest {
                    workspace: place.workspace.clone(),
                    name: self.name_any(),
                    purge,
                    expected_version: metadata.resource_version,
                    validate_only: false,
                };
                find(place.link.clusters().delete_cluster(request))
                    .await?
                    .and_then(|answer| answer.cluster?.status)
            };
            if let Some(seen) = left {
                status.mirror(&seen);
                let message = format!(
                    "{}; to stop waiting, annotate this with {FORCE}=true",
                    seen.message
                );
                return Ok(Report::deleting(Self::CONDITIONS, &message));
            }
        }
        context.wake.hub(&place.hub);
        hold(&context.client, self, false).await?;
        Ok(Report::deleting(Self::CONDITIONS, "deleted on the broker"))
    }
}
