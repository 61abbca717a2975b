//! Reconciles a RegisteredCluster: keeps its record on the broker, copies its status back, and
//! cleans up in order.

use std::time::Duration;

use kube::ResourceExt;
use towline_common::model::{
    AtField, Invalid,
    clock::parse_duration,
    names::{Labels, Name, check_labels},
    states::ClusterState,
};
use towline_proto::v1;

use super::{
    broker::{ABSENT_VERSION, call, find},
    context::Context,
    controller::{ACCEPTED, Outcome, READY, RESYNC_INTERVAL, Reconcile},
    directory::Destination,
    holds::{HELD, copy_holds, held_condition},
    import::{Import, check_image},
    problem::{Reason, Result},
    resources::{ClusterStatus, RegisteredCluster, Window},
    tenancy::{FORCE_ANNOTATION, TenantResource, is_ours, name_taken, set_finalizer},
};
use crate::{conditions::ConditionUpdate, finalizer::Presence, undeclared::refuse_undeclared};

const JOINED: &str = "Joined";

/// A cluster's record on the broker.
struct Found {
    metadata: v1::Metadata,
    spec: v1::ClusterSpec,
    status: v1::ClusterStatus,
}

impl From<v1::Cluster> for Found {
    fn from(cluster: v1::Cluster) -> Self {
        Self {
            metadata: cluster.metadata.unwrap_or_default(),
            spec: cluster.spec.unwrap_or_default(),
            status: cluster.status.unwrap_or_default(),
        }
    }
}

impl ClusterStatus {
    fn copy_from(&mut self, broker_status: &v1::ClusterStatus) {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        let facts = broker_status.facts.as_ref();
        let nodes = facts.and_then(|facts| facts.nodes);
        let resources = facts.and_then(|facts| facts.resources.as_ref());
        self.state = given(&broker_status.state);
        self.holds = copy_holds(&broker_status.holds);
        self.member_uid = given(&broker_status.member_uid);
        self.agent_version = given(&broker_status.agent_version);
        self.kubernetes_version = facts.and_then(|facts| given(&facts.kubernetes_version));
        self.claims = facts.map(|facts| facts.claims.clone());
        self.nodes = nodes.map(|nodes| nodes.total.into());
        self.ready_nodes = nodes.map(|nodes| nodes.ready.into());
        self.capacity = resources.map(|resources| resources.capacity.clone());
        self.allocatable = resources.map(|resources| resources.allocatable.clone());
    }
}

impl Reconcile for RegisteredCluster {
    const CONDITIONS: &[&str] = &[ACCEPTED, JOINED, READY, HELD];

    async fn reconcile(&self, context: &Context, status: &mut ClusterStatus) -> Result<Outcome> {
        // The facts stay as last known; a state would be a claim about now.
        status.state = None;
        status.holds = None;
        if self.metadata.deletion_timestamp.is_some() {
            return self.remove(context, status).await;
        }
        let ttl = self.check()?;
        let destination = context
            .directory
            .borrow()
            .destination(self.namespace_name(), status.record.as_ref())?;
        let broker_status = self.register(context, &destination, status).await?;
        status.copy_from(&broker_status);

        let accepted = format!(
            "registered in workspace {:?} on Hub {:?}",
            destination.workspace, destination.hub
        );
        let mut conditions = vec![
            ConditionUpdate::new(ACCEPTED, true, "Accepted", accepted),
            held_condition(&broker_status.holds),
        ];
        let import = Import {
            client: &context.client,
            destination: &destination,
            cluster: self,
        };
        if broker_status.member_uid.is_empty() {
            let command = import.issue(ttl).await?;
            let message = format!(
                "run the command in Secret {:?} against the cluster",
                import.secret_name()
            );
            conditions.extend(
                [JOINED, READY]
                    .map(|kind| ConditionUpdate::new(kind, false, "AwaitingImport", &message)),
            );
            status.import_secret = Some(import.secret_name());
            status.token_expire_time = Some(command.expiry.to_string());
            return Ok(Outcome {
                conditions,
                requeue_after: command.requeue_after,
            });
        }
        if status.import_secret.is_some() {
            import.withdraw().await?;
            status.import_secret = None;
            status.token_expire_time = None;
        }
        conditions.push(joined_condition(&broker_status));
        conditions.push(ready_condition(broker_status));
        Ok(Outcome {
            conditions,
            requeue_after: RESYNC_INTERVAL,
        })
    }
}

