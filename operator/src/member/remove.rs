//! Removes a deleted Agent: its pods, then its state in the member, then the rest. Workloads and
//! namespaces stay.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    AgentCache, Operator, checks,
    cluster::RequestError,
    health,
    install::MemberError,
    resource::{Agent, FINALIZER, REMOVING, RelatedResource},
};
use crate::{conditions::ConditionUpdate, finalizer::Presence};

/// Why an agent's state cannot be deleted yet.
#[derive(Debug, thiserror::Error)]
enum RemovalBlocked {
    #[error(transparent)]
    RequestFailed(#[from] RequestError),
    #[error("waiting for the pods of {0} to end")]
    PodsEnding(RelatedResource),
    #[error(transparent)]
    MemberUnreachable(#[from] MemberError),
    #[error("an agent still holds the Lease in {namespace}")]
    AgentStillRunning { namespace: String },
}

impl RemovalBlocked {
    /// The reason of the Removing condition.
    fn reason(&self) -> &'static str {
        match self {
            Self::RequestFailed(_) => "RequestFailed",
            Self::PodsEnding(_) => "PodsEnding",
            Self::MemberUnreachable(_) => "MemberUnreachable",
            Self::AgentStillRunning { .. } => "AgentStillRunning",
        }
    }
}

impl Operator {
    /// Returns whether it is done. It goes by the status, so a spec that has become invalid is no
    /// hindrance.
    pub(super) async fn remove(
        &self,
        agent: &mut Agent,
        since: Timestamp,
    ) -> Result<bool, RequestError> {
        if !agent
            .finalizers()
            .iter()
            .any(|finalizer| finalizer == FINALIZER)
        {
            return Ok(true);
        }
        if let Err(problem) = self.stop_agent(agent).await {
            let deadline = since
                .saturating_add(checks::give_up_after(&agent.spec))
                .unwrap_or(since);
            if Timestamp::now() < deadline {
                let message = format!(
                    "{problem}; giving up at {deadline}, or sooner if you shorten spec.giveUpAfter"
                );
                let removing = ConditionUpdate::new(REMOVING, true, problem.reason(), message);
                self.report(agent, vec![removing]).await?;
                return Ok(false);
            }
            tracing::warn!(
                agent = agent.name_any(),
                "gave up, and left the agent's state in its member: {problem}"
            );
        }
        for object in agent.recorded_status().related_resources.iter().rev() {
            self.delete_own(agent, object).await?;
        }
        self.set_finalizer(agent, Presence::Absent).await?;
        tracing::info!(agent = agent.name_any(), "removed");
        Ok(true)
    }

    /// Stops the agent and then deletes its state, which a running agent would write again. An
    /// error is a reason to wait.
    async fn stop_agent(&self, agent: &Agent) -> Result<(), RemovalBlocked> {
        let status = agent.recorded_status();
        let Some(installation) = &status.installation else {
            return Ok(());
        };
        for object in &status.related_resources {
            if object.is_deployment() && self.delete_own(agent, object).await? {
                return Err(RemovalBlocked::PodsEnding(object.clone()));
            }
        }
        let namespace = &installation.state_namespace;
        let member = self
            .member(agent, installation, &mut AgentCache::default())
            .await?;
        let lease = member
            .agents_lease(namespace)
            .await
            .map_err(MemberError::from)?;
        if lease.is_some_and(|lease| health::is_held(&lease, Timestamp::now())) {
            return Err(RemovalBlocked::AgentStillRunning {
                namespace: namespace.clone(),
            });
        }
        member
            .delete_agent_state(namespace)
            .await
            .map_err(MemberError::from)?;
        Ok(())
    }

    /// Returns whether the object was there, and the Agent's.
    pub(super) async fn delete_own(
        &self,
        agent: &Agent,
        object: &RelatedResource,
    ) -> Result<bool, RequestError> {
        let Some(live) = self
            .local
            .find(object)
            .await?
            .filter(|live| agent.owns(live))
        else {
            return Ok(false);
        };
        if live.metadata.deletion_timestamp.is_none() {
            self.local.delete(object, &live).await?;
        }
        Ok(true)
    }
}
