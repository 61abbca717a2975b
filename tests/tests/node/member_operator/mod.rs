//! `towline-operator member`, installed by its chart, with its pods and the agents' run under their
//! own accounts.

mod default_mode;
mod hosted_mode;

use towline_tests::{prelude::*, real_node};

use crate::site::{self, OPERATOR_CHART};

const HOME: &str = "towline-operator";

/// A cluster with the operator, and a broker outside it.
struct Site {
    node: RealNode,
    broker: Broker,
}

impl Site {
    async fn start(helm_flags: &[&str]) -> Result<Self> {
        let (site::Site { node, .. }, broker) =
            tokio::try_join!(site::Site::start(), real_node::broker())?;
        node.helm(&[
            "install",
            HOME,
            OPERATOR_CHART,
            "-n",
            HOME,
            "--create-namespace",
        ])?
        .args(helm_flags)
        .ok()
        .await?;
        Ok(Self { node, broker })
    }

    async fn put_secret(&self, name: &str, key: &str, value: &str) -> Result<Value> {
        let mut secret = object("v1", "Secret", HOME, name);
        secret["stringData"] = json!({key: value});
        self.node.apply(&secret).await
    }

    /// Makes the Secret `CLUSTER-token`, and returns the token.
    async fn put_token(&self, cluster: &str) -> Result<String> {
        let token = self
            .broker
            .cli(&["token", "create", "--cluster", cluster])?
            .ok()
            .await?;
        self.put_secret(&format!("{cluster}-token"), "token", &token)
            .await
            .map(|_| token)
    }

    async fn edit(&self, name: &str, spec: Value) -> Result<()> {
        self.node
            .patch(&agent(name), json!({"spec": spec}))
            .await
            .map(drop)
    }

    /// The message of a condition that has this reason, and describes the latest spec.
    async fn condition(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        self.node.condition(&agent(name), kind, reason).await
    }

    async fn wait_for(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        self.node
            .wait_for_condition(&agent(name), kind, reason)
            .await
    }

    async fn wait_until_well(&self, name: &str) -> Result<()> {
        self.wait_for(name, "Applied", "Applied").await?;
        self.wait_for(name, "Available", "PodsAvailable").await?;
        self.wait_for(name, "BrokerConnected", "Connected")
            .await
            .map(drop)
    }

    /// Has the broker deliver a ConfigMap, and returns it as the member has it.
    async fn deliver(&self, cluster: &str, member: &ControlPlane, name: &str) -> Result<Value> {
        let client = self.broker.client()?;
        let manifest = config_map("default", name, "1");
        client.apply(work(name, &[cluster], &[&manifest])).await?;
        client.wait_for_work(name, "Healthy").await?;
        member.get(&manifest).await
    }

    /// Waits until an Agent, as it was read earlier, and all of its objects but the Namespace have
    /// gone.
    async fn wait_for_removal(&self, earlier: &Value) -> Result<()> {
        self.node.wait_until_gone(earlier).await?;
        for related in related(earlier) {
            let is_there = self.node.find(&related).await?.is_some();
            ensure!(is_there == (related["kind"] == "Namespace"), "{related}");
        }
        Ok(())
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

fn related(agent: &Value) -> Vec<Value> {
    let entries = agent["status"]["relatedResources"]
        .as_array()
        .into_iter()
        .flatten();
    entries
        .map(|it| {
            object(
                text(&it["apiVersion"]),
                text(&it["kind"]),
                text(&it["namespace"]),
                text(&it["name"]),
            )
        })
        .collect()
}

fn identity() -> Value {
    object("v1", "Secret", "towline-system", "towline-agent-identity")
}
