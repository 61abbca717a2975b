//! A fleet that uses all that a release stores, for the rich fixtures and for the live upgrade.
//!
//! `eu-1` is the canary and `us-1` the rest. The name of each object starts with that of its Work.

mod ending;
mod making;
pub(super) mod survey;
mod works;

use std::sync::Arc;

use towline_tests::{Audit, prelude::*};

use super::release::Release;
use crate::support::rights::{grant, rule, user};

pub(super) const CLUSTERS: [&str; 2] = ["eu-1", "us-1"];
const CANARY: usize = 0;
const REST: usize = 1;
/// So that nothing in a fixture expires or falls due.
const AGES: &str = "200000h";
const GUEST_ACCOUNT: &str = "lodger";
/// Two of each, so that one can end under the earlier agent and one under the later.
pub(super) const GATED: [[&str; 2]; 2] = [["passing-a", "failing-a"], ["passing-b", "failing-b"]];
/// They leave `us-1` while it is away.
pub(super) const LEAVING: [&str; 4] = ["deleted", "forced", "released", "shrunk"];

pub(super) struct RichFleet {
    /// In the order of [`CLUSTERS`].
    pub(super) agents: Vec<Agent>,
    pub(super) broker: Broker,
    pub(super) client: Client,
    /// Of the Works' objects, on both members.
    pub(super) namespace: String,
    /// Whose command line is used.
    pub(super) release: Release,
}

/// The two members, with what the Works expect to find on them.
pub(super) async fn members(namespace: &str) -> Result<[Arc<ControlPlane>; 2]> {
    let planes: [_; 2] = tokio::try_join!(ControlPlane::shared(0), ControlPlane::shared(1))?.into();
    for plane in &planes {
        plane.create_namespace(namespace).await?;
    }
    planes[CANARY]
        .apply(&object("v1", "ServiceAccount", namespace, GUEST_ACCOUNT))
        .await?;
    let account = user(&format!(
        "system:serviceaccount:{namespace}:{GUEST_ACCOUNT}"
    ));
    grant(
        &planes[CANARY],
        namespace,
        &account,
        &[rule("configmaps", &["*"])],
    )
    .await?;
    Ok(planes)
}

/// Where the agents keep their state.
pub(super) fn agent_namespace(namespace: &str) -> String {
    format!("towline-{namespace}")
}

impl RichFleet {
    pub(super) fn canary(&self) -> &Agent {
        &self.agents[CANARY]
    }

    pub(super) fn rest(&self) -> &Agent {
        &self.agents[REST]
    }

    async fn run(&self, line: &str) -> Result<String> {
        self.release.cli(&self.broker, line)?.ok().await
    }

    async fn apply(&self, works: &[Value]) -> Result<String> {
        self.release
            .cli(&self.broker, "apply -f -")?
            .stdin(documents(works))
            .ok()
            .await
    }

    fn map(&self, name: &str, value: &str) -> Value {
        config_map(&self.namespace, name, value)
    }

    async fn rollout_is(&self, work: &str, state: &str) -> Result<()> {
        eventually(
            &format!("the rollout of {work} to be {state}"),
            async || {
                let status = self.client.work_status(work).await?;
                ensure!(
                    status
                        .rollout
                        .as_ref()
                        .is_some_and(|rollout| rollout.state == state),
                    "{status:?}"
                );
                Ok(())
            },
        )
        .await
    }

    /// Waits until a ConfigMap has these values, on the canary and on the other member.
    async fn holds(&self, name: &str, values: [&str; 2]) -> Result<()> {
        for (agent, value) in self.agents.iter().zip(values) {
            agent
                .plane
                .wait_for_field(&self.map(name, ""), "/data/value", value)
                .await?;
        }
        Ok(())
    }

    /// The agents' requests from now on.
    pub(super) fn audits(&self) -> Result<Vec<Audit>> {
        self.agents.iter().map(Agent::audit).collect()
    }

    /// Requires that the agents have written no object but those of `works`, by the time that a
    /// later Work has passed through each of `clusters`.
    pub(super) async fn wrote_only(
        &self,
        audits: &[Audit],
        works: &[&str],
        clusters: &[&str],
    ) -> Result<()> {
        let probe = unique("probe");
        self.client
            .apply(work(&probe, clusters, &[self.map(&probe, "1")]))
            .await?;
        self.client.wait_for_work(&probe, "Healthy").await?;
        self.client.delete(&probe).await?;
        self.client.wait_for_removal(&probe).await?;
        let is_expected = |name: &str| {
            works
                .iter()
                .chain(&["probe"])
                .any(|work| name.starts_with(work))
        };
        audits.iter().try_for_each(|audit| {
            audit.none(|request| {
                request.is_write()
                    && request.namespace == self.namespace
                    && !is_expected(&request.name)
            })
        })
    }
}
