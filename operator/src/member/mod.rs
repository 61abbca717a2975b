//! `towline-operator member`: keeps an agent installed for each `Agent` resource.

mod checks;
mod cluster;
mod health;
mod install;
mod objects;
mod remove;
mod resource;
mod secrets;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::Timestamp,
};
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use towline_common::{
    kubernetes::OpenError,
    model::crypto::sha256,
    runtime::{backoff::Backoff, server::Monitor},
};

use self::{
    cluster::{Cluster, RequestError, call},
    resource::{AGENT_LABEL, Agent, AgentStatus, RelatedResource},
};
use crate::{
    conditions::{ConditionUpdate, merge_conditions},
    finalizer::{self, Presence},
};

/// Secrets and Leases are read at this pace, not watched: a watch would need the right to list
/// every Secret.
const RECHECK_INTERVAL: Backoff = Backoff {
    first: Duration::from_secs(10),
    most: Duration::from_secs(10),
};
const RETRY_DELAY: Backoff = Backoff {
    first: Duration::from_secs(3),
    most: Duration::from_secs(3),
};

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![Agent::crd()]
}

/// What the reconciles of all Agent resources share.
struct Operator {
    /// Where the Agent resources and the agents' pods are.
    local: Cluster,
    /// Holds the Secrets that Agent resources name.
    namespace: String,
    default_image: String,
    /// When the nodes were last counted, and the replicas that suit them.
    default_replicas: Mutex<Option<(Instant, u32)>>,
    /// By the name of the Agent. A reconciliation takes its own out, and puts it back.
    caches: Mutex<HashMap<String, AgentCache>>,
    reconciliations: Counter,
    failures: Counter,
}

/// Saves requests; losing it changes nothing else.
#[derive(Default)]
struct AgentCache {
    applied: HashMap<RelatedResource, LastApplied>,
    /// A hosted agent's member, and the digest of the kubeconfig that leads there.
    member: Option<([u8; 32], Cluster)>,
}

/// An object needs no apply while its manifest and its live version are still these.
#[derive(PartialEq)]
struct LastApplied {
    manifest_digest: [u8; 32],
    resource_version: Option<String>,
}

impl AgentCache {
    async fn member(&mut self, kubeconfig: &str) -> Result<Cluster, OpenError> {
        let digest = sha256(kubeconfig.as_bytes());
        if let Some((_, member)) = self.member.as_ref().filter(|(known, _)| *known == digest) {
            return Ok(member.clone());
        }
        let member = Cluster::of_kubeconfig(kubeconfig).await?;
        self.member = Some((digest, member.clone()));
        Ok(member)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the controller for Agent resources has stopped")]
pub(crate) struct Stopped;

pub(crate) async fn run(
    client: Client,
    monitor: Monitor,
    namespace: &str,
    default_image: &str,
) -> Result<(), Stopped> {
    let counter = |name, help| monitor.metric(name, help, Counter::default());
    let operator = Operator {
        local: Cluster(client.clone()),
        namespace: namespace.into(),
        default_image: default_image.into(),
        default_replicas: Mutex::default(),
        caches: Mutex::default(),
        reconciliations: counter(
            "agent_reconciliations",
            "Times that an Agent resource was reconciled",
        ),
        failures: counter(
            "agent_reconciliation_failures",
            "Reconciliations whose outcome could not be recorded",
        ),
    };
    monitor.block("agents", "installing the CRD");
    while let Err(error) = operator.install_crd().await {
        if monitor.block("agents", error.to_string()) {
            tracing::warn!("{error}");
        }
        tokio::time::sleep(RETRY_DELAY.half_jitter(1)).await;
    }
    monitor.unblock("agents");

    let owner = |deployment: Deployment| {
        deployment
            .labels()
            .get(AGENT_LABEL)
            .map(|name| ObjectRef::new(name))
    };
    Controller::new(operator.agents(), watcher::Config::default())
        .watches(
            Api::all(client),
            watcher::Config::default().labels(AGENT_LABEL),
            owner,
        )
        .run(reconcile, error_policy, Arc::new(operator))
        .for_each(async |outcome| {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                tracing::warn!("a watch failed, and will be opened again: {error}");
            }
        })
        .await;
    Err(Stopped)
}

async fn reconcile(agent: Arc<Agent>, operator: Arc<Operator>) -> Result<Action, RequestError> {
    operator.reconciliations.inc();
    let name = agent.name_any();
    let mut agent = Agent::clone(&agent);
    let mut cache = operator.caches.lock().remove(&name).unwrap_or_default();
    if let Some(since) = agent.metadata.deletion_timestamp.clone() {
        let is_gone = operator.remove(&mut agent, since.0).await?;
        return Ok(if is_gone {
            Action::await_change()
        } else {
            Action::requeue(RETRY_DELAY.half_jitter(1))
        });
    }
    let outcome = operator.install(&mut agent, &mut cache).await;
    operator.caches.lock().insert(name, cache);
    let is_healthy = outcome?;
    let delay = if is_healthy {
        RECHECK_INTERVAL
    } else {
        RETRY_DELAY
    };
    Ok(Action::requeue(delay.half_jitter(1)))
}

fn error_policy(agent: Arc<Agent>, error: &RequestError, operator: Arc<Operator>) -> Action {
    // A conflict only says that a newer version of the resource is on its way.
    if error.code != 409 {
        operator.failures.inc();
        tracing::warn!(agent = agent.name_any(), "{error}");
    }
    Action::requeue(RETRY_DELAY.half_jitter(1))
}

impl Operator {
    fn agents(&self) -> Api<Agent> {
        Api::all(self.local.0.clone())
    }

