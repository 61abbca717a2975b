//! `join`: a token, an agent in the member, and a wait until the cluster is Ready.

mod agent_flags;
mod eligibility;
mod member;

use std::{path::PathBuf, time::Duration};

use clap::Args;

use serde_json::Value;
use tokio::time::Instant;
use tonic::Code;
use towline_common::{
    kubernetes::install::{self, AgentInstall},
    model::{clock::parse_duration, names::parse_label, states::ClusterState},
};
use towline_proto::v1;

use self::{
    agent_flags::AgentFlags,
    eligibility::{Eligibility, Membership},
    member::Member,
};
use crate::{
    args,
    client::Client,
    document,
    error::{Error, Result},
    terminal,
    waiting::{self, ClusterGoal, Key},
};

#[derive(Args)]
pub(super) struct Join {
    /// The name that the cluster gets
    #[arg(value_parser = args::own_cluster_name)]
    name: String,
    /// The cluster to join [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Print the manifests, token included, instead of installing them
    #[arg(long, conflicts_with_all = ["kubeconfig", "timeout"])]
    print: bool,
    /// A label for the cluster
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Take over a name that has already joined, revoking its old identity
    #[arg(long)]
    replace: bool,
    /// How long the token lasts [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = args::duration_text)]
    ttl: Option<String>,
    /// How long to wait for the cluster to be Ready
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// The agent's namespace
    #[arg(short, long, default_value = install::NAMESPACE, value_parser = args::label_name)]
    namespace: String,
    #[command(flatten)]
    agent_flags: AgentFlags,
}

/// Whether a call only checks its request.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Validate,
    Write,
}

