//! A fleet of one set up for measuring, and the ways to observe it from outside.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};
use tonic::Streaming;
use towline_tests::{Api, Metrics, Watch, prelude::*};

use crate::sizes::Sizes;

pub(crate) const CONCURRENCY: usize = 16;
pub(crate) const CLUSTER: &str = "eu-1";

/// No step may take longer, so that the benchmark ends by itself.
pub(crate) const STEP_TIMEOUT: Duration = secs(600);

/// Between samples, so that each meets a system at rest.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Between changes of status: well beyond any agent's batching of reports.
pub(crate) const STATUS_INTERVAL: Duration = Duration::from_millis(1200);

pub(crate) fn status_samples(sizes: &Sizes) -> usize {
    sizes.samples.get().div_ceil(10)
}

pub(crate) struct Testbed {
    pub(crate) fleet: Fleet,
    /// Authenticated, authorised and queued as the agent is.
    pub(crate) bare: Api,
}

impl Testbed {
    /// Without controllers, so that every write is the measured party's.
    pub(crate) async fn plane() -> Result<Arc<ControlPlane>> {
        ControlPlane::private().production().start().await
    }

    /// Joins an agent with its default settings, and warms both paths with one object.
    pub(crate) async fn on(plane: Arc<ControlPlane>) -> Result<Self> {
        Self::with(Broker::start().await?, plane).await
    }

    pub(crate) async fn with(broker: Broker, plane: Arc<ControlPlane>) -> Result<Self> {
        let defaults = Options::new().without("--leader-elect");
        let agent = Agent::builder(&broker, &plane, CLUSTER)
            .options(defaults)
            .join()
            .await?;
        let testbed = Self {
            fleet: Fleet::of(broker, vec![agent]).await?,
            bare: plane.api_as("bare")?,
        };
        testbed
            .fleet
            .deliver("warm", &[payload(&testbed.fleet.namespace, "warm")])
            .await?;
        testbed
            .bare
            .apply(&payload(&testbed.fleet.namespace, "warm-bare"))
            .await?;
        Ok(testbed)
    }

    /// A watch of all Works that has caught up.
    pub(crate) async fn watch_works(&self) -> Result<Streaming<v1::WatchWorksResponse>> {
        let mut watch = self
            .fleet
            .client
            .works()
            .watch_works(v1::WatchWorksRequest::default())
            .await?
            .into_inner();
        while timeout(STEP_TIMEOUT, watch.message())
            .await??
            .context("the watch ended")?
            .r#type
            != "Synced"
        {}
        Ok(watch)
    }

    /// The API server's count of writes, once it has stood still for `quiet`, so that late writes
    /// count too.
    pub(crate) async fn settled_writes(&self, quiet: Duration) -> Result<f64> {
        let settle = async {
            let mut before = self.writes().await?;
            loop {
                sleep(quiet).await;
                let now = self.writes().await?;
                if now == before {
                    return Ok(now);
                }
                before = now;
            }
        };
        timeout(STEP_TIMEOUT, settle)
            .await
            .context("the writes to the member never stopped")?
    }

    pub(crate) async fn writes(&self) -> Result<f64> {
        let metrics = Metrics(self.fleet.plane().get_text("/metrics").await?);
        let count = |labels: &[_]| {
            metrics
                .sum("apiserver_request_total", labels)
                .unwrap_or_default()
        };
        let verbs = [
            "POST",
            "PUT",
            "PATCH",
            "APPLY",
            "DELETE",
            "DELETECOLLECTION",
        ]
        .map(|verb| ("verb", verb));
        Ok(verbs
            .into_iter()
            .map(|verb| count(&[verb]) - count(&[verb, ("resource", "leases")]))
            .sum())
    }

    /// Fails unless the member really holds `wanted`, and nothing else, in their namespace.
    pub(crate) async fn verify(&self, wanted: &[Value]) -> Result<()> {
        let live = self
            .fleet
            .plane()
            .list("v1", "ConfigMap", text(&wanted[0]["metadata"]["namespace"]))
            .await?;
        let content = |objects: &[Value]| -> HashSet<_> {
            objects
                .iter()
                .map(|object| {
                    (
                        object["metadata"]["name"].to_string(),
                        object["data"].to_string(),
                    )
                })
                .collect()
        };
        ensure!(
            content(&live) == content(wanted),
            "{} objects are not the {} submitted",
            live.len(),
            wanted.len()
        );
        Ok(())
    }

    /// `count` objects for a new namespace.
    pub(crate) async fn payloads(&self, count: usize) -> Result<Vec<Value>> {
        let namespace = self.fleet.plane().new_namespace().await?;
        Ok((0..count)
            .map(|index| payload(&namespace, &format!("{namespace}-{index}")))
            .collect())
    }
}

pub(crate) fn payload(namespace: &str, name: &str) -> Value {
    config_map(namespace, name, &noise(1024))
}

/// Runs the jobs, [`CONCURRENCY`] at a time.
pub(crate) async fn concurrently<T>(
    jobs: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<()> {
    let all = stream::iter(jobs)
        .buffer_unordered(CONCURRENCY)
        .try_for_each(async |_| Ok(()));
    timeout(STEP_TIMEOUT, all)
        .await
        .context("submitting took too long")?
}

/// When the watch has shown `count` Works Healthy whose names start with `prefix`.
pub(crate) async fn healthy(
    watch: &mut Streaming<v1::WatchWorksResponse>,
    prefix: &str,
    count: usize,
) -> Result<Instant> {
    let mut seen = HashSet::new();
    let all = async {
        while seen.len() < count {
            let work = watch
                .message()
                .await?
                .context("the watch ended")?
                .work
                .unwrap_or_default();
            let name = work.metadata.unwrap_or_default().name;
            let status = work.status.unwrap_or_default();
            ensure!(
                status.state != "Failed",
                "{name} failed: {}",
                status.message
            );
            if status.state == "Healthy" && name.starts_with(prefix) {
                seen.insert(name);
            }
        }
        Ok(Instant::now())
    };
    let outcome = timeout(STEP_TIMEOUT, all).await;
    outcome.with_context(|| format!("only {} of {count} Works turned Healthy", seen.len()))?
}

/// When the watch shows `object` being created.
pub(crate) async fn created(watch: &mut Watch, object: &Value) -> Result<Instant> {
    let name = &object["metadata"]["name"];
    let arrival = async {
        loop {
            let (change, seen) = watch.next().await?;
            if change == "ADDED" && seen["metadata"]["name"] == *name {
                return Ok(Instant::now());
            }
        }
    };
    timeout(STEP_TIMEOUT, arrival)
        .await
        .with_context(|| format!("{name} never appeared"))?
}