fn joined_condition(status: &v1::ClusterStatus) -> ConditionUpdate {
    if status.state == ClusterState::Pending {
        return ConditionUpdate::new(JOINED, false, &status.reason, &status.message);
    }
    let message = format!("its kube-system UID is {}", status.member_uid);
    ConditionUpdate::new(JOINED, true, "Joined", message)
}

fn ready_condition(status: v1::ClusterStatus) -> ConditionUpdate {
    match status.state.parse() {
        Ok(ClusterState::Ready) => {
            ConditionUpdate::new(READY, true, "Ready", "its agent is connected")
        }
        Ok(ClusterState::Unknown) => {
            ConditionUpdate::new(READY, None, status.reason, status.message)
        }
        _ => ConditionUpdate::new(READY, false, status.reason, status.message),
    }
}

async fn check_capacity(destination: &Destination) -> Result<()> {
    let clusters = destination.broker.cluster_counts().await?.values().sum();
    if destination.spec.has_room(clusters) {
        return Ok(());
    }
    let Destination { hub, workspace, .. } = destination;
    let problem =
        format!("Hub {hub:?}, where workspace {workspace:?} is, has reached its maxClusters");
    Err(Reason::NoRoom.because(format!("{problem}; raise it, or delete a cluster")))
}

impl RegisteredCluster {
    /// Returns the lifetime of a join token.
    fn check(&self) -> Result<Duration, Invalid> {
        let spec = &self.spec;
        refuse_undeclared("spec", &spec.undeclared)?;
        for (index, window) in spec.windows.iter().flatten().enumerate() {
            refuse_undeclared(&format!("spec.windows[{index}]"), &window.undeclared)?;
        }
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
        if let Some(image) = &spec.agent_image {
            check_image(image)?;
        }
        let ttl = parse_duration(spec.token_ttl.as_deref().unwrap_or("24h")).at("spec.tokenTtl")?;
        if !(Duration::from_secs(10)..=Duration::from_hours(720)).contains(&ttl) {
            return Err(Invalid::new("spec.tokenTtl", "must be from 10s to 720h"));
        }
        Ok(ttl)
    }

    async fn fetch(&self, destination: &Destination) -> Result<Option<Found>> {
        let request = v1::GetClusterRequest {
            workspace: destination.workspace.clone(),
            name: self.name_any(),
        };
        let answer = find(destination.broker.clusters().get_cluster(request)).await?;
        Ok(answer.and_then(|answer| answer.cluster).map(Found::from))
    }

    async fn register(
        &self,
        context: &Context,
        destination: &Destination,
        status: &mut ClusterStatus,
    ) -> Result<v1::ClusterStatus> {
        let labels = self.with_source(self.spec.labels.clone());
        let found = self.fetch(destination).await?;
        let mut capacity_guard = None;
        if let Some(found) = &found {
            if !is_ours(
                &found.metadata,
                self.namespace_name(),
                status.record.as_ref(),
            ) {
                return Err(name_taken("cluster", &found.metadata));
            }
            status.copy_from(&found.status);
        } else if destination.spec.max_clusters.is_some() {
            capacity_guard = Some(context.capacity_lock.lock().await);
            check_capacity(destination).await?;
        }
        set_finalizer(&context.client, self, Presence::Present).await?;
        let record = status.record.get_or_insert_with(|| destination.record());
        // Windows go first, so that they hold whatever a new label brings.
        let found = match found {
            Some(found) => Some(self.configure(destination, found).await?),
            None => None,
        };
        let current = match found {
            Some(found) if found.metadata.labels == labels => found,
            Some(found) => {
                self.write(destination, labels, found.metadata.resource_version)
                    .await?
            }
            None => {
                let created = self
                    .write(destination, labels, ABSENT_VERSION.into())
                    .await?;
                context.triggers.enqueue_hub(&destination.hub);
                created
            }
        };
        drop(capacity_guard);
        record.update_from(&current.metadata);
        Ok(current.status)
    }

