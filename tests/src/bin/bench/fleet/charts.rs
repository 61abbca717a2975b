//! One chart for a tenth of the fleet, with five sets of values.

use towline_common::model::files::{Entry, Files};
use towline_proto::v1::{From, HelmChart, Override};
use towline_tests::prelude::*;

use super::{
    labels::SHARDS,
    swarm::{Order, Swarm},
    waits::fan_out,
    work_for,
};
use crate::{
    report,
    sizes::Sizes,
    sources::{chart_files, helm_runs},
};

const VALUE_SETS: usize = 5;

fn chart_work() -> Result<v1::Work> {
    let mut files = Files::default();
    for (path, content) in chart_files() {
        files.insert(&format!("shop/{path}"), Entry::File(content.into()))?;
    }
    let mut work = work_for("shop", "", &[])?;
    let spec = work.spec.get_or_insert_default();
    spec.from = Some(From {
        helm: Some(HelmChart {
            chart: "./shop".into(),
            archive: files.to_archive()?,
            ..Default::default()
        }),
        ..Default::default()
    });
    for shard in 0..SHARDS {
        spec.overrides.push(Override {
            selector: Some(v1::LabelSelector {
                match_labels: [("shard".into(), shard.to_string())].into(),
                ..Default::default()
            }),
            values: format!("version: {}", shard % VALUE_SETS),
            ..Default::default()
        });
    }
    Ok(work)
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize / 10;
    let brokers = [Broker::start_with(Options::new().renderers()?).await?];
    let swarm = Swarm::start(agents, sizes).await?;
    // A chart is also rendered for each version of Kubernetes.
    swarm.ask_all(Order::OnePlatform).await?;
    swarm.invite(&brokers).await?;
    swarm.join(0..agents).await?;
    let [broker] = &brokers;
    let time = fan_out(&broker.client()?, chart_work()?, agents).await?;
    let named = |what| format!("a chart for {agents} agents, {VALUE_SETS} sets of values: {what}");
    report::value(&named("until recorded Healthy"), "s", time.as_secs_f64());
    report::value(&named("renders"), "", helm_runs(broker).await?);
    Ok(())
}
