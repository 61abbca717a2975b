//! Removes a deleted Agent: its pods, then its state in the member, then the rest. Workloads and namespaces stay.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    AgentCache, Operator, checks,
    cluster::RequestError,
    health,
    resource::{Agent, FINALIZER, REMOVING, RelatedResource},
};
use crate::conditions::ConditionUpdate;

impl Operator {
    /// Returns whether it is done. It goes by the status, so a spec that has become invalid is no hindrance.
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
        if let Err((reason, problem)) = self.stop_agent(agent).await {
            let deadline = since
                .saturating_add(checks::give_up_after(&agent.spec))
                .unwrap_or(since);
            if Timestamp::now() < deadline {
                let message = format!(
                    "{problem}; giving up at {deadline}, or sooner if you shorten spec.giveUpAfter"
                );
                return self
                    .report(
                        agent,
                        vec![ConditionUpdate::new(REMOVING, true, reason, message)],
                    )
                    .await
                    .map(|()| false);
            }
            tracing::warn!(
                agent = agent.name_any(),
                "gave up, and left the agent's state in its member: {problem}"
            );
        }
        for object in agent.current_status().related_resources.iter().rev() {
            self.delete_own(agent, object).await?;
        }
        self.set_finalizer(agent, false).await?;
        tracing::info!(agent = agent.name_any(), "removed");
        Ok(true)
    }

    /// Stops the agent and then deletes its state, which a running agent would write again. An error is a reason to wait.
    async fn stop_agent(&self, agent: &Agent) -> Result<(), (&'static str, String)> {
        let status = agent.current_status();
        let Some(installation) = &status.installation else {
            return Ok(());
        };
        for deployment in status
            .related_resources
            .iter()
            .filter(|object| object.is_deployment())
        {
            if self
                .delete_own(agent, deployment)
                .await
                .map_err(|error| ("RequestFailed", error.to_string()))?
            {
                return Err((
                    "PodsEnding",
                    format!("waiting for the pods of {deployment} to end"),
                ));
            }
        }
        let unreachable = |error: RequestError| ("MemberUnreachable", error.to_string());
        let member = self
            .member(agent, installation, &mut AgentCache::default())
            .await;
        let member = member.map_err(|problem| ("MemberUnreachable", problem))?;
        let lease = member
            .agents_lease(&installation.state_namespace)
            .await
            .map_err(unreachable)?;
        if lease.is_some_and(|lease| health::is_held(&lease, Timestamp::now())) {
            return Err((
                "AgentStillRunning",
                format!(
                    "an agent still holds the Lease in {}",
                    installation.state_namespace
                ),
            ));
        }
        member
            .delete_agent_state(&installation.state_namespace)
            .await
            .map_err(unreachable)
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
