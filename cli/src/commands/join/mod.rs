//! `join`: a token, an agent in the member, and a wait until the cluster is Ready.

mod agent_flags;
mod eligibility;
mod member;

use std::{path::PathBuf, time::Duration};

use clap::Args;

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
    waiting::{self, ClusterGoal},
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
            secrets.push(agent.token_secret_object(&self.token(client).await?));
        }
        self.label(client, record.as_ref(), false).await?;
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
        if let Some(installer) = other_installer.filter(|_| self.agent_flags.are_given()) {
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
        let (mut agent, mut secrets) = self.agent_flags.apply_to(kept)?;
        self.label(client, eligibility.record(), true).await?;
        if needs_token {
            secrets.push(agent.token_secret_object(&self.token(client).await?));
        }

        if other_installer.is_some() {
            member.apply(&secrets).await?;
        } else {
            member
                .apply(&[vec![agent.namespace_object()], secrets].concat())
                .await?;
            if let Some(proxy) = &agent.proxy {
                let version = member.secret_version(&proxy.secret).await?;
                agent
                    .pod_annotations
                    .insert("towline.dev/proxy-version".into(), version);
            }
            member
                .apply(&[agent.access(), agent.workload()].concat())
                .await?;
            for role in roles
                .iter()
                .filter(|role| agent.cluster_role.as_ref() != Some(role))
            {
                member.unbind(role).await?;
            }
        }
        // Labels move Works, so an install that fails must not have set them.
        self.label(client, eligibility.record(), false).await?;
        // An old pod, or the cluster that is being replaced, may be what keeps the record Ready.
        self.wait(client, &member, live.is_some() || self.replace)
            .await
    }

    async fn wait(&self, client: &Client, member: &Member, for_rollout: bool) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let ready = async {
            if for_rollout
                && tokio::time::timeout_at(deadline, member.wait_for_rollout())
                    .await
                    .ok()
                    .transpose()?
                    .is_none()
            {
                return Err(Error::Failed(format!(
                    "timed out after {:?}: the agent's pods are not ready",
                    self.timeout
                )));
            }
            let goal = (
                (client.workspace(), self.name.clone()),
                ClusterGoal::State(ClusterState::Ready),
            );
            let left = Duration::from_secs(deadline.duration_since(Instant::now()).as_secs() + 1)
                .min(self.timeout);
            waiting::wait_for::<v1::Cluster>(client, [goal], left).await
        };
        match ready.await {
            Ok(()) => terminal::say(&format!("cluster/{} is Ready", self.name)),
            Err(error) => Err(Error::Failed(format!(
                "{}\n{}",
                error.to_string().trim_end(),
                member.explain().await
            ))),
        }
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

    async fn token(&self, client: &Client) -> Result<String> {
        let (cluster, labels) = (self.name.clone(), self.label.iter().cloned().collect());
        let grant = Some(v1::JoinGrant {
            cluster,
            labels,
            replace: self.replace,
            ..Default::default()
        });
        let (workspace, ttl) = (client.workspace(), self.ttl.clone().unwrap_or_default());
        let request = v1::CreateJoinTokenRequest {
            workspace,
            grant,
            ttl,
            validate_only: false,
        };
        Ok(client
            .call(async |api| api.tokens().create_join_token(request).await)
            .await?
            .secret)
    }

    /// A token's labels reach only a new record in full.
    async fn label(
        &self,
        client: &Client,
        record: Option<&v1::Cluster>,
        validate_only: bool,
    ) -> Result<()> {
        if record.is_some() && !self.label.is_empty() {
            let (workspace, name, set) = (
                client.workspace(),
                self.name.clone(),
                self.label.iter().cloned().collect(),
            );
            let request = v1::LabelClusterRequest {
                workspace,
                name,
                set,
                validate_only,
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
