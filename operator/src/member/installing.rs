//! One pass over a living Agent: check it, gather what it names, apply it, and say how it is.

use std::time::{Duration, Instant};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use towline_common::model::{Invalid, crypto::sha256, text::count, token::JoinToken};

use super::{
    Memory, Operator, checks,
    cluster::{Cluster, Failure},
    health,
    plan::{self, Input, Surroundings},
    resource::*,
};
use crate::conditions::Finding;

/// How long a count of the nodes holds. Where none is of the control plane, the API server reads them all to say so.
const RECOUNT: Duration = Duration::from_mins(5);

/// Why nothing may be applied.
struct Obstacle {
    reason: &'static str,
    message: String,
}

impl Obstacle {
    fn at(input: Input, reason: &'static str, problem: impl std::fmt::Display) -> Self {
        Self {
            reason,
            message: format!("{}: {problem}", input.field()),
        }
    }
}

impl From<Invalid> for Obstacle {
    fn from(invalid: Invalid) -> Self {
        Self {
            reason: "InvalidSpec",
            message: invalid.to_string(),
        }
    }
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self {
            reason: "RequestFailed",
            message: failure.to_string(),
        }
    }
}

struct Plan {
    place: Installation,
    wanted: Vec<Value>,
    /// Beside each of `wanted`.
    live: Vec<Option<DynamicObject>>,
}

impl Operator {
    /// Returns whether all is well.
    pub(super) async fn install(
        &self,
        agent: &mut Agent,
        memory: &mut Memory,
    ) -> Result<bool, Failure> {
        let mut findings = vec![match checks::controllers(&agent.spec) {
            Ok(running) => {
                let names: Vec<_> = running
                    .iter()
                    .map(|controller| controller.as_str())
                    .collect();
                Finding::new(
                    VALID_CONTROLLERS,
                    true,
                    "Valid",
                    format!("running: {}", names.join(", ")),
                )
            }
            Err(invalid) => Finding::new(
                VALID_CONTROLLERS,
                false,
                "InvalidControllers",
                invalid.to_string(),
            ),
        }];
        match self.prepare(agent, memory).await {
            Ok(plan) => {
                // Recorded first, so that a deletion finds all that a crash may have left.
                self.set_finalizer(agent, true).await?;
                let recorded = agent.recorded();
                let related_resources = plan::inventory(&plan.wanted, recorded.related_resources);
                let installation = Some(plan.place.clone());
                self.set_status(
                    agent,
                    AgentStatus {
                        installation,
                        related_resources,
                        ..recorded
                    },
                )
                .await?;

                findings.push(Finding::new(
                    READY_TO_APPLY,
                    true,
                    "Ready",
                    "the spec and its Secrets are in order",
                ));
                findings.push(match self.apply(agent, &plan, memory).await {
                    Ok(()) => Finding::new(
                        APPLIED,
                        true,
                        "Applied",
                        count(plan.wanted.len(), "object") + " in place",
                    ),
                    Err(failure) => {
                        Finding::new(APPLIED, false, "ApplyFailed", failure.to_string())
                    }
                });
            }
            Err(Obstacle { reason, message }) => findings.extend([
                Finding::new(READY_TO_APPLY, false, reason, &message),
                Finding::new(
                    APPLIED,
                    false,
                    "NotReadyToApply",
                    format!("nothing was changed: {message}"),
                ),
            ]),
        }
        findings.extend([
            self.available(agent).await,
            self.broker_connected(agent, memory).await,
        ]);
        let is_well = findings.iter().all(|finding| finding.holds == Some(true));
        self.report(agent, findings).await.map(|()| is_well)
    }

    /// Only reads.
    async fn prepare(&self, agent: &Agent, memory: &mut Memory) -> Result<Plan, Obstacle> {
        let place = checks::check(agent)?;
        let secrets = self.gather(agent, &place, memory).await?;
        let replicas = self.replicas(&agent.spec).await?;
        let found = Surroundings {
            secrets: &secrets,
            default_image: &self.default_image,
            replicas,
        };
        let wanted = plan::objects(agent, &place, &found);
        let mut live = Vec::new();
        for object in wanted.iter().map(Related::of) {
            let found = self.home.find(&object).await?;
            let rival = found
                .as_ref()
                .filter(|live| !agent.owns(live))
                .and_then(|live| live.labels().get(AGENT_LABEL));
            if let Some(rival) = rival {
                let message = format!("spec.namespace: {object} belongs to the Agent {rival}");
                return Err(Obstacle {
                    reason: "Conflict",
                    message,
                });
            }
            live.push(found);
        }
        Ok(Plan {
            place,
            wanted,
            live,
        })
    }

    async fn replicas(&self, spec: &AgentSpec) -> Result<u32, Failure> {
        if let Some(asked) = spec.replicas.and_then(|asked| u32::try_from(asked).ok()) {
            return Ok(asked);
        }
        let known = *self.default_replicas.lock();
        if let Some((_, replicas)) = known.filter(|(counted, _)| counted.elapsed() < RECOUNT) {
            return Ok(replicas);
        }
        let (nodes, control_plane_nodes) = self.home.count_nodes().await?;
        let replicas = plan::default_replicas(nodes, control_plane_nodes);
        *self.default_replicas.lock() = Some((Instant::now(), replicas));
        Ok(replicas)
    }

