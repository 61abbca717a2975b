//! One pass over a living Agent: check it, gather what it names, apply it, and say how it is.

use std::time::{Duration, Instant};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use towline_common::{
    kubernetes::OpenError,
    model::{Invalid, crypto::sha256, text::count, token::JoinToken},
};

use super::{
    AgentCache, LastApplied, Operator, checks,
    cluster::{Cluster, RequestError},
    health,
    objects::{self, ResolvedInputs},
    resource::*,
    secrets::{SecretError, SecretInput},
};
use crate::{conditions::ConditionUpdate, finalizer::Presence};

/// How long a count of the nodes holds. Where none is of the control plane, the API server reads
/// them all to say so.
const NODE_COUNT_TTL: Duration = Duration::from_mins(5);

/// Why nothing may be applied.
struct NotReadyToApply {
    reason: &'static str,
    message: String,
}

impl NotReadyToApply {
    fn missing(input: SecretInput, problem: impl std::fmt::Display) -> Self {
        Self::at(input, "SecretMissing", problem)
    }

    fn invalid(input: SecretInput, problem: impl std::fmt::Display) -> Self {
        Self::at(input, "SecretInvalid", problem)
    }

    fn at(input: SecretInput, reason: &'static str, problem: impl std::fmt::Display) -> Self {
        Self {
            reason,
            message: format!("{}: {problem}", input.field()),
        }
    }
}

impl From<Invalid> for NotReadyToApply {
    fn from(invalid: Invalid) -> Self {
        Self {
            reason: "InvalidSpec",
            message: invalid.to_string(),
        }
    }
}

impl From<RequestError> for NotReadyToApply {
    fn from(error: RequestError) -> Self {
        Self {
            reason: "RequestFailed",
            message: error.to_string(),
        }
    }
}

/// Why the cluster that an agent serves cannot be asked.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemberError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Kubeconfig(#[from] OpenError),
}

/// The objects that an Agent should have, and what the cluster has of them.
struct ApplyPlan {
    installation: Installation,
    wanted: Vec<Value>,
    /// Beside each of `wanted`.
    live: Vec<Option<DynamicObject>>,
}

fn controllers_condition(spec: &AgentSpec) -> ConditionUpdate {
    match checks::controllers(spec) {
        Ok(running) => {
            let names: Vec<_> = running
                .iter()
                .map(|controller| controller.as_str())
                .collect();
            ConditionUpdate::new(
                VALID_CONTROLLERS,
                true,
                "Valid",
                format!("running: {}", names.join(", ")),
            )
        }
        Err(invalid) => ConditionUpdate::new(
            VALID_CONTROLLERS,
            false,
            "InvalidControllers",
            invalid.to_string(),
        ),
    }
}

impl Operator {
    /// Returns whether all is well.
    pub(super) async fn install(
        &self,
        agent: &mut Agent,
        cache: &mut AgentCache,
    ) -> Result<bool, RequestError> {
        let mut conditions = vec![controllers_condition(&agent.spec)];
        match self.prepare(agent, cache).await {
            Ok(plan) => {
                self.record_plan(agent, &plan).await?;

                conditions.push(ConditionUpdate::new(
                    READY_TO_APPLY,
                    true,
                    "Ready",
                    "the spec and its Secrets are in order",
                ));
                conditions.push(match self.apply(agent, &plan, cache).await {
                    Ok(()) => ConditionUpdate::new(
                        APPLIED,
                        true,
                        "Applied",
                        count(plan.wanted.len(), "object") + " in place",
                    ),
                    Err(error) => {
                        ConditionUpdate::new(APPLIED, false, "ApplyFailed", error.to_string())
                    }
                });
            }
            Err(NotReadyToApply { reason, message }) => conditions.extend([
                ConditionUpdate::new(READY_TO_APPLY, false, reason, &message),
                ConditionUpdate::new(
                    APPLIED,
                    false,
                    "NotReadyToApply",
                    format!("nothing was changed: {message}"),
                ),
            ]),
        }
        conditions.extend([
            self.available(agent).await,
            self.broker_connected(agent, cache).await,
        ]);
        let is_healthy = conditions.iter().all(|update| update.status == Some(true));
        self.report(agent, conditions).await?;
        Ok(is_healthy)
    }