    /// Helm never upgrades a CRD, so the operator does. One that may not goes on with the CRD that
    /// is there.
    async fn install_crd(&self) -> Result<(), RequestError> {
        let refusal = match self.local.apply(&json!(Agent::crd())).await {
            Ok(_) => None,
            Err(error) if error.code == 403 => Some(error),
            Err(error) => return Err(error),
        };
        let agents = self.agents();
        let listed = call(
            "list Agent resources",
            agents.list(&ListParams::default().limit(1)),
        )
        .await;
        match (listed, refusal) {
            (Err(absent), Some(refusal)) if absent.code == 404 => Err(refusal),
            (Ok(_), Some(refusal)) => {
                tracing::warn!("using the CRD as it is: {refusal}");
                Ok(())
            }
            (Ok(_), None) => Ok(()),
            (Err(error), _) => Err(error),
        }
    }

    /// Writes the status if it has changed, and only over the version of the resource that it was
    /// decided from.
    async fn set_status(&self, agent: &mut Agent, status: AgentStatus) -> Result<(), RequestError> {
        if agent.status.as_ref() != Some(&status) {
            let version = agent.resource_version();
            let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
            let api = self.agents();
            let name = agent.name_any();
            let params = PatchParams::default();
            *agent = call(
                "write the status",
                api.patch_status(&name, &params, &Patch::Merge(patch)),
            )
            .await?;
        }
        Ok(())
    }

    async fn report(
        &self,
        agent: &mut Agent,
        conditions: Vec<ConditionUpdate>,
    ) -> Result<(), RequestError> {
        let earlier = agent.recorded_status();
        let generation = agent.metadata.generation;
        for update in &conditions {
            let ConditionUpdate {
                kind,
                reason,
                message,
                ..
            } = update;
            let is_unchanged = earlier
                .conditions
                .iter()
                .any(|old| old.type_ == *kind && old.reason == *reason);
            if !is_unchanged {
                tracing::info!(
                    agent = agent.name_any(),
                    condition = kind,
                    reason,
                    "{message}"
                );
            }
        }
        let conditions = merge_conditions(
            &earlier.conditions,
            conditions,
            generation,
            Timestamp::now(),
        );
        self.set_status(
            agent,
            AgentStatus {
                conditions,
                observed_generation: generation,
                ..earlier
            },
        )
        .await
    }

    async fn set_finalizer(&self, agent: &mut Agent, wanted: Presence) -> Result<(), RequestError> {
        if let Some(patch) = finalizer::patch(&agent.metadata, resource::FINALIZER, wanted) {
            let api = self.agents();
            let name = agent.name_any();
            let params = PatchParams::default();
            *agent = call(
                "write the finalizers",
                api.patch(&name, &params, &Patch::Merge(patch)),
            )
            .await?;
        }
        Ok(())
    }
}
