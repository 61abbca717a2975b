//! How long an endpoint's change takes to reach another cluster, in a Service of 1,000 endpoints.

use std::time::Instant;

use tokio::{
    time::{sleep, timeout},
    try_join,
};
use towline_tests::{Watch, prelude::*};

use crate::{
    report,
    sizes::Sizes,
    testbed::{SAMPLE_INTERVAL, STEP_TIMEOUT, Testbed},
};

const DISCOVERY: &str = "discovery.k8s.io/v1";
const SLICES: usize = 10;
const ENDPOINTS_A_SLICE: usize = 100;

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let (source, target, broker) = try_join!(Testbed::plane(), Testbed::plane(), Broker::start())?;
    let join = |plane, name| {
        Agent::builder(&broker, plane, name)
            .options(Options::new().without("--leader-elect"))
            .join()
    };
    let (_exporter, importer) = try_join!(join(&source, "eu-1"), join(&target, "us-1"))?;
    try_join!(
        source.create_namespace("shop"),
        target.create_namespace("shop")
    )?;
    let from = source.api_as("bare")?;
    let to = target.api_as("bare")?;
    for name in ["web", "bare"] {
        from.apply(&service("shop", name, "ClusterIP")).await?;
        for index in 0..SLICES {
            from.apply(&slice(name, index, "10.0.0.1")).await?;
        }
    }
    let export = object(
        "multicluster.x-k8s.io/v1alpha1",
        "ServiceExport",
        "shop",
        "web",
    );
    eventually("the ServiceExport to be taken", async || {
        from.apply(&export).await
    })
    .await?;
    eventually("the import", async || {
        ensure!(
            to.list(DISCOVERY, "EndpointSlice", "shop").await?.len() == SLICES,
            "a slice is missing"
        );
        Ok(())
    })
    .await?;
    for index in 0..SLICES {
        to.apply(&slice("bare", index, "10.0.0.1")).await?;
    }

    let (_, mut watch) = target.watch(DISCOVERY, "EndpointSlice", "shop").await?;
    let mut towline = Vec::new();
    let mut bare = Vec::new();
    for sample in 0..sizes.samples.get() {
        let address = |side: u8| format!("10.{side}.{}.{}", sample / 250 % 250, 1 + sample % 250);
        let ours = slice("web", sample % SLICES, &address(1));
        let theirs = slice("bare", sample % SLICES, &address(2));
        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let (_, seen) = try_join!(from.apply(&ours), shown(&mut watch, &ours))?;
        towline.push(seen - start);

        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        let twice = async {
            from.apply(&theirs).await?;
            to.apply(&theirs).await
        };
        let (_, seen) = try_join!(twice, shown(&mut watch, &theirs))?;
        bare.push(seen - start);
    }
    report::latency(
        "Services: endpoint change to import (bare: 2 applies)",
        &towline,
        &bare,
    );
    report::memory(
        "Services: agent's memory with 1,000 endpoints imported",
        importer.rss()?,
    );
    Ok(())
}

/// Only its first address varies.
fn slice(service: &str, index: usize, first: &str) -> Value {
    let mut slice = object(
        DISCOVERY,
        "EndpointSlice",
        "shop",
        &format!("{service}-{index}"),
    );
    let others = (1..ENDPOINTS_A_SLICE).map(|host| format!("10.100.{index}.{host}"));
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": service});
    slice["addressType"] = json!("IPv4");
    slice["ports"] = json!([{"port": 8080}]);
    slice["endpoints"] = [first.to_owned()]
        .into_iter()
        .chain(others)
        .map(|it| json!({"addresses": [it]}))
        .collect();
    slice
}

/// When the watch shows a slice with the same first address as `slice`.
async fn shown(watch: &mut Watch, slice: &Value) -> Result<Instant> {
    let arrival = async {
        while watch.next().await?.1["endpoints"][0]["addresses"]
            != slice["endpoints"][0]["addresses"]
        {}
        Ok(Instant::now())
    };
    timeout(STEP_TIMEOUT, arrival)
        .await
        .context("the change never arrived")?
}
