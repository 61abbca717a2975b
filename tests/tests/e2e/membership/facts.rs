//! What an agent says of its cluster, and what the broker says when it hears nothing.

use std::time::SystemTime;

use towline_tests::{Authority, Certificate, prelude::*};

use super::member_uid;
use crate::support::{barriers::is_in_flight, member::definition};

async fn facts_where(
    client: &Client,
    what: &str,
    holds: impl Fn(&v1::ClusterFacts) -> bool,
) -> Result<v1::ClusterFacts> {
    eventually(what, async || {
        let facts = client
            .cluster_status("eu-1")
            .await?
            .facts
            .context("there are no facts")?;
        ensure!(
            holds(&facts),
            "{:?}",
            v1::ClusterFacts {
                apis: vec![],
                ..facts
            }
        );
        Ok(facts)
    })
    .await
}

fn serves(facts: &v1::ClusterFacts, group_version: &str, kind: &str) -> bool {
    facts.apis.iter().any(|api| {
        api.group_version == group_version && api.kinds.iter().any(|served| served == kind)
    })
}

async fn add_node(plane: &ControlPlane, zone: &str, ready: &str) -> Result<()> {
    let mut node = object("v1", "Node", "", zone);
    node["metadata"]["labels"] =
        json!({"topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": zone});
    node["spec"] = json!({"providerID": format!("acme:///{zone}")});
    plane.apply(&node).await?;
    let status = json!({
        "capacity": {"cpu": "4", "memory": "8Gi", "pods": "110", "example.test/gpu": "1"},
        "allocatable": {"cpu": "3500m", "memory": "7Gi", "pods": "110", "example.test/gpu": "1"},
        "conditions": [{"type": "Ready", "status": ready}],
    });
    plane.patch_status(&node, status).await.map(drop)
}

fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "image": "example.invalid/app", "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

async fn add_pod(plane: &ControlPlane, name: &str, spec: Value) -> Result<Value> {
    let mut pod = object("v1", "Pod", "counted", name);
    pod["spec"] = spec;
    // Admission learns of a new RuntimeClass a moment late.
    eventually("the pod to be admitted", async || plane.apply(&pod).await).await?;
    Ok(pod)
}