    /// None leaves those that the cluster has.
    fn windows(&self) -> Option<Vec<v1::Window>> {
        let message = |window: &Window| v1::Window {
            cron: window.cron.clone(),
            duration: window.duration.clone(),
            time_zone: window.time_zone.clone().unwrap_or_default(),
        };
        Some(self.spec.windows.as_ref()?.iter().map(message).collect())
    }

    /// An apply with a spec would also replace the cluster's taints and vars.
    async fn configure(&self, destination: &Destination, found: Found) -> Result<Found> {
        let windows = self.windows().filter(|it| *it != found.spec.windows);
        let headroom = self
            .spec
            .headroom
            .clone()
            .filter(|it| *it != found.spec.headroom);
        if windows.is_none() && headroom.is_none() {
            return Ok(found);
        }
        let request = v1::ConfigureClusterRequest {
            workspace: destination.workspace.clone(),
            name: self.name_any(),
            windows: windows.map(|windows| v1::WindowList { windows }),
            headroom: headroom.map(|resources| v1::Headroom { resources }),
            expected_version: found.metadata.resource_version,
            ..Default::default()
        };
        let answer = call(destination.broker.clusters().configure_cluster(request)).await?;
        Ok(answer.cluster.unwrap_or_default().into())
    }

    async fn write(
        &self,
        destination: &Destination,
        labels: Labels,
        expected_version: String,
    ) -> Result<Found> {
        // A new record has its windows and its headroom from the start.
        let spec = (expected_version == ABSENT_VERSION).then(|| v1::ClusterSpec {
            windows: self.windows().unwrap_or_default(),
            headroom: self.spec.headroom.clone().unwrap_or_default(),
            ..Default::default()
        });
        let metadata = v1::Metadata {
            name: self.name_any(),
            workspace: destination.workspace.clone(),
            labels,
            ..Default::default()
        };
        let request = v1::ApplyClustersRequest {
            clusters: vec![v1::Cluster {
                metadata: Some(metadata),
                spec,
                status: None,
            }],
            expected_versions: vec![expected_version],
            confirm: self.is_confirmed(),
            validate_only: false,
        };
        let mut answer = call(destination.broker.clusters().apply_clusters(request))
            .await
            .map_err(|problem| self.with_confirm_hint(problem))?;
        let written = answer.results.pop().and_then(|result| result.cluster);
        Ok(written.unwrap_or_default().into())
    }

    /// The tokens go first, as one that outlived the record could make it anew. The finalizer goes
    /// last.
    async fn remove(&self, context: &Context, status: &mut ClusterStatus) -> Result<Outcome> {
        if !self.has_finalizer() {
            return Ok(Outcome::deleting(
                Self::CONDITIONS,
                "waiting for the finalizers of others",
            ));
        }
        let destination = context
            .directory
            .borrow()
            .destination(self.namespace_name(), status.record.as_ref())?;
        Import {
            client: &context.client,
            destination: &destination,
            cluster: self,
        }
        .withdraw()
        .await?;
        status.import_secret = None;
        status.token_expire_time = None;

        let ours = self.fetch(&destination).await?.filter(|found| {
            is_ours(
                &found.metadata,
                self.namespace_name(),
                status.record.as_ref(),
            )
        });
        if let Some(Found {
            metadata,
            status: broker_status,
            ..
        }) = ours
        {
            let purge = self.spec.purge && !self.is_forced() && self.check().is_ok();
            let remaining = if purge && broker_status.state == ClusterState::Removing {
                Some(broker_status)
            } else {
                let request = v1::DeleteClusterRequest {
                    workspace: destination.workspace.clone(),
                    name: self.name_any(),
                    purge,
                    expected_version: metadata.resource_version,
                    validate_only: false,
                };
                find(destination.broker.clusters().delete_cluster(request))
                    .await?
                    .and_then(|answer| answer.cluster?.status)
            };
            if let Some(broker_status) = remaining {
                status.copy_from(&broker_status);
                let message = format!(
                    "{}; to stop waiting, annotate this with {FORCE_ANNOTATION}=true",
                    broker_status.message
                );
                return Ok(Outcome::deleting(Self::CONDITIONS, &message));
            }
        }
        context.triggers.enqueue_hub(&destination.hub);
        set_finalizer(&context.client, self, Presence::Absent).await?;
        Ok(Outcome::deleting(Self::CONDITIONS, "deleted on the broker"))
    }
}
