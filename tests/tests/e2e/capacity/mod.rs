//! Placing by capacity, on control planes that have the real scheduler.

mod autoscaling;
mod fitting;
mod oracle;
mod spilling;
mod stores;

use std::sync::Arc;

use http::Method;
use towline_tests::prelude::*;

/// For a plane whose API server may dial a Service of type ExternalName, such as one on loopback.
async fn plane() -> Result<Arc<ControlPlane>> {
    let options = Options::new().args(["--enable-aggregator-routing=false"]);
    ControlPlane::private()
        .scheduler()
        .api_server(options)
        .start()
        .await
}

/// Each member has a plane of its own, with no node.
async fn fleet_of(names: &[&str]) -> Result<Fleet> {
    let broker = Broker::start().await?;
    let mut agents = Vec::new();
    for name in names {
        let options = Options::new().args(["--facts-interval=1s"]);
        agents.push(
            Agent::builder(&broker, &plane().await?, name)
                .options(options)
                .join()
                .await?,
        );
    }
    Fleet::of(broker, agents).await
}

/// Waits until the agent has seen as many nodes as its cluster has.
async fn see_nodes(fleet: &Fleet, agent: &Agent) -> Result<()> {
    let nodes = agent.plane.list("v1", "Node", "").await?.len() as u32;
    eventually("the agent to count the nodes", async || {
        let counted = fleet
            .client
            .cluster_status(&agent.cluster)
            .await?
            .facts
            .and_then(|it| it.nodes);
        ensure!(
            counted
                == Some(v1::Nodes {
                    total: nodes,
                    ready: nodes
                }),
            "{counted:?}"
        );
        Ok(())
    })
    .await
}

async fn add_nodes(fleet: &Fleet, member: usize, nodes: usize, cpus: u32) -> Result<()> {
    let agent = &fleet.agents[member];
    for _ in 0..nodes {
        let resources = json!({"cpu": cpus.to_string(), "memory": "64Gi", "pods": "110"});
        node::add(
            &agent.plane,
            object("v1", "Node", "", &unique("node")),
            resources,
        )
        .await?;
    }
    see_nodes(fleet, agent).await
}

/// With the pods of a namespace, which the garbage collector would take a minute to find.
async fn remove_nodes(plane: &ControlPlane, namespace: &str) -> Result<()> {
    let at_once = json!({"gracePeriodSeconds": 0});
    for path in [
        "/api/v1/nodes".into(),
        format!("/api/v1/namespaces/{namespace}/pods"),
    ] {
        plane
            .call(Method::DELETE, &path, "application/json", Some(&at_once))
            .await?;
    }
    Ok(())
}

fn sized(namespace: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let mut workload = deployment(namespace, name, "app:1");
    workload["spec"]["replicas"] = replicas.into();
    workload["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": cpu}});
    workload
}

/// Waits until each member has so many ready replicas, and no more.
async fn runs(fleet: &Fleet, workload: &Value, expected: &[u64]) -> Result<()> {
    eventually(&format!("{expected:?} replicas"), async || {
        let mut found = Vec::new();
        for agent in &fleet.agents {
            let live = agent.plane.find(workload).await?.unwrap_or_default();
            let counts = [&live["spec"]["replicas"], &live["status"]["readyReplicas"]];
            found.push(counts.map(|it| it.as_u64().unwrap_or_default()));
        }
        ensure!(
            found
                .iter()
                .zip(expected)
                .all(|(found, expected)| *found == [*expected; 2]),
            "{found:?}"
        );
        Ok(())
    })
    .await
}

async fn is_pending(fleet: &Fleet, work: &str, texts: &[&str]) -> Result<()> {
    eventually(&format!("{work} to lack {texts:?}"), async || {
        let status = fleet.client.work_is(work, "Pending").await?;
        ensure!(
            status.reason == "InsufficientCapacity"
                && texts.iter().all(|it| status.message.contains(it)),
            "{status:?}"
        );
        Ok(())
    })
    .await
}
