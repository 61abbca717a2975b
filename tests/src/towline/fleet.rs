//! The usual start of a test: a broker of its own, Ready members `eu-1` and `us-1`, and a namespace
//! to fill.

use std::{borrow::Borrow, sync::Arc};

use anyhow::{Context, Result};
use serde_json::Value;
use towline_proto::v1;

use crate::{
    Agent, Broker, Client, Command, ControlPlane, Options, Relay, eventually,
    objects::{config_map, work},
    sandbox::unique,
};

const CLUSTERS: [&str; 2] = ["eu-1", "us-1"];

pub struct Fleet {
    pub agents: Vec<Agent>,
    pub broker: Broker,
    /// The admin's.
    pub client: Client,
    /// It exists on every member, and no other test uses it.
    pub namespace: String,
}

impl Fleet {
    /// `eu-1`, on a shared plane.
    pub async fn one() -> Result<Self> {
        Self::on(&[ControlPlane::shared(0).await?]).await
    }

    /// `eu-1` and `us-1`, on the two shared planes.
    pub async fn two() -> Result<Self> {
        let (first, second) = tokio::try_join!(ControlPlane::shared(0), ControlPlane::shared(1))?;
        Self::on(&[first, second]).await
    }

    /// `eu-1`, on a shared plane, with a relay between its agent and the broker.
    pub async fn relayed() -> Result<(Self, Relay)> {
        let plane = ControlPlane::shared(1).await?;
        let broker = Broker::start().await?;
        let relay = Relay::start(broker.address())?;
        let agent = Agent::builder(&broker, &plane, CLUSTERS[0])
            .via(&relay)
            .join()
            .await?;
        Ok((Self::of(broker, vec![agent]).await?, relay))
    }

    /// `eu-1`, on a shared plane, with a given broker and with options for its agent.
    pub async fn with(broker: Broker, options: Options) -> Result<Self> {
        let plane = ControlPlane::shared(0).await?;
        let agent = Agent::builder(&broker, &plane, CLUSTERS[0])
            .options(options)
            .join()
            .await?;
        Self::of(broker, vec![agent]).await
    }

    /// `eu-1` and then `us-1`, on one or two given planes.
    pub async fn on(planes: &[Arc<ControlPlane>]) -> Result<Self> {
        let broker = Broker::start().await?;
        let mut agents = Vec::new();
        for (index, plane) in planes.iter().enumerate() {
            let cluster = CLUSTERS
                .get(index)
                .context("use Fleet::of for more than two members")?;
            agents.push(Agent::builder(&broker, plane, cluster).join().await?);
        }
        Self::of(broker, agents).await
    }

    /// From parts that the test has started its own way.
    pub async fn of(broker: Broker, agents: Vec<Agent>) -> Result<Self> {
        let namespace = unique("test");
        for agent in &agents {
            agent.plane.create_namespace(&namespace).await?;
        }
        Ok(Self {
            client: broker.client()?,
            agents,
            broker,
            namespace,
        })
    }

    /// The first member's.
    pub fn agent(&self) -> &Agent {
        &self.agents[0]
    }

    /// The first member's.
    pub fn plane(&self) -> &ControlPlane {
        &self.agent().plane
    }

    /// `towline`, as the admin.
    pub fn cli(&self, args: &[&str]) -> Result<Command> {
        self.broker.cli(args)
    }

    /// Applies a Work that names every member.
    pub async fn apply(
        &self,
        name: &str,
        manifests: &[impl Borrow<Value>],
    ) -> Result<v1::ApplyWorkResponse> {
        let clusters: Vec<_> = self
            .agents
            .iter()
            .map(|agent| agent.cluster.as_str())
            .collect();
        self.client.apply(work(name, &clusters, manifests)).await
    }

    /// Delivers a ConfigMap as a Work of the same name, and returns it as the first member has it.
    pub async fn deliver_one(&self, name: &str) -> Result<Value> {
        let manifest = config_map(&self.namespace, name, "1");
        self.deliver(name, &[&manifest]).await?;
        self.plane().get(&manifest).await
    }

    /// Deletes an object from the first member, and returns it once it is back.
    pub async fn see_repaired(&self, object: &Value) -> Result<Value> {
        self.plane().delete(object).await?;
        eventually("the repair", async || self.plane().get(object).await).await
    }

    /// Applies a Work that names every member, and waits until it is Healthy.
    pub async fn deliver(
        &self,
        name: &str,
        manifests: &[impl Borrow<Value>],
    ) -> Result<v1::WorkStatus> {
        self.apply(name, manifests).await?;
        self.client.wait_for_work(name, "Healthy").await
    }
}