    /// Comes before the apply, so that a deletion finds all that a crash may have left.
    async fn record_plan(&self, agent: &mut Agent, plan: &ApplyPlan) -> Result<(), RequestError> {
        self.set_finalizer(agent, Presence::Present).await?;
        let recorded = agent.recorded_status();
        let related_resources = objects::inventory(&plan.wanted, recorded.related_resources);
        let installation = Some(plan.installation.clone());
        self.set_status(
            agent,
            AgentStatus {
                installation,
                related_resources,
                ..recorded
            },
        )
        .await
    }

    /// Only reads.
    async fn prepare(
        &self,
        agent: &Agent,
        cache: &mut AgentCache,
    ) -> Result<ApplyPlan, NotReadyToApply> {
        let installation = checks::check(agent)?;
        let secrets = self.read_secrets(agent, &installation, cache).await?;
        let replicas = self.replicas(&agent.spec).await?;
        let found = ResolvedInputs {
            secrets: &secrets,
            default_image: &self.default_image,
            replicas,
        };
        let wanted = objects::objects(agent, &installation, &found);
        let mut live = Vec::new();
        for object in wanted.iter().map(RelatedResource::of) {
            let found = self.local.find(&object).await?;
            let other_agent = found
                .as_ref()
                .filter(|live| !agent.owns(live))
                .and_then(|live| live.labels().get(AGENT_LABEL));
            if let Some(other_agent) = other_agent {
                let message =
                    format!("spec.namespace: {object} belongs to the Agent {other_agent}");
                return Err(NotReadyToApply {
                    reason: "Conflict",
                    message,
                });
            }
            live.push(found);
        }
        Ok(ApplyPlan {
            installation,
            wanted,
            live,
        })
    }

    async fn replicas(&self, spec: &AgentSpec) -> Result<u32, RequestError> {
        if let Some(asked) = spec.replicas.and_then(|asked| u32::try_from(asked).ok()) {
            return Ok(asked);
        }
        let known = *self.default_replicas.lock();
        if let Some((_, replicas)) = known.filter(|(counted, _)| counted.elapsed() < NODE_COUNT_TTL)
        {
            return Ok(replicas);
        }
        let (nodes, control_plane_nodes) = self.local.count_nodes().await?;
        let replicas = objects::default_replicas(nodes, control_plane_nodes);
        *self.default_replicas.lock() = Some((Instant::now(), replicas));
        Ok(replicas)
    }

    async fn read_secrets(
        &self,
        agent: &Agent,
        installation: &Installation,
        cache: &mut AgentCache,
    ) -> Result<Vec<(SecretInput, Secret)>, NotReadyToApply> {
        let mut secrets = Vec::new();
        let mut has_joined = false;
        if installation.mode == Mode::Default {
            has_joined = self.local.has_joined(&installation.state_namespace).await?;
        }
        for input in SecretInput::ALL {
            let name = input.source(agent);
            let is_a_copy = |name| {
                SecretInput::ALL
                    .iter()
                    .any(|input| input.copy_name(agent, installation.mode) == name)
            };
            if installation.pod_namespace == self.namespace && name.is_some_and(is_a_copy) {
                return Err(Invalid::new(
                    input.field(),
                    "the operator keeps a copy under this name: use another",
                )
                .into());
            }
            let is_token = input == SecretInput::Token;
            let Some(name) = name else {
                if is_token && !has_joined {
                    return Err(NotReadyToApply::missing(
                        input,
                        "the agent needs a token to join",
                    ));
                }
                continue;
            };
            let Some(secret) = self.local.secret(&self.namespace, name).await? else {
                if is_token && has_joined {
                    continue;
                }
                let absent = SecretError::Absent {
                    name: name.into(),
                    namespace: self.namespace.clone(),
                };
                return Err(NotReadyToApply::missing(input, absent));
            };
            let text = input
                .read(&secret)
                .map_err(|error| NotReadyToApply::invalid(input, error))?;
            match input {
                SecretInput::Kubeconfig => {
                    let member = cache
                        .member(text)
                        .await
                        .map_err(|error| NotReadyToApply::invalid(input, error))?;
                    has_joined = member
                        .has_joined(&installation.state_namespace)
                        .await
                        .map_err(|error| NotReadyToApply::at(input, "MemberUnreachable", error))?;
                }
                SecretInput::Token => {
                    if let Err(error) = text.trim().parse::<JoinToken>() {
                        return Err(NotReadyToApply::invalid(input, error));
                    }
                }
                SecretInput::Pull | SecretInput::Proxy => {}
            }
            secrets.push((input, secret));
        }
        Ok(secrets)
    }

