//! An agent with the real link and no cluster, for the benchmark. It checks each bundle and reports
//! it Healthy, with all of its checks passed.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use clap::Parser;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_stream::StreamExt;
use tonic::transport::Channel;
use towline_common::{
    model::{
        bundle::PackedBundle,
        manifest::ObjectId,
        states::{AssignmentState, Capability, CheckState},
    },
    runtime::server::Monitor,
};
use towline_proto::v1::{self, agent_service_client::AgentServiceClient, question::Errand};

use crate::{
    blockers,
    error::AgentError,
    executor::serve_query,
    freezes::Freezes,
    identity::{Credential, Identity, Membership},
    link::{
        BrokerClient,
        interfaces::{Connection, IdentityStore, SessionHandler},
    },
    member::ApiError,
    metrics::Metrics,
    options::Options,
    reports::Reports,
    work::{BatchKind, WorkKey},
};

static FROZEN_AGENTS: AtomicUsize = AtomicUsize::new(0);

/// How many of this process's simulated agents had a freeze in the last list that they got.
pub fn frozen_agents() -> usize {
    FROZEN_AGENTS.load(Ordering::Relaxed)
}

/// A handle on one simulated agent.
#[derive(Clone)]
pub struct Simulated(Arc<State>);

struct State {
    name: String,
    options: Options,
    monitor: Monitor,
    identity: Mutex<Identity>,
    reports: Arc<Reports>,
    works: Mutex<HashMap<WorkKey, Held>>,
    incoming: Mutex<HashMap<WorkKey, Incoming>>,
    freezes: Mutex<Freezes>,
    cut: Notify,
}

impl Drop for State {
    fn drop(&mut self) {
        self.obey(Vec::new());
    }
}

/// A directive whose bundle is still arriving.
struct Incoming {
    directive: v1::Directive,
    bundle: Vec<u8>,
}

struct Held {
    work: v1::HeldWork,
    objects: Vec<ObjectId>,
}

impl Simulated {
    pub fn joining(name: &str, token: &str, brokers: &[SocketAddr]) -> Result<Self, AgentError> {
        Self::new(name, brokers, Some(token), Identity::default())
    }

    /// With a certificate, its key and the CA to trust, in PEM.
    pub fn joined(name: &str, pems: [&str; 3], broker: SocketAddr) -> Result<Self, AgentError> {
        let [certificate, key, ca_bundle] = pems.map(String::from);
        let credential = Some(Credential {
            certificate,
            key,
            ca_bundle,
            fallback: None,
            membership: Membership::default(),
        });
        Self::new(
            name,
            &[broker],
            None,
            Identity {
                credential,
                request: None,
            },
        )
    }

    fn new(
        name: &str,
        brokers: &[SocketAddr],
        token: Option<&str>,
        identity: Identity,
    ) -> Result<Self, AgentError> {
        let mut arguments = vec!["towline-agent".into(), format!("--cluster-name={name}")];
        for address in brokers {
            arguments.push(format!("--broker={address}"));
        }
        if let Some(token) = token {
            arguments.push(format!("--join-token={token}"));
        }
        let options = Options::try_parse_from(arguments)?;
        let monitor = Monitor::default();
        let reports = Arc::new(Reports::default());
        monitor.block(blockers::BROKER, "connecting");
        reports.set_api_health(v1::ApiHealth {
            ready: true,
            ..Default::default()
        });
        reports.set_facts(facts());
        Ok(Self(Arc::new(State {
            name: name.into(),
            options,
            monitor,
            identity: Mutex::new(identity),
            reports,
            works: Mutex::default(),
            incoming: Mutex::default(),
            freezes: Mutex::default(),
            cut: Notify::new(),
        })))
    }

    pub fn is_connected(&self) -> bool {
        self.0.monitor.is_ready()
    }

    /// Drops its connection, and dials again at once.
    pub fn cut(&self) {
        self.0.cut.notify_one();
    }

    /// Ends only with an error that waiting cannot cure.
    pub async fn run(self) -> Result<(), AgentError> {
        let state = &*self.0;
        let identity = state.identity.lock().clone();
        let metrics = Metrics::new(&state.monitor);
        let mut link = BrokerClient {
            options: &state.options,
            monitor: &state.monitor,
            identity_store: state,
            member_uid: &state.name,
            reports: state.reports.clone(),
            metrics: &metrics,
            identity,
        };
        loop {
            let credential = link.join().await?;
            tokio::select! {
                () = link.serve(credential, state) => {}
                () = state.cut.notified() => {}
            }
        }
    }
}

