//! Works placed by capacity beside the same Works placed by name, and a join among few and many clusters.

use std::time::{Duration, Instant};

use towline_tests::prelude::*;

use super::{
    swarm::{Swarm, cluster_name},
    waits::{all_healthy, counts_of, until},
    work_for,
};
use crate::{
    report,
    sizes::Sizes,
    testbed::{concurrently, healthy},
};

const REPLICAS: usize = 3;

/// The scheduled Works that are there when a cluster joins.
const WORKS_AT_A_JOIN: usize = 100;

#[derive(Clone, Copy)]
enum Way {
    OneCopy,
    Divided,
}

impl Way {
    fn clusters(self) -> usize {
        match self {
            Self::OneCopy => 1,
            Self::Divided => REPLICAS,
        }
    }

    fn place(self, placement: &mut v1::Placement) {
        placement.fit = true;
        match self {
            Self::OneCopy => placement.count = Some(1),
            Self::Divided => {
                placement.divide_replicas.get_or_insert_default().by = "Capacity".into()
            }
        }
    }
}

fn application(name: &str) -> Result<v1::Work> {
    let mut workload = deployment("shop", name, "app:1");
    workload["spec"]["replicas"] = REPLICAS.into();
    workload["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "500m"}});
    work_for(name, "", &[workload])
}

fn placement_of(work: &mut v1::Work) -> &mut v1::Placement {
    work.spec
        .get_or_insert_default()
        .placement
        .get_or_insert_default()
}

fn by_capacity(index: usize, way: Way) -> Result<v1::Work> {
    let mut work = application(&format!("app-{index}"))?;
    way.place(placement_of(&mut work));
    Ok(work)
}

/// Divided ones are divided evenly, so that they are rendered for each cluster too.
fn by_name(index: usize, way: Way, agents: usize) -> Result<v1::Work> {
    let mut work = application(&format!("app-{index}"))?;
    *placement_of(&mut work) = v1::Placement {
        clusters: (0..way.clusters())
            .map(|offset| cluster_name((index + offset) % agents))
            .collect(),
        divide_replicas: matches!(way, Way::Divided).then(Default::default),
        ..Default::default()
    };
    Ok(work)
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize / 10;
    for (way, what) in [
        (Way::OneCopy, "one copy where it fits"),
        (Way::Divided, "divided by capacity"),
    ] {
        let named = burst(agents, sizes, |index| by_name(index, way, agents)).await?;
        let scheduled = burst(agents, sizes, |index| by_capacity(index, way)).await?;
        report::seconds(
            &format!("{agents} Works over {agents} clusters, {what} (baseline: by name)"),
            scheduled,
            named,
        );
    }
    let among_few = joins(agents, sizes).await?;
    let among_many = joins(agents * 10, sizes).await?;
    report::median(
        &format!(
            "a join among {} clusters, until Healthy (baseline: among {agents})",
            agents * 10
        ),
        &among_many,
        &among_few,
    );
    Ok(())
}

/// From the first apply until a watch has shown every Work Healthy.
async fn burst(
    agents: usize,
    sizes: &Sizes,
    work: impl Fn(usize) -> Result<v1::Work>,
) -> Result<Duration> {
    let brokers = [Broker::start().await?];
    let _swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let client = brokers[0].client()?;
    let mut watch = client
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?
        .into_inner();
    let start = Instant::now();
    let applies = concurrently((0..agents).map(async |index| client.apply(work(index)?).await));
    let ((), end) = tokio::try_join!(applies, healthy(&mut watch, "app-", agents))?;
    Ok(end - start)
}

/// Each cluster joins, is asked, and gets the one Work that goes wherever it fits.
async fn joins(agents: usize, sizes: &Sizes) -> Result<Vec<Duration>> {
    let brokers = [Broker::start().await?];
    let swarm = Swarm::joined(&brokers, agents, sizes).await?;
    let client = brokers[0].client()?;
    let mut everywhere = application("everywhere")?;
    placement_of(&mut everywhere).fit = true;
    client.apply(everywhere).await?;
    all_healthy(&client, agents).await?;
    let works = WORKS_AT_A_JOIN.min(agents);
    let way = |index: usize| [Way::OneCopy, Way::Divided][index % 2];
    concurrently((0..works).map(async |index| client.apply(by_capacity(index, way(index))?).await))
        .await?;
    all_healthy(&client, agents + works).await?;
    tokio::time::sleep(sizes.settle()).await;

    let mut samples = Vec::new();
    for serial in agents..agents + sizes.samples.get() {
        let start = Instant::now();
        let has_it = async || Ok(counts_of(&client, "everywhere").await?.healthy as usize > serial);
        // The swarm looks only now and then whether an agent has joined.
        let delivered = async {
            until(
                "the Work on the new cluster",
                Duration::from_micros(500),
                has_it,
            )
            .await?;
            Ok(start.elapsed())
        };
        samples.push(tokio::try_join!(swarm.join(serial..serial + 1), delivered)?.1);
    }
    Ok(samples)
}
