//! How long a small apply and a read take beside one large change.

use std::time::{Duration, Instant};

use tokio::{
    task::JoinSet,
    time::{interval, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use towline_tests::prelude::*;

use super::{churn, fleet::LoadedFleet, measure::BRIEF_QUIET, mix};
use crate::{
    fleet::{swarm::cluster_name, waits::retrying},
    report,
    sizes::Sizes,
    testbed::payload,
};

/// Between two requests of one kind. They do not wait for answers, so a stall counts for as long
/// as it lasts.
const INTERVAL: Duration = Duration::from_millis(20);
/// Requests take turns among so many Works, so that they seldom wait for each other.
const SMALL_WORKS: usize = 16;

#[derive(Clone, Copy)]
enum Request {
    Apply,
    Read,
}

impl Request {
    const ALL: [Self; 2] = [Self::Apply, Self::Read];

    fn name(self) -> &'static str {
        match self {
            Self::Apply => "a small apply",
            Self::Read => "a read",
        }
    }

    /// Returns how long it took, with any retries.
    async fn send(self, client: Client, turn: usize) -> Result<Duration> {
        let name = format!("probe-{}", turn % SMALL_WORKS);
        let work = work(&name, &[&cluster_name(0)], &[payload("shop", &name)]);
        let start = Instant::now();
        match self {
            Self::Apply => drop(retrying(|| client.apply(work.clone())).await?),
            Self::Read => drop(retrying(|| client.work_status(&name)).await?),
        }
        Ok(start.elapsed())
    }
}

/// One kind of request, on a connection of its own to each broker.
#[derive(Clone)]
struct Probe {
    request: Request,
    clients: Vec<Client>,
}

impl Probe {
    /// Opens the connections, and makes the small Works if it applies.
    async fn warm(request: Request, brokers: &[Broker]) -> Result<Self> {
        let clients = brokers.iter().map(Broker::client).collect::<Result<_>>()?;
        let probe = Self { request, clients };
        for turn in 0..SMALL_WORKS.max(brokers.len()) {
            probe.send(turn).await?;
        }
        Ok(probe)
    }

    fn send(&self, turn: usize) -> impl Future<Output = Result<Duration>> + use<> {
        let client = self.clients[turn % self.clients.len()].clone();
        self.request.send(client, turn)
    }

    /// Sends until `stop`, and then waits for the answers that are still due.
    async fn run(self, stop: CancellationToken) -> Result<Vec<Duration>> {
        if let Request::Read = self.request {
            // Otherwise each read would meet an apply.
            sleep(INTERVAL / 2).await;
        }
        let mut requests = JoinSet::new();
        let mut ticks = interval(INTERVAL);
        ticks.reset();
        for turn in 0.. {
            requests.spawn(self.send(turn));
            if stop.run_until_cancelled(ticks.tick()).await.is_none() {
                break;
            }
        }
        requests.join_all().await.into_iter().collect()
    }
}

/// Runs `job`, and returns the samples that each probe took meanwhile.
async fn sample(
    probes: &[Probe],
    job: impl Future<Output = Result<()>>,
) -> Result<Vec<Vec<Duration>>> {
    let stop = CancellationToken::new();
    let start = |probe: &Probe| tokio::spawn(probe.clone().run(stop.clone()));
    let tasks = probes.iter().map(start).map(AbortOnDropHandle::new);
    let tasks: Vec<_> = tasks.collect();
    Box::pin(job).await?;
    stop.cancel();
    let mut samples = Vec::new();
    for task in tasks {
        samples.push(task.await??);
    }
    Ok(samples)
}

/// The probes, and the median of each in a fleet at rest.
struct Probes {
    all: Vec<Probe>,
    at_rest: Vec<Duration>,
}

impl LoadedFleet {
    /// Each change leaves one more Work on every cluster.
    pub(in crate::fleet) async fn probe_large_changes(&self, sizes: &Sizes) -> Result<()> {
        let probes = self.probe_at_rest(sizes).await?;

        let fan_out = self.deliver(mix::plain("fan-out", "")?);
        self.probe_beside(&probes, "a fan-out", fan_out).await?;

        let (label, value) = mix::HEAVY;
        let awaited = mix::plain("relabelled", &format!("{label}={value}"))?;
        self.client.apply(awaited).await?;
        let request = v1::LabelClusterRequest {
            label_selector: "pool".into(),
            set: [(label.into(), value.into())].into(),
            ..Default::default()
        };
        let relabel = async {
            let change = churn::label(&self.client, request);
            self.bring_to_all("relabelled", change).await?;
            self.all_delivered().await
        };
        self.probe_beside(&probes, "a fleet-wide relabel", relabel)
            .await?;

        let render = self.deliver(mix::substituted("rendered")?);
        self.probe_beside(&probes, "a large render", render).await
    }

    async fn probe_at_rest(&self, sizes: &Sizes) -> Result<Probes> {
        let mut all = Vec::new();
        for request in Request::ALL {
            all.push(Probe::warm(request, &self.brokers).await?);
        }
        self.calm_down(BRIEF_QUIET).await?;
        let rest = async {
            sleep(sizes.settle() / 2).await;
            Ok(())
        };
        let samples = sample(&all, rest).await?;
        let medians = samples.iter().map(|it| report::percentile(it, 50));
        let at_rest = medians.collect();
        Ok(Probes { all, at_rest })
    }

    async fn probe_beside(
        &self,
        probes: &Probes,
        change: &str,
        job: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let job = Box::pin(job);
        self.calm_down(BRIEF_QUIET).await?;
        let mut samples = Vec::new();
        let mut time = Duration::ZERO;
        let timed = async {
            let start = Instant::now();
            job.await?;
            time = start.elapsed();
            Ok(())
        };
        let probed = async {
            samples = sample(&probes.all, timed).await?;
            Ok(())
        };
        self.under_load(self.step(change, probed)).await?;
        let what = self.named(&format!("{change}, with the probes, until Healthy"));
        report::seconds(&what, time, None);
        for ((probe, samples), at_rest) in probes.all.iter().zip(samples).zip(&probes.at_rest) {
            let what = format!("{} beside {change}", probe.request.name());
            let median = report::percentile(&samples, 50);
            let count = samples.len();
            report::progress(format!("{what}: {count} samples, p50 {median:.2?}"));
            for (which, percent) in [("p99", 99), ("the longest", 100)] {
                report::compare(
                    &self.named(&format!("{what}, {which} (baseline: p50 at rest)")),
                    "ms",
                    report::milliseconds(report::percentile(&samples, percent)),
                    report::milliseconds(*at_rest),
                );
            }
        }
        Ok(())
    }
}
