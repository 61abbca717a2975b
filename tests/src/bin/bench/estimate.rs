//! How long a real agent takes to say how many pods fit on many nodes.

use std::time::Instant;

use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, STEP_TIMEOUT, Testbed, concurrently},
};

const PODS_A_NODE: usize = 4;
const CPUS_A_NODE: usize = 16;

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let nodes = sizes.nodes.get();
    let plane = Testbed::plane().await?;
    let namespace = plane.new_namespace().await?;
    let resources = json!({"cpu": CPUS_A_NODE.to_string(), "memory": "64Gi", "pods": "110"});
    concurrently((0..nodes).map(|index| node::add(&plane, some_node(index), resources.clone())))
        .await?;
    let pods = (0..nodes * PODS_A_NODE).map(|index| some_pod(&namespace, index));
    concurrently(pods.map(async |pod| plane.apply(&pod).await)).await?;

    let testbed = Testbed::on(plane).await?;
    let client = &testbed.fleet.client;
    let mut web = deployment(&namespace, "web", "web:1");
    web["spec"]["replicas"] = (nodes * 2).into();
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "1", "memory": "1Gi"}});
    let mut work = work("web", &[CLUSTER], &[web]);
    work.spec
        .get_or_insert_default()
        .placement
        .get_or_insert_default()
        .fit = true;
    client.apply(work).await?;

    let request = v1::ExplainPlacementRequest {
        work: "web".into(),
        with_shares: true,
        ..Default::default()
    };
    let estimate = async || {
        let start = Instant::now();
        let shares = client
            .works()
            .explain_placement(request.clone())
            .await?
            .into_inner()
            .shares;
        let room = shares
            .first()
            .and_then(|share| share.workloads.first()?.room);
        ensure!(
            room == Some((nodes * (CPUS_A_NODE - PODS_A_NODE)) as u32),
            "{shares:?}"
        );
        Ok(start.elapsed())
    };
    within(
        STEP_TIMEOUT,
        "the agent to count the nodes and the pods",
        &estimate,
    )
    .await?;
    let mut samples = Vec::new();
    for _ in 0..sizes.samples.get() {
        samples.push(estimate().await?);
    }
    let about = format!("{nodes} nodes and {} pods", nodes * PODS_A_NODE);
    report::value(
        &format!("an estimate for {about}, as a client sees it"),
        "ms",
        report::milliseconds(report::percentile(&samples, 50)),
    );
    tokio::time::sleep(sizes.settle()).await;
    report::memory(
        &format!("agent memory with {about}"),
        testbed.fleet.agent().rss()?,
    );
    Ok(())
}

fn some_node(index: usize) -> Value {
    let mut node = object("v1", "Node", "", &format!("node-{index}"));
    node["metadata"]["labels"] = json!({
        "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "pool": format!("pool-{}", index % 20),
        "topology.kubernetes.io/zone": format!("zone-{}", index % 3),
    });
    node
}

fn some_pod(namespace: &str, index: usize) -> Value {
    let mut pod = object("v1", "Pod", namespace, &format!("pod-{index}"));
    let requests = json!({"cpu": "1", "memory": format!("{}Mi", 256 + index % 200)});
    pod["spec"] = json!({
        "nodeName": format!("node-{}", index / PODS_A_NODE),
        "containers": [{"name": "main", "image": "app:1", "resources": {"requests": requests}}],
    });
    pod
}