impl Join {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        if self.print {
            self.print(client).await
        } else {
            self.install(client).await
        }
    }

    async fn print(&self, client: &Client) -> Result<()> {
        let (agent, mut secrets) = self.agent_flags.apply_to(self.defaults())?;
        let record = self.record(client).await?;
        let mut has_joined = false;
        if let Some(record) = &record
            && !self.replace
        {
            eligibility::check_not_awaiting_approval(record)?;
            has_joined = !eligibility::member_uid_of(record).is_empty();
        }
        if has_joined {
            let name = &self.name;
            terminal::warn(&format!(
                "cluster/{name} has already joined, so these manifests hold no token; see --replace"
            ));
        } else {
            secrets.push(agent.token_secret_object(&self.create_token(client).await?));
        }
        self.set_labels(client, record.as_ref(), Mode::Write)
            .await?;
        let documents = agent
            .objects(secrets)
            .into_iter()
            .map(|object| Ok(format!("---\n{}\n", document::yaml(&object)?.trim_end())));
        terminal::print(&documents.collect::<Result<String>>()?)
    }

    /// Whatever can refuse the request comes before the first write.
    async fn install(&self, client: &Client) -> Result<()> {
        let member = Member::connect(self.kubeconfig.as_deref(), &self.namespace).await?;
        let clusters = client.clusters("").await?;
        let eligibility = Eligibility {
            requested: self.membership(client).await?,
            member_uid: member.uid().await?,
            saved: member.membership().await?,
            clusters: &clusters,
        };
        let needs_token = eligibility.needs_token(self.replace)?;
        let live = member.deployment().await?;
        let other_installer = live.as_ref().and_then(member::other_installer);
        if let Some(installer) = other_installer
            && self.agent_flags.are_given()
        {
            return Err(Error::Failed(format!(
                "the agent in this cluster is managed by {installer}; change it there"
            )));
        }
        let roles = member.bound_roles().await?;
        let mut kept = live.as_ref().map_or(self.defaults(), |live| {
            agent_flags::read_installed(live, self.defaults())
        });
        if live.is_some() || !roles.is_empty() {
            kept.cluster_role = roles.first().cloned();
        }
        let (agent, mut secrets) = self.agent_flags.apply_to(kept)?;
        self.set_labels(client, eligibility.record(), Mode::Validate)
            .await?;
        if needs_token {
            secrets.push(agent.token_secret_object(&self.create_token(client).await?));
        }

        if other_installer.is_some() {
            member.apply(&secrets).await?;
        } else {
            install_agent(&member, agent, secrets, &roles).await?;
        }
        // Labels move Works, so an install that fails must not have set them.
        self.set_labels(client, eligibility.record(), Mode::Write)
            .await?;
        // An old pod, or the cluster that is being replaced, may be what keeps the record Ready.
        let needs_rollout = live.is_some() || self.replace;
        self.wait(client, &member, needs_rollout).await
    }

    async fn wait(&self, client: &Client, member: &Member, needs_rollout: bool) -> Result<()> {
        match self.wait_until_ready(client, member, needs_rollout).await {
            Ok(()) => terminal::say(&format!("cluster/{} is Ready", self.name)),
            Err(error) => Err(Error::Failed(format!(
                "{}\n{}",
                error.to_string().trim_end(),
                member.explain().await
            ))),
        }
    }

    async fn wait_until_ready(
        &self,
        client: &Client,
        member: &Member,
        needs_rollout: bool,
    ) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        if needs_rollout {
            let Ok(rollout) = tokio::time::timeout_at(deadline, member.wait_for_rollout()).await
            else {
                return Err(Error::Failed(format!(
                    "timed out after {:?}: the agent's pods are not ready",
                    self.timeout
                )));
            };
            rollout?;
        }
        let key = Key {
            workspace: client.workspace(),
            name: self.name.clone(),
        };
        let goal = ClusterGoal::State(ClusterState::Ready);
        // In whole seconds, as a timeout's message shows it.
        let seconds_left = deadline.duration_since(Instant::now()).as_secs() + 1;
        let limit = Duration::from_secs(seconds_left).min(self.timeout);
        waiting::wait_for::<v1::Cluster>(client, [(key, goal)], limit).await
    }

    fn defaults(&self) -> AgentInstall {
        AgentInstall {
            namespace: self.namespace.clone(),
            ..AgentInstall::default()
        }
    }

    async fn membership(&self, client: &Client) -> Result<Membership> {
        let info = client.info().await?;
        let workspace = client.workspace_or(&info.workspace);
        Ok(Membership {
            broker_id: info.broker_id,
            workspace,
            cluster: self.name.clone(),
        })
    }

    async fn record(&self, client: &Client) -> Result<Option<v1::Cluster>> {
        match client.cluster(&self.name).await {
            Err(error) if error.is(Code::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn create_token(&self, client: &Client) -> Result<String> {
        let cluster = self.name.clone();
        let labels = self.label.iter().cloned().collect();
        let grant = Some(v1::JoinGrant {
            cluster,
            labels,
            replace: self.replace,
            ..Default::default()
        });
        let workspace = client.workspace();
        let ttl = self.ttl.clone().unwrap_or_default();
        let request = v1::CreateJoinTokenRequest {
            workspace,
            grant,
            ttl,
            validate_only: false,
        };
        let created = client
            .call(async |api| api.tokens().create_join_token(request).await)
            .await?;
        Ok(created.secret)
    }

    /// A token's labels reach only a new record in full.
    async fn set_labels(
        &self,
        client: &Client,
        record: Option<&v1::Cluster>,
        mode: Mode,
    ) -> Result<()> {
        if record.is_some() && !self.label.is_empty() {
            let workspace = client.workspace();
            let name = self.name.clone();
            let set = self.label.iter().cloned().collect();
            let request = v1::LabelClusterRequest {
                workspace,
                name,
                set,
                validate_only: mode == Mode::Validate,
                ..Default::default()
            };
            client
                .call(async |api| api.clusters().label_cluster(request).await)
                .await
                .map_err(|error| {
                    Error::Failed(format!(
                        "cannot set the labels, so try `towline label cluster`: {error}"
                    ))
                })?;
        }
        Ok(())
    }
}

/// Applies all of the agent's objects, and drops the bindings of roles that it no longer has.
async fn install_agent(
    member: &Member,
    mut agent: AgentInstall,
    secrets: Vec<Value>,
    bound_roles: &[String],
) -> Result<()> {
    member.apply(&[agent.namespace_object()]).await?;
    member.apply(&secrets).await?;
    if let Some(proxy) = &agent.proxy {
        let version = member.secret_version(&proxy.secret).await?;
        agent
            .pod_annotations
            .insert("towline.dev/proxy-version".into(), version);
    }
    member.apply(&agent.access()).await?;
    member.apply(&agent.workload()).await?;
    for role in bound_roles {
        if agent.cluster_role.as_ref() != Some(role) {
            member.unbind(role).await?;
        }
    }
    Ok(())
}