    async fn gather(
        &self,
        agent: &Agent,
        place: &Installation,
        memory: &mut Memory,
    ) -> Result<Vec<(Input, Secret)>, Obstacle> {
        let (mut secrets, mut has_joined) = (Vec::new(), false);
        if place.mode == Mode::Default {
            has_joined = self.home.has_joined(&place.state_namespace).await?;
        }
        for input in Input::ALL {
            let name = input.source(agent);
            let is_a_copy = |name| {
                Input::ALL
                    .iter()
                    .any(|input| input.copy(agent, place.mode) == name)
            };
            if place.pod_namespace == self.namespace && name.is_some_and(is_a_copy) {
                return Err(Invalid::new(
                    input.field(),
                    "the operator keeps a copy under this name: use another",
                )
                .into());
            }
            let missing = |problem: &str| Obstacle::at(input, "SecretMissing", problem);
            let secret = match name {
                Some(name) => match self.home.secret(&self.namespace, name).await? {
                    Some(secret) => secret,
                    None if input == Input::Token && has_joined => continue,
                    None => {
                        return Err(missing(&format!(
                            "there is no Secret {name} in {}",
                            self.namespace
                        )));
                    }
                },
                None if input == Input::Token && !has_joined => {
                    return Err(missing("the agent needs a token to join"));
                }
                None => continue,
            };
            let invalid = |problem| Obstacle::at(input, "SecretInvalid", problem);
            let text = input.read(&secret).map_err(invalid)?;
            match input {
                Input::Kubeconfig => {
                    let member = memory.member(text).await.map_err(invalid)?;
                    has_joined = (member.has_joined(&place.state_namespace).await)
                        .map_err(|failure| Obstacle::at(input, "MemberUnreachable", failure))?;
                }
                Input::Token => drop(
                    text.trim()
                        .parse::<JoinToken>()
                        .map_err(|error| invalid(error.to_string()))?,
                ),
                Input::Pull | Input::Proxy => {}
            }
            secrets.push((input, secret));
        }
        Ok(secrets)
    }

    async fn apply(
        &self,
        agent: &mut Agent,
        plan: &Plan,
        memory: &mut Memory,
    ) -> Result<(), Failure> {
        for (manifest, live) in plan.wanted.iter().zip(&plan.live) {
            let (object, digest) = (
                Related::of(manifest),
                sha256(manifest.to_string().as_bytes()),
            );
            let is_as_left = |live: &DynamicObject| {
                object.kind == "Namespace"
                    || memory.applied.get(&object) == Some(&(digest, live.resource_version()))
            };
            if live.as_ref().is_some_and(is_as_left) {
                continue;
            }
            let applied = match (self.home.apply(manifest).await, live) {
                // Somebody has made it again with another role, and a binding's role cannot change.
                (Err(failure), Some(live))
                    if failure.code == 422 && object.kind.ends_with("RoleBinding") =>
                {
                    self.home.delete(&object, live).await?;
                    self.home.apply(manifest).await?
                }
                (outcome, _) => outcome?,
            };
            memory
                .applied
                .insert(object, (digest, applied.resource_version()));
        }
        self.prune(agent, &plan.wanted).await
    }

    /// An old pod that restarts needs its Secrets, so those stay until the rollout is over.
    async fn prune(&self, agent: &mut Agent, wanted: &[Value]) -> Result<(), Failure> {
        let mut status = agent.recorded();
        let (kept, obsolete) = plan::partition(wanted, status.related_resources);
        status.related_resources = kept;
        for object in obsolete {
            if object.kind == "Secret" && self.available(agent).await.holds != Some(true) {
                status.related_resources.push(object);
            } else {
                self.delete_own(agent, &object).await?;
            }
        }
        self.set_status(agent, status).await
    }

    async fn available(&self, agent: &Agent) -> Finding {
        let Some(deployment) = agent
            .recorded()
            .related_resources
            .into_iter()
            .find(Related::is_deployment)
        else {
            return health::available(None);
        };
        match self.home.find(&deployment).await {
            Ok(live) => health::available(live.as_ref()),
            Err(failure) => Finding::new(AVAILABLE, None, "RequestFailed", failure.to_string()),
        }
    }

    async fn broker_connected(&self, agent: &Agent, memory: &mut Memory) -> Finding {
        let Some(place) = agent.recorded().installation else {
            return Finding::new(
                BROKER_CONNECTED,
                false,
                "NotInstalled",
                "the agent has not been installed",
            );
        };
        let lease = async {
            let member = self.member(agent, &place, memory).await?;
            member
                .agents_lease(&place.state_namespace)
                .await
                .map_err(|failure| failure.to_string())
        };
        match lease.await {
            Ok(lease) => health::broker_connected(lease.as_ref(), Timestamp::now()),
            Err(problem) => Finding::new(BROKER_CONNECTED, None, "MemberUnreachable", problem),
        }
    }

    /// The cluster that the installed agent serves: by the pods' copy of the kubeconfig, whatever the spec says now.
    pub(super) async fn member(
        &self,
        agent: &Agent,
        place: &Installation,
        memory: &mut Memory,
    ) -> Result<Cluster, String> {
        if place.mode == Mode::Default {
            return Ok(self.home.clone());
        }
        let name = Input::Kubeconfig.copy(agent, place.mode);
        let copy = self
            .home
            .secret(&place.pod_namespace, &name)
            .await
            .map_err(|failure| failure.to_string())?;
        let copy =
            copy.ok_or_else(|| format!("there is no Secret {name} in {}", place.pod_namespace))?;
        memory.member(Input::Kubeconfig.read(&copy)?).await
    }
}
