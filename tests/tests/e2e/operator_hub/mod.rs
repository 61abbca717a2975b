//! `towline-operator hub`, always with only the rights that its chart gives it.

mod clusters;
mod holds;
mod slips;
mod works;

use std::sync::Arc;

use towline_tests::{Process, prelude::*};

use crate::support::site::OPERATOR_CHART;

const HOME: &str = "towline-operator";
const VERSION: &str = "towline.dev/v1alpha1";

/// An API server with the chart's CRDs and RBAC, and the operator beside it as a process.
struct Centre {
    operator: Process,
    plane: Arc<ControlPlane>,
}

impl Centre {
    async fn start(namespaces: &[&str]) -> Result<Self> {
        let plane = ControlPlane::private().start().await?;
        plane
            .helm(&[
                "install",
                HOME,
                OPERATOR_CHART,
                "-n",
                HOME,
                "--create-namespace",
                "--set",
                "mode=hub",
            ])?
            .ok()
            .await?;
        for name in namespaces {
            plane.apply(&namespace(name)).await?;
        }
        let kubeconfig = plane.service_account_kubeconfig(HOME, HOME).await?;
        let options = Options::new().args(["hub", "--kubeconfig", &kubeconfig]);
        Ok(Self {
            operator: Process::spawn("the operator", executable("towline-operator")?, options)?,
            plane,
        })
    }

    fn resources(&self) -> Resources<'_> {
        Resources(&self.plane)
    }

    async fn add_hub(&self, name: &str, broker: &Broker, mut spec: Value) -> Result<()> {
        let mut secret = object("v1", "Secret", HOME, name);
        secret["stringData"] = json!({"token": broker.admin_token()?, "ca.crt": broker.ca()?});
        self.plane.apply(&secret).await?;
        (spec["brokers"], spec["credentialSecret"]) = (json!([broker.address()]), name.into());
        self.plane.apply(&resource("Hub", "", name, spec)).await?;
        self.resources()
            .wait_for(&hub(name), "Ready", "Connected")
            .await
            .map(drop)
    }
}

struct Resources<'a>(&'a ControlPlane);

impl Resources<'_> {
    /// A condition that describes the latest spec.
    async fn condition(&self, resource: &Value, kind: &str) -> Result<Value> {
        let live = self.0.get(resource).await?;
        let mut conditions = live["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let is_current =
            |found: &&Value| found["observedGeneration"] == live["metadata"]["generation"];
        conditions
            .find(|found| found["type"] == kind)
            .filter(is_current)
            .cloned()
            .context(live["status"].to_string())
    }

    /// Returns the condition's message.
    async fn wait_for(&self, resource: &Value, kind: &str, reason: &str) -> Result<String> {
        self.wait(resource, kind, "reason", reason).await
    }

    async fn wait_until(&self, resource: &Value, kind: &str, status: &str) -> Result<()> {
        self.wait(resource, kind, "status", status).await.map(drop)
    }

    async fn wait(&self, resource: &Value, kind: &str, field: &str, value: &str) -> Result<String> {
        eventually(
            &format!("{kind} of {} to be {value}", resource["metadata"]["name"]),
            async || {
                let found = self.condition(resource, kind).await?;
                ensure!(found[field] == value, "{found}");
                Ok(text(&found["message"]).to_owned())
            },
        )
        .await
    }

    async fn remove(&self, resource: &Value) -> Result<()> {
        self.0.delete(resource).await?;
        self.0.wait_until_gone(resource).await
    }
}

fn resource(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let mut resource = object(VERSION, kind, namespace, name);
    resource["spec"] = spec;
    resource
}

fn hub(name: &str) -> Value {
    object(VERSION, "Hub", "", name)
}

fn binding(workspace: &str, namespaces: &[&str]) -> Value {
    resource(
        "WorkspaceBinding",
        "",
        workspace,
        json!({"namespaces": namespaces}),
    )
}

fn cluster(namespace: &str, name: &str) -> Value {
    resource("RegisteredCluster", namespace, name, json!({}))
}

fn work_resource(namespace: &str, name: &str, spec: Value) -> Value {
    resource("Work", namespace, name, spec)
}