/// What a plain cluster serves: each API version, with its kinds.
const APIS: [(&str, &str); 18] = [
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    (
        "apps/v1",
        "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    ),
    ("authentication.k8s.io/v1", "SelfSubjectReview TokenReview"),
    (
        "authorization.k8s.io/v1",
        "SelfSubjectAccessReview SubjectAccessReview",
    ),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("coordination.k8s.io/v1", "Lease"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("networking.k8s.io/v1", "Ingress IngressClass NetworkPolicy"),
    ("node.k8s.io/v1", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget"),
    (
        "rbac.authorization.k8s.io/v1",
        "ClusterRole ClusterRoleBinding Role RoleBinding",
    ),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    (
        "storage.k8s.io/v1",
        "CSIDriver CSINode StorageClass VolumeAttachment",
    ),
    (
        "v1",
        "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim \
            Pod ResourceQuota Secret Service ServiceAccount",
    ),
];

/// Those of a plain cluster.
fn facts() -> v1::ClusterFacts {
    let apis = APIS.iter().map(|(group_version, kinds)| v1::ServedApi {
        group_version: (*group_version).into(),
        kinds: kinds.split(' ').map(String::from).collect(),
    });
    let amounts = || {
        [("cpu", "48"), ("memory", "192Gi"), ("pods", "330")]
            .map(|(name, it)| (name.into(), it.into()))
            .into()
    };
    v1::ClusterFacts {
        kubernetes_version: "v1.33.0".into(),
        claims: [("region".into(), "simulated".into())].into(),
        nodes: Some(v1::Nodes { total: 3, ready: 3 }),
        resources: Some(v1::ClusterResources {
            capacity: amounts(),
            allocatable: amounts(),
            allocated: amounts(),
            pending: [].into(),
        }),
        apis: apis.collect(),
        ..Default::default()
    }
}

/// With no cluster there is nothing to look up, or to try a directive on.
fn answer(question: v1::Question, installed: &[WorkKey]) -> v1::Answer {
    match question.errand {
        Some(Errand::InstallCheck(check)) => v1::Answer {
            is_installed: WorkKey::parse(&check.workspace, &check.name)
                .is_some_and(|work| installed.contains(&work)),
            ..Default::default()
        },
        Some(Errand::ImageQuery(_)) => v1::Answer::default(),
        _ => v1::Answer {
            error: "its agent is simulated, and has no cluster".into(),
            ..Default::default()
        },
    }
}

/// None if the bundle is damaged.
fn objects_in(directive: &v1::Directive, bundle: Vec<u8>) -> Option<Vec<ObjectId>> {
    let packed = PackedBundle {
        digest: directive.digest.parse().ok()?,
        bytes: bundle.into(),
    };
    let spec = packed.unpack().ok()?.spec?;
    let id_of = |text: &String| {
        let manifest = serde_json::from_str(text).ok()?;
        ObjectId::of(&manifest, &spec.default_namespace).ok()
    };
    spec.manifests.iter().map(id_of).collect()
}

impl State {
    /// Returns the transfer that this chunk completes, if it does.
    fn add_chunk(&self, key: &WorkKey, chunk: &v1::Chunk) -> Option<Incoming> {
        let mut incoming = self.incoming.lock();
        if chunk.cancelled {
            incoming.remove(key);
        }
        incoming.get_mut(key)?.bundle.extend_from_slice(&chunk.data);
        if chunk.last {
            incoming.remove(key)
        } else {
            None
        }
    }

    fn hold_as_healthy(&self, key: WorkKey, directive: v1::Directive, objects: Vec<ObjectId>) {
        let v1::Directive {
            workspace,
            name,
            sequence,
            digest,
            revision,
            tombstone,
            soak,
            ..
        } = directive;
        let checks = soak.into_iter().flat_map(|soak| soak.checks);
        let passed = |check: v1::Check| v1::CheckResult {
            name: check.name,
            state: CheckState::Passed.to_string(),
            ..Default::default()
        };
        let state = AssignmentState::Healthy.to_string();
        let object = |id: ObjectId| v1::ObjectStatus {
            group: id.group,
            kind: id.kind,
            namespace: id.namespace,
            name: id.name,
            state: state.clone(),
            ..Default::default()
        };
        let status = v1::AssignmentStatus {
            revision,
            digest: digest.clone(),
            total_objects: objects.len() as u32,
            healthy_objects: objects.len() as u32,
            objects: objects.iter().cloned().map(object).collect(),
            checks: checks.map(passed).collect(),
            state,
            ..Default::default()
        };
        let report = if tombstone.is_some() {
            key.removal_report(sequence, status)
        } else {
            key.report(sequence, status)
        };
        self.reports.set_work(&key, &report);
        self.works.lock().insert(
            key,
            Held {
                work: v1::HeldWork {
                    workspace,
                    name,
                    sequence,
                    digest,
                    revision,
                },
                objects,
            },
        );
    }
}

impl SessionHandler for State {
    fn held(&self) -> Vec<v1::HeldWork> {
        self.works
            .lock()
            .values()
            .map(|held| held.work.clone())
            .collect()
    }

    fn obeyed(&self) -> Vec<v1::FreezeOrder> {
        self.freezes.lock().orders(Instant::now())
    }

    fn obey(&self, orders: Vec<v1::FreezeOrder>) {
        let mut freezes = self.freezes.lock();
        if freezes.list.is_empty() && !orders.is_empty() {
            FROZEN_AGENTS.fetch_add(1, Ordering::Relaxed);
        } else if !freezes.list.is_empty() && orders.is_empty() {
            FROZEN_AGENTS.fetch_sub(1, Ordering::Relaxed);
        }
        *freezes = Freezes::received(orders, "");
    }

    /// It repairs nothing, so a thaw need not wait.
    fn obey_with_batch(&self, orders: Vec<v1::FreezeOrder>) {
        self.obey(orders);
    }

    fn announce(&self, directives: Vec<v1::Directive>, kind: BatchKind) {
        let mut incoming = self.incoming.lock();
        if kind == BatchKind::First {
            incoming.clear();
        }
        for directive in directives {
            let Some(key) = WorkKey::parse(&directive.workspace, &directive.name) else {
                continue;
            };
            let held_objects = self
                .works
                .lock()
                .get(&key)
                .filter(|held| held.work.digest == directive.digest)
                .map(|held| held.objects.clone());
            let earlier = incoming.remove(&key);
            if let Some(objects) = held_objects {
                self.hold_as_healthy(key, directive, objects);
            } else if directive.tombstone.is_some() {
                self.hold_as_healthy(key, directive, Vec::new());
            } else {
                let bundle = match earlier {
                    Some(earlier) if earlier.directive.digest == directive.digest => earlier.bundle,
                    _ => Vec::new(),
                };
                incoming.insert(key, Incoming { directive, bundle });
            }
        }
    }

    fn receive(&self, chunk: v1::Chunk) {
        if let Some(key) = WorkKey::parse(&chunk.workspace, &chunk.name)
            && let Some(Incoming { directive, bundle }) = self.add_chunk(&key, &chunk)
            && let Some(objects) = objects_in(&directive, bundle)
        {
            self.hold_as_healthy(key, directive, objects);
        }
    }

    fn removals_recorded(&self, reports: &[v1::WorkReport]) {
        let mut works = self.works.lock();
        for report in reports {
            let Some(key) = WorkKey::parse(&report.workspace, &report.name) else {
                continue;
            };
            let held = works.get(&key);
            if held.is_some_and(|held| held.work.sequence == report.sequence) {
                works.remove(&key);
                self.reports.forget(&key);
            }
        }
    }

    fn answer_summons(
        &self,
        summons: v1::Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>> {
        if summons.capability != Capability::Query {
            return None;
        }
        let works = self.works.lock();
        let installed = works.iter().filter(|(_, held)| !held.objects.is_empty());
        let installed: Vec<_> = installed.map(|(key, _)| key.clone()).collect();
        let respond = move |question| std::future::ready(answer(question, &installed));
        let channel = connection.channel.clone();
        Some(Box::pin(serve_query(channel, summons.ticket, respond)))
    }

    /// Holds the stream open as an agent with nothing to export does.
    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible> {
        let hello = v1::SyncServicesRequest {
            session,
            ..Default::default()
        };
        let nothing = v1::SyncServicesRequest {
            complete: true,
            ..Default::default()
        };
        Box::pin(async move {
            let outbound = tokio_stream::iter([hello, nothing]).chain(tokio_stream::pending());
            if let Ok(mut inbound) = AgentServiceClient::new(channel)
                .sync_services(outbound)
                .await
            {
                while let Ok(Some(_)) = inbound.get_mut().message().await {}
            }
            std::future::pending().await
        })
    }
}

impl IdentityStore for State {
    fn save<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<(), ApiError>> {
        *self.identity.lock() = identity.clone();
        Box::pin(std::future::ready(Ok(())))
    }

    fn is_leading(&self) -> bool {
        true
    }
}