    async fn apply(
        &self,
        agent: &mut Agent,
        plan: &ApplyPlan,
        cache: &mut AgentCache,
    ) -> Result<(), RequestError> {
        for (manifest, live) in plan.wanted.iter().zip(&plan.live) {
            let object = RelatedResource::of(manifest);
            let digest = sha256(manifest.to_string().as_bytes());
            let state_of = |live: &DynamicObject| LastApplied {
                manifest_digest: digest,
                resource_version: live.resource_version(),
            };
            if let Some(live) = live
                && (object.kind == "Namespace"
                    || cache.applied.get(&object) == Some(&state_of(live)))
            {
                continue;
            }
            let applied = match (self.local.apply(manifest).await, live) {
                // Somebody has made it again with another role, and a binding's role cannot change.
                (Err(error), Some(live))
                    if error.code == 422 && object.kind.ends_with("RoleBinding") =>
                {
                    self.local.delete(&object, live).await?;
                    self.local.apply(manifest).await?
                }
                (outcome, _) => outcome?,
            };
            cache.applied.insert(object, state_of(&applied));
        }
        self.prune(agent, &plan.wanted).await
    }

    /// An old pod that restarts needs its Secrets, so those stay until the rollout is over.
    async fn prune(&self, agent: &mut Agent, wanted: &[Value]) -> Result<(), RequestError> {
        let mut status = agent.recorded_status();
        let (kept, obsolete) = objects::partition(wanted, status.related_resources);
        status.related_resources = kept;
        for object in obsolete {
            if object.kind == "Secret" && self.available(agent).await.status != Some(true) {
                status.related_resources.push(object);
            } else {
                self.delete_own(agent, &object).await?;
            }
        }
        self.set_status(agent, status).await
    }

    async fn available(&self, agent: &Agent) -> ConditionUpdate {
        let Some(deployment) = agent
            .recorded_status()
            .related_resources
            .into_iter()
            .find(RelatedResource::is_deployment)
        else {
            return health::available(None);
        };
        match self.local.find(&deployment).await {
            Ok(live) => health::available(live.as_ref()),
            Err(error) => ConditionUpdate::new(AVAILABLE, None, "RequestFailed", error.to_string()),
        }
    }

    async fn broker_connected(&self, agent: &Agent, cache: &mut AgentCache) -> ConditionUpdate {
        let Some(installation) = agent.recorded_status().installation else {
            return ConditionUpdate::new(
                BROKER_CONNECTED,
                false,
                "NotInstalled",
                "the agent has not been installed",
            );
        };
        let lease = async {
            let member = self.member(agent, &installation, cache).await?;
            let lease = member.agents_lease(&installation.state_namespace).await?;
            Ok::<_, MemberError>(lease)
        };
        match lease.await {
            Ok(lease) => health::broker_connected(lease.as_ref(), Timestamp::now()),
            Err(error) => ConditionUpdate::new(
                BROKER_CONNECTED,
                None,
                "MemberUnreachable",
                error.to_string(),
            ),
        }
    }

    /// The cluster that the installed agent serves: by the pods' copy of the kubeconfig, whatever
    /// the spec says now.
    pub(super) async fn member(
        &self,
        agent: &Agent,
        installation: &Installation,
        cache: &mut AgentCache,
    ) -> Result<Cluster, MemberError> {
        if installation.mode == Mode::Default {
            return Ok(self.local.clone());
        }
        let name = SecretInput::Kubeconfig.copy_name(agent, installation.mode);
        let namespace = &installation.pod_namespace;
        let copy = self.local.secret(namespace, &name).await?;
        let copy = copy.ok_or_else(|| SecretError::Absent {
            name,
            namespace: namespace.clone(),
        })?;
        Ok(cache.member(SecretInput::Kubeconfig.read(&copy)?).await?)
    }
}
