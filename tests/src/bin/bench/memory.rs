//! Resident memory of the agent and the broker.

use tokio::time::sleep;
use towline_common::model::quantity::Quantity;
use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, STEP_TIMEOUT, Testbed, concurrently},
};

pub(crate) async fn at_rest(testbed: &Testbed, when: &str, sizes: &Sizes) -> Result<()> {
    sleep(sizes.settle()).await;
    report::memory(
        &format!("agent memory, {when}"),
        testbed.fleet.agent().rss()?,
    );
    report::memory(
        &format!("broker memory, {when}"),
        testbed.fleet.broker.rss()?,
    );
    Ok(())
}

pub(crate) async fn beside_foreign_objects(sizes: &Sizes) -> Result<()> {
    let config_maps = sizes.foreign_config_maps;
    let pods = sizes.foreign_pods.get();
    let plane = Testbed::plane().await?;
    let namespace = plane.new_namespace().await?;
    let foreign = (0..config_maps)
        .map(|index| config_map(&namespace, &format!("foreign-{index}"), &noise(2048)));
    let foreign = foreign.chain((0..pods).map(|index| pod(&namespace, index)));
    concurrently(foreign.map(async |object| plane.apply(&object).await)).await?;

    let testbed = Testbed::on(plane).await?;
    // An agent that had not looked at the pods would be small for the wrong reason.
    within(STEP_TIMEOUT, "the agent to count the pods", async || {
        let facts = testbed.fleet.client.cluster_status(CLUSTER).await?.facts;
        let resources = facts
            .and_then(|facts| facts.resources)
            .context("no resources are reported")?;
        let reported = [&resources.pending, &resources.allocated]
            .into_iter()
            .filter_map(|sums| sums.get("pods"));
        let counted = reported
            .map(|quantity| count(quantity))
            .sum::<Result<usize>>()?;
        ensure!(counted == pods, "it counts {counted} of {pods}");
        Ok(())
    })
    .await?;
    sleep(sizes.settle()).await;
    let what = format!("agent memory beside {config_maps} foreign ConfigMaps and {pods} pods");
    report::memory(&what, testbed.fleet.agent().rss()?);
    Ok(())
}

/// The environment brings it near the size of a real pod.
fn pod(namespace: &str, index: usize) -> Value {
    let env: Vec<_> = (0..20)
        .map(|index| json!({"name": format!("SETTING_{index}"), "value": noise(40)}))
        .collect();
    let mut pod = object("v1", "Pod", namespace, &format!("foreign-{index}"));
    pod["spec"] = json!({
        "containers": [{"name": "main", "image": "app:1", "env": env, "resources": {"requests": {"cpu": "100m"}}}],
    });
    pod
}

/// Kubernetes writes 5000 as `5k`.
fn count(quantity: &str) -> Result<usize> {
    let parsed =
        Quantity::parse(quantity).with_context(|| format!("{quantity:?} is not a quantity"))?;
    Ok(usize::try_from(parsed.milli / 1000)?)
}
