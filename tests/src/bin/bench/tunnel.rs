//! Requests through the tunnel, beside the same requests straight to the API server. Both use
//! HTTP/2, as kubectl does.

use std::time::{Duration, Instant};

use towline_tests::{
    endpoint::{Connection, Endpoint, drain},
    prelude::*,
};

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, Testbed, concurrently},
};

/// A GET is so much quicker than a delivery that it can have more samples.
const GETS_A_SAMPLE: usize = 10;
const LISTS: usize = 5;

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let testbed = Testbed::on(Testbed::plane().await?).await?;
    let fleet = &testbed.fleet;
    let folder = Folder::new("kube")?;
    let rbac = "rbac.authorization.k8s.io";
    let mut binding = object(&format!("{rbac}/v1"), "ClusterRoleBinding", "", "tunnel");
    binding["roleRef"] = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] =
        json!([{"apiGroup": rbac, "kind": "Group", "name": "towline:default:admin"}]);
    fleet.plane().apply(&binding).await?;
    let kubeconfig = folder.write("config", fleet.cli(&["kubeconfig", CLUSTER])?.ok().await?)?;
    let tunnel = Endpoint::from_kubeconfig(&kubeconfig)?.connect().await?;
    let direct = Endpoint::from_kubeconfig(&fleet.plane().admin_kubeconfig("bare")?)?
        .connect()
        .await?;

    let small = format!("/api/v1/namespaces/{}/configmaps/warm", fleet.namespace);
    eventually("the role binding to count", async || {
        fetch(&tunnel, &small).await
    })
    .await?;
    let (through, bare) = time_alternately(
        &tunnel,
        &direct,
        &small,
        sizes.samples.get() * GETS_A_SAMPLE,
    )
    .await?;
    report::latency("Tunnel: GET of one ConfigMap", &through, &bare);

    let megabytes = if sizes.tiny { 2 } else { 100 };
    let namespace = fleet.plane().new_namespace().await?;
    let list = format!("/api/v1/namespaces/{namespace}/configmaps");
    let large_objects = config_maps(&namespace, megabytes * 10, &noise(100_000));
    concurrently(
        large_objects
            .iter()
            .map(|object| testbed.bare.post(&list, object)),
    )
    .await?;
    let memory = || anyhow::Ok([fleet.broker.rss()?, fleet.agent().rss()?]);
    let before = memory()?;
    let mut peak = before;
    let (through, bare) = tokio::select! {
        times = time_alternately(&tunnel, &direct, &list, LISTS) => times?,
        failed = async {
            loop {
                let now = memory()?;
                peak = [0, 1].map(|program| peak[program].max(now[program]));
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        } => return failed,
    };
    let through = report::percentile(&through, 50);
    let bare = report::percentile(&bare, 50);
    report::seconds(
        &format!("Tunnel: list of {megabytes} MB, median of {LISTS}"),
        through,
        bare,
    );
    for (index, program) in ["broker", "agent"].into_iter().enumerate() {
        report::memory(
            &format!("Tunnel: {program}'s memory before those lists"),
            before[index],
        );
        report::memory(
            &format!("Tunnel: {program}'s memory at its peak during them"),
            peak[index],
        );
    }
    Ok(())
}

/// The time to the last byte, and the length.
async fn fetch(connection: &Connection, path: &str) -> Result<(Duration, usize)> {
    let started = Instant::now();
    let length = drain(connection.open(path).await?).await?;
    Ok((started.elapsed(), length))
}

/// Alternates, so that a change in the machine's load falls on both. A first round warms them, and
/// is not counted.
async fn time_alternately(
    tunnel: &Connection,
    direct: &Connection,
    path: &str,
    rounds: usize,
) -> Result<(Vec<Duration>, Vec<Duration>)> {
    let mut times = Vec::new();
    for _ in 0..=rounds {
        let (through, length) = fetch(tunnel, path).await?;
        let (bare, wanted) = fetch(direct, path).await?;
        // A list's resource version may gain a digit between the two.
        ensure!(
            length.abs_diff(wanted) <= 1,
            "{length} bytes came through the tunnel, and {wanted} directly"
        );
        times.push((through, bare));
    }
    Ok(times.into_iter().skip(1).unzip())
}
