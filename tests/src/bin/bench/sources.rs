//! From a push to Healthy, and what a poll costs when there is no new commit.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tonic::Streaming;
use towline_common::model::manifest::documents;
use towline_tests::{GitHttpServer, GitRepository, prelude::*};

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, SAMPLE_INTERVAL, STEP_TIMEOUT, Testbed, concurrently, status_samples},
};

const WEBHOOK_SECRET: &str = "a secret for the benchmark";
const WEBHOOK_PATH: &str = "/webhooks/default/fleet";
const OBJECTS: usize = 10;
const POLLS: u32 = 5;

/// A chart of ConfigMaps, each of which changes with the value `version`.
pub(crate) fn chart_files() -> [(&'static str, String); 2] {
    let template = format!(
        "{{{{ range until {OBJECTS} }}}}\n---\napiVersion: v1\nkind: ConfigMap\n\
         metadata: {{name: c{{{{ . }}}}, namespace: {{{{ $.Release.Namespace }}}}}}\n\
         data: {{version: '{{{{ $.Values.version }}}}'}}\n{{{{ end }}}}\n"
    );
    let metadata = "apiVersion: v2\nname: shop\nversion: 1.0.0\n".into();
    [("Chart.yaml", metadata), ("templates/all.yaml", template)]
}

pub(crate) async fn helm_runs(broker: &Broker) -> Result<f64> {
    let metrics = broker.telemetry.metrics().await?;
    let runs = metrics.sum("towline_template_runs_total", &[]);
    runs.context("the broker has rendered nothing")
}

/// A repository with one Work, and a clone of it for the baseline.
struct Pipeline {
    testbed: Testbed,
    repository: GitRepository,
    server: GitHttpServer,
    clone: Folder,
    bare_namespace: String,
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let pipeline = Pipeline::start().await?;
    let broker = &pipeline.testbed.fleet.broker;
    let mut watch = pipeline.testbed.watch_works().await?;
    let mut measured = Vec::new();
    let mut baseline = Vec::new();
    // The first revision warms both ways.
    for revision in 1..=2 * status_samples(sizes) as u32 + 1 {
        pipeline.push(revision).await?;
        if revision == 1 {
            pipeline.follow("24h").await?;
        }
        sleep(SAMPLE_INTERVAL).await;
        let start = Instant::now();
        broker.notify(WEBHOOK_PATH, WEBHOOK_SECRET).await?;
        healthy_at(&mut watch, revision).await?;
        measured.push(start.elapsed());
        sleep(SAMPLE_INTERVAL).await;
        baseline.push(pipeline.deliver_bare().await?);
    }
    let what = "push to Healthy by webhook (bare: git fetch, helm template, apply)";
    report::median(what, &measured[1..], &baseline[1..]);
    pipeline.idle_polls().await
}

async fn healthy_at(watch: &mut Streaming<v1::WatchWorksResponse>, revision: u32) -> Result<()> {
    loop {
        let change = timeout(STEP_TIMEOUT, watch.message()).await??;
        let work = change.context("the watch ended")?.work.unwrap_or_default();
        let status = work.status.unwrap_or_default();
        ensure!(status.state != "Failed", "{}", status.message);
        if status.state == "Healthy" && status.revision == revision {
            return Ok(());
        }
    }
}

impl Pipeline {
    async fn start() -> Result<Self> {
        let options = Options::new().args(["--fetch-allow=127.0.0.1"]);
        let broker = Broker::start_with(options.renderers()?).await?;
        let testbed = Testbed::with(broker, Testbed::plane().await?).await?;
        let repository = GitRepository::new().await?;
        for (path, content) in chart_files() {
            repository.write(&format!("chart/{path}"), content)?;
        }
        let helm = json!({"chart": "../chart", "valuesFiles": ["values.yaml"]});
        let spec = json!({
            "placement": {"clusters": [CLUSTER]},
            "defaultNamespace": testbed.fleet.namespace,
            "from": {"helm": helm},
        });
        repository.write("prod/shop.json", work_file("shop", spec).to_string())?;
        let pipeline = Self {
            bare_namespace: testbed.fleet.plane().new_namespace().await?,
            server: GitHttpServer::http(&repository)?,
            clone: Folder::new("clone")?,
            testbed,
            repository,
        };
        pipeline.git(&["init", "--quiet"]).await?;
        Ok(pipeline)
    }

    async fn git(&self, args: &[&str]) -> Result<()> {
        let git = self.repository.command()?.current_dir(self.clone.path());
        git.args(args).ok().await.map(drop)
    }

    async fn push(&self, version: u32) -> Result<()> {
        let values = format!("version: {version}\n");
        self.repository.write("prod/values.yaml", values)?;
        self.repository.commit("Next version").await.map(drop)
    }

    async fn follow(&self, interval: &str) -> Result<()> {
        let fleet = &self.testbed.fleet;
        fleet
            .cli(&["source", "add", "fleet", "--git", &self.server.url()])?
            .args(["--path=prod", "--interval", interval])
            .args(["--webhook-secret-file=-", "--wait"])
            .stdin(WEBHOOK_SECRET)
            .ok()
            .await
            .map(drop)
    }

    async fn deliver_bare(&self) -> Result<Duration> {
        let start = Instant::now();
        let url = self.server.url();
        self.git(&["fetch", "--quiet", "--depth=1", &url]).await?;
        self.git(&["reset", "--quiet", "--hard", "FETCH_HEAD"])
            .await?;
        let rendered = Command::new(component("helm")?)
            .current_dir(self.clone.path())
            .args(["template", "shop", "chart", "--values=prod/values.yaml"])
            .args(["--namespace", &self.bare_namespace])
            .ok()
            .await?;
        let objects = documents(&rendered).map(|document| document.map(|it| it.value));
        let objects = objects.collect::<Result<Vec<_>, _>>()?;
        ensure!(objects.len() == OBJECTS, "helm rendered {rendered}");
        concurrently(objects.iter().map(|it| self.testbed.bare.apply(it))).await?;
        Ok(start.elapsed())
    }

    async fn idle_polls(&self) -> Result<()> {
        let broker = &self.testbed.fleet.broker;
        self.follow("1s").await?;
        let costs = async || -> Result<[f64; 3]> {
            let metrics = broker.telemetry.metrics().await?;
            let commits = metrics.sum("towline_store_commit_seconds_count", &[]);
            let commits = commits.context("commits are not counted")?;
            Ok([
                helm_runs(broker).await?,
                commits,
                self.server.packs().into(),
            ])
        };
        let before = costs().await?;
        let enough = self.server.greetings() + POLLS;
        eventually("some polls", async || {
            ensure!(self.server.greetings() > enough, "not yet");
            Ok(())
        })
        .await?;
        let after = costs().await?;
        let names = ["renders", "commits to the store", "packs fetched"];
        for (index, name) in names.into_iter().enumerate() {
            let what = format!("{POLLS} polls with no new commit: {name}");
            report::value(&what, "", after[index] - before[index]);
        }
        Ok(())
    }
}