#[tokio::test]
async fn nodes_and_resources_are_counted_as_the_scheduler_counts_and_follow_changes() -> Result<()>
{
    let plane = ControlPlane::private().start().await?;
    let broker = Broker::start().await?;
    plane.create_namespace("counted").await?;
    add_node(&plane, "b", "False").await?;
    add_node(&plane, "a", "True").await?;
    let mut class = object("node.k8s.io/v1", "RuntimeClass", "", "boxed");
    (class["handler"], class["overhead"]) = (
        json!("boxed"),
        json!({"podFixed": {"cpu": "10m", "memory": "8Mi"}}),
    );
    plane.apply(&class).await?;
    let mut sidecar = container("sidecar", "50m", "32Mi");
    sidecar["restartPolicy"] = "Always".into();
    // CPU peaks while `setup` runs beside the sidecar, and memory once the main containers do.
    let spec = json!({
        "nodeName": "a",
        "runtimeClassName": "boxed",
        "initContainers": [sidecar, container("setup", "500m", "16Mi")],
        "containers": [container("one", "100m", "64Mi"), container("two", "200m", "64Mi")],
    });
    let running = add_pod(&plane, "running", spec).await?;
    let done = add_pod(
        &plane,
        "done",
        json!({"nodeName": "a", "containers": [container("main", "2", "1Gi")]}),
    )
    .await?;
    plane
        .patch_status(&done, json!({"phase": "Succeeded"}))
        .await?;
    add_pod(
        &plane,
        "waiting",
        json!({"containers": [container("main", "250m", "100Mi")]}),
    )
    .await?;

    let options = Options::new().args(["--facts-interval", "1s"]);
    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .options(options)
        .join()
        .await?;
    let client = broker.client()?;
    let allocated =
        |facts: &v1::ClusterFacts| json!(facts.resources.clone().unwrap_or_default().allocated);
    let facts = facts_where(&client, "nodes and pods", |facts| {
        facts.nodes.is_some() && allocated(facts)["pods"] == "1"
    })
    .await?;
    assert_eq!(facts.nodes, Some(v1::Nodes { total: 2, ready: 1 }));
    assert_eq!(
        json!(facts.claims),
        json!({"provider": "acme", "region": "north", "zones": "a_b"})
    );
    let resources = facts.resources.unwrap_or_default();
    assert_eq!(
        json!(resources.capacity),
        json!({"cpu": "8", "memory": "16Gi", "pods": "220", "example.test/gpu": "2"})
    );
    assert_eq!(
        json!(resources.allocatable),
        json!({"cpu": "7", "memory": "14Gi", "pods": "220", "example.test/gpu": "2"})
    );
    assert_eq!(
        json!(resources.allocated),
        json!({"cpu": "560m", "memory": "168Mi", "pods": "1"})
    );
    assert_eq!(
        json!(resources.pending),
        json!({"cpu": "250m", "memory": "100Mi", "pods": "1"})
    );

    let table = broker.cli(&["get", "clusters"])?.ok().await?;
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows[0].join(" "),
        "NAME STATE KUBERNETES AGENT NODES CPU MEMORY LAST SEEN"
    );
    assert_eq!(
        rows[1][..5],
        [
            "eu-1",
            "Ready",
            &facts.kubernetes_version,
            env!("CARGO_PKG_VERSION"),
            "1/2"
        ]
    );

    add_node(&plane, "b", "True").await?;
    plane
        .patch_status(&running, json!({"phase": "Failed"}))
        .await?;
    plane
        .apply(&definition("example.test", "Buoy", "Cluster"))
        .await?;
    facts_where(&client, "the changes", |facts| {
        facts.nodes == Some(v1::Nodes { total: 2, ready: 2 })
            && matches!(allocated(facts)["cpu"].as_str(), None | Some("0"))
            && serves(facts, "example.test/v1", "Buoy")
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_pod_that_is_being_shrunk_counts_as_large_until_it_has_shrunk() -> Result<()> {
    let plane = ControlPlane::private().start().await?;
    let broker = Broker::start().await?;
    plane.create_namespace("counted").await?;
    let pod = add_pod(
        &plane,
        "resized",
        json!({"nodeName": "a", "containers": [container("main", "200m", "1Mi")]}),
    )
    .await?;
    let options = Options::new().args(["--facts-interval", "1s"]);
    let _agent = Agent::builder(&broker, &plane, "eu-1")
        .options(options)
        .join()
        .await?;
    let client = broker.client()?;
    let allocated =
        |facts: &v1::ClusterFacts| json!(facts.resources.clone().unwrap_or_default().allocated);
    for cpu in ["700m", "200m"] {
        plane
            .patch_status(
                &pod,
                json!({"containerStatuses": [container("main", cpu, "1Mi")]}),
            )
            .await?;
        facts_where(&client, cpu, |facts| allocated(facts)["cpu"] == cpu).await?;
    }
    Ok(())
}

#[tokio::test]
async fn versions_apis_claims_and_the_endpoint_are_reported_and_no_claim_becomes_a_label()
-> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let folder = Folder::new("ca")?;
    let ca = Authority::new("member")?.pem();
    let options = Options::new()
        .args([
            "--facts-interval",
            "1s",
            "--claim",
            "region=moon",
            "--claim",
            "env=prod",
        ])
        .args([
            "--external-url",
            "https://one.example.test",
            "--external-url",
            "https://two.example.test",
        ])
        .args(["--external-proxy-url", "http://proxy.example.test:3128"])
        .args(["--external-ca-file", &folder.write("ca.crt", &ca)?]);
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .options(options)
        .join()
        .await?;
    let client = broker.client()?;

    let facts = facts_where(&client, "the APIs", |facts| {
        serves(facts, "apps/v1", "Deployment")
    })
    .await?;
    assert!(serves(&facts, "v1", "ConfigMap"));
    let version: Value = serde_json::from_str(&plane.get_text("/version").await?)?;
    assert_eq!(version["gitVersion"], facts.kubernetes_version);
    assert_eq!(
        [&facts.claims["region"], &facts.claims["env"]],
        ["moon", "prod"]
    );
    let endpoint = facts.endpoint.context("no endpoint")?;
    assert_eq!(
        endpoint.urls,
        ["https://one.example.test", "https://two.example.test"]
    );
    assert_eq!(
        (endpoint.ca_bundle.trim(), &*endpoint.proxy_url),
        (ca.trim(), "http://proxy.example.test:3128")
    );

    let status = client.cluster_status("eu-1").await?;
    assert_eq!(
        (&*status.agent_version, status.member_uid),
        (env!("CARGO_PKG_VERSION"), member_uid(&plane).await?)
    );
    let expiry = SystemTime::try_from(status.certificate_expire_time.context("no expiry")?)?;
    assert_eq!(
        expiry,
        Certificate::parse(&agent.identity().await?.certificate)?.expires
    );
    assert!(client.cluster_metadata("eu-1").await?.labels.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_cluster_whose_agent_is_gone_is_unknown_since_it_was_last_seen() -> Result<()> {
    let start = SystemTime::now();
    let fleet = Fleet::one().await?;
    fleet.deliver_one("app").await?;
    fleet.agent().kill();
    let end = SystemTime::now() + secs(1);

    let status = fleet.client.wait_for_cluster("eu-1", "Unknown").await?;
    let last_seen = SystemTime::try_from(status.last_seen_time.context("no time")?)?;
    assert!((start..end).contains(&last_seen), "{status:?}");
    fleet.client.work_is("app", "Unknown").await?;
    assert!(
        fleet
            .cli(&["get", "clusters"])?
            .ok()
            .await?
            .contains("Unknown")
    );

    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_cluster_whose_api_server_is_gone_is_not_ready_once_the_threshold_is_passed() -> Result<()>
{
    let plane = ControlPlane::private().start().await?;
    let hasty = Broker::start().await?;
    let patient = Broker::start().await?;
    let mut agents = Vec::new();
    for (broker, threshold) in [(&hasty, "2"), (&patient, "1000")] {
        let options = Options::new().args([
            "--api-probe-interval",
            "500ms",
            "--api-failure-threshold",
            threshold,
        ]);
        agents.push(
            Agent::builder(broker, &plane, "eu-1")
                .options(options)
                .join()
                .await?,
        );
    }
    let hasty = hasty.client()?;
    let patient = patient.client()?;

    plane.stop_api_server();
    assert_ne!(
        hasty.wait_for_cluster("eu-1", "NotReady").await?.message,
        ""
    );
    // Twice the probes that the hasty agent needed. A verdict would leave ahead of a later report.
    tokio::time::sleep(secs(2)).await;
    let later = config_map("default", "later", "1");
    patient.apply(work("later", &["eu-1"], &[later])).await?;
    eventually("the patient agent to report", async || {
        let status = patient.assignment("later", "eu-1").await?;
        ensure!(!is_in_flight(&status), "{status:?}");
        Ok(())
    })
    .await?;
    hasty.cluster_is("eu-1", "NotReady").await?;
    patient.cluster_is("eu-1", "Ready").await?;

    plane.start_api_server().await?;
    hasty.wait_for_cluster("eu-1", "Ready").await.map(drop)
}
