//! `towline-operator member`, with only the rights that its chart gives it. `tests/node` runs the
//! agents that it installs.

mod slips;

use std::sync::Arc;

use towline_tests::{Process, prelude::*};

use crate::support::site::OPERATOR_CHART;

const HOME: &str = "towline-operator";

/// An API server with the chart's CRDs and RBAC, the operator beside it as a process, and a token
/// in `eu-1-token`.
struct Site {
    _operator: Process,
    plane: Arc<ControlPlane>,
}

impl Site {
    async fn start() -> Result<Self> {
        let (plane, broker) = tokio::try_join!(ControlPlane::private().start(), Broker::start())?;
        plane
            .helm(&[
                "install",
                HOME,
                OPERATOR_CHART,
                "-n",
                HOME,
                "--create-namespace",
            ])?
            .ok()
            .await?;
        let mut secret = object("v1", "Secret", HOME, "eu-1-token");
        secret["stringData"] =
            json!({"token": broker.cli(&["token", "create", "--cluster", "eu-1"])?.ok().await?});
        plane.apply(&secret).await?;
        let kubeconfig = plane.service_account_kubeconfig(HOME, HOME).await?;
        let options =
            Options::new().args(["member", "--kubeconfig", &kubeconfig, "--namespace", HOME]);
        Ok(Self {
            _operator: Process::spawn("the operator", executable("towline-operator")?, options)?,
            plane,
        })
    }

    async fn edit(&self, name: &str, spec: Value) -> Result<()> {
        self.plane
            .patch(&agent(name), json!({"spec": spec}))
            .await
            .map(drop)
    }

    async fn wait_for(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        self.plane
            .wait_for_condition(&agent(name), kind, reason)
            .await
    }
}

fn agent(name: &str) -> Value {
    object("towline.dev/v1alpha1", "Agent", "", name)
}

fn agent_with(name: &str, spec: Value) -> Value {
    let mut agent = agent(name);
    agent["spec"] = spec;
    agent
}
