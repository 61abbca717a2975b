//! The workload of the part `member`, on karmada-agent and on OCM's work agent.

mod peers;

use std::{
    collections::HashSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use peers::Peer;
use tokio::{
    time::{sleep, timeout},
    try_join,
};
use towline_tests::{Api, Watch, prelude::*};

use crate::{
    report,
    sizes::Sizes,
    testbed::{
        SAMPLE_INTERVAL, STATUS_INTERVAL, STEP_TIMEOUT, Testbed, concurrently, created, payload,
        status_samples,
    },
};

/// OCM repairs on a timer of some minutes.
const REPAIR_TIMEOUT: Duration = secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "The race")]
pub(crate) struct Peers {
    /// A karmada-agent program
    #[arg(long, value_name = "FILE", requires = "karmada_crds")]
    karmada_agent: Option<PathBuf>,
    /// A folder with Karmada's CRDs of the groups work and config
    #[arg(long, value_name = "DIR")]
    karmada_crds: Option<PathBuf>,
    /// Open Cluster Management's `work` program
    #[arg(long, value_name = "FILE", requires = "ocm_crds")]
    ocm_work: Option<PathBuf>,
    /// A folder with the CRDs of ManifestWork and AppliedManifestWork
    #[arg(long, value_name = "DIR")]
    ocm_crds: Option<PathBuf>,
}

impl Peers {
    pub(crate) fn are_given(&self) -> bool {
        self.karmada_agent.is_some() || self.ocm_work.is_some()
    }
}

struct PeerRun<'a> {
    peer: Peer,
    hub: &'a ControlPlane,
    member: &'a ControlPlane,
    bare: Api,
}

pub(crate) async fn run(peers: &Peers, sizes: &Sizes) -> Result<()> {
    ensure!(
        peers.are_given(),
        "the race needs --karmada-agent or --ocm-work; docs/performance.md says which programs to build"
    );
    for (peer, program, crds) in [
        (Peer::Karmada, &peers.karmada_agent, &peers.karmada_crds),
        (Peer::Ocm, &peers.ocm_work, &peers.ocm_crds),
    ] {
        let (Some(program), Some(crds)) = (program, crds) else {
            continue;
        };
        let (hub, member) = try_join!(Testbed::plane(), Testbed::plane())?;
        let agent = peer
            .start(
                std::path::absolute(program)?,
                &std::path::absolute(crds)?,
                &hub,
                &member,
            )
            .await?;
        let peer_run = PeerRun {
            peer,
            hub: &hub,
            member: &member,
            bare: member.api_as("bare")?,
        };
        peer_run
            .deliver(&[payload(&member.new_namespace().await?, "warm")])
            .await?;
        sleep(sizes.settle()).await;
        report::memory(&peer_run.named("agent memory, idle"), agent.rss()?);
        report::memory(
            &peer_run.named("memory of the hub's API server, idle"),
            hub.api_server().rss()?,
        );
        peer_run.one_at_a_time(sizes).await?;
        peer_run.status(sizes).await?;
        peer_run.burst(sizes).await?;
        // Towline's is read after two such periods: one for its writes to end, and one of rest.
        sleep(sizes.settle() * 2).await;
        report::memory(
            &peer_run.named("agent memory, after those Works"),
            agent.rss()?,
        );
    }
    Ok(())
}

impl PeerRun<'_> {
    fn named(&self, what: &str) -> String {
        format!("{}: {what}", self.peer.name())
    }

    /// For a figure that has no baseline.
    fn median(&self, what: &str, samples: &[Duration]) {
        let median = report::milliseconds(report::percentile(samples, 50));
        report::value(&format!("{}, p50", self.named(what)), "ms", median);
    }

    async fn watch_works(&self) -> Result<Watch> {
        let (api_version, kind, namespace) = self.peer.works();
        Ok(eventually("a watch of the hub", async || {
            self.hub.watch(api_version, kind, namespace).await
        })
        .await?
        .1)
    }

    async fn submit(&self, manifest: &Value) -> Result<Value> {
        let work = self.peer.work(manifest);
        let path = self.hub.path(&work).await?;
        self.hub
            .post(
                path.rsplit_once('/').context("the path has no name")?.0,
                &work,
            )
            .await
    }

    /// The time until the hub shows all of them applied.
    async fn deliver(&self, manifests: &[Value]) -> Result<Duration> {
        let mut works = self.watch_works().await?;
        let start = Instant::now();
        let submit = concurrently(manifests.iter().map(|manifest| self.submit(manifest)));
        let ((), done) = try_join!(submit, self.applied(&mut works, manifests))?;
        Ok(done - start)
    }

    async fn applied(&self, works: &mut Watch, manifests: &[Value]) -> Result<Instant> {
        let mut waiting: HashSet<_> = manifests
            .iter()
            .map(|manifest| text(&manifest["metadata"]["name"]))
            .collect();
        let (api_version, kind, namespace) = self.peer.works();
        let all = async {
            while !waiting.is_empty() {
                let seen =
                    match works.next().await {
                        Ok((_, work)) => vec![work],
                        // The API server ends a watch that lags.
                        Err(_) => self.hub.watch(api_version, kind, namespace).await.map(
                            |(all, watch)| {
                                *works = watch;
                                all
                            },
                        )?,
                    };
                for work in seen {
                    let mut conditions = work["status"]["conditions"]
                        .as_array()
                        .into_iter()
                        .flatten();
                    if conditions.any(|condition| {
                        condition["type"] == "Applied" && condition["status"] == "True"
                    }) {
                        waiting.remove(text(&work["metadata"]["name"]));
                    }
                }
            }
            Ok(Instant::now())
        };
        timeout(STEP_TIMEOUT, all)
            .await
            .context("not every Work was applied")?
    }

    async fn one_at_a_time(&self, sizes: &Sizes) -> Result<()> {
        let namespace = self.member.new_namespace().await?;
        let (_, mut objects) = self.member.watch("v1", "ConfigMap", &namespace).await?;
        let mut works = self.watch_works().await?;
        let mut object = Vec::new();
        let mut applied = Vec::new();
        let mut bare_object = Vec::new();
        let mut bare_applied = Vec::new();
        let mut made = Vec::new();
        for index in 0..sizes.samples.get() {
            let ours = [payload(&namespace, &format!("single-{index}"))];
            let theirs = payload(&namespace, &format!("bare-{index}"));
            sleep(SAMPLE_INTERVAL).await;
            let start = Instant::now();
            let (_, seen, done) = try_join!(
                self.submit(&ours[0]),
                created(&mut objects, &ours[0]),
                self.applied(&mut works, &ours)
            )?;
            object.push(seen - start);
            applied.push(done - start);
            sleep(SAMPLE_INTERVAL).await;
            let start = Instant::now();
            let answered = async { self.bare.apply(&theirs).await.map(|_| start.elapsed()) };
            let (done, seen) = try_join!(answered, created(&mut objects, &theirs))?;
            bare_object.push(seen - start);
            bare_applied.push(done);
            made.extend(ours);
        }
        report::median(
            &self.named("submit to object on the member"),
            &object,
            &bare_object,
        );
        report::median(
            &self.named("submit to Applied, seen by a watcher"),
            &applied,
            &bare_applied,
        );

        let mut repairs = Vec::new();
        for object in &made[..status_samples(sizes)] {
            sleep(SAMPLE_INTERVAL).await;
            let start = Instant::now();
            let Ok(repaired) = timeout(REPAIR_TIMEOUT, async {
                try_join!(self.member.delete(object), created(&mut objects, object))
            })
            .await
            else {
                report::value(
                    &self.named("deleted object not yet repaired after"),
                    "s",
                    REPAIR_TIMEOUT.as_secs_f64(),
                );
                return Ok(());
            };
            repairs.push(repaired?.1 - start);
        }
        self.median("deleted object repaired", &repairs);
        Ok(())
    }

    async fn status(&self, sizes: &Sizes) -> Result<()> {
        let web = [deployment(
            &self.member.new_namespace().await?,
            "web",
            "app:1",
        )];
        self.deliver(&web).await?;
        let mut works = self.watch_works().await?;
        let mut samples = Vec::new();
        for replicas in (70_001..).take(status_samples(sizes)) {
            sleep(STATUS_INTERVAL).await;
            let start = Instant::now();
            let shown = async {
                while !works.next().await?.1["status"]
                    .to_string()
                    .contains(&format!(":{replicas}"))
                {}
                anyhow::Ok(start.elapsed())
            };
            let both = async {
                try_join!(
                    self.member
                        .patch_status(&web[0], json!({"replicas": replicas})),
                    shown
                )
            };
            samples.push(timeout(STEP_TIMEOUT, both).await??.1);
        }
        self.median("member status seen by a watcher", &samples);
        Ok(())
    }

    async fn burst(&self, sizes: &Sizes) -> Result<()> {
        let count = sizes.works.get();
        let payloads = async || {
            let namespace = self.member.new_namespace().await?;
            anyhow::Ok(
                (0..count)
                    .map(|index| payload(&namespace, &format!("burst-{index}")))
                    .collect::<Vec<_>>(),
            )
        };
        let theirs = payloads().await?;
        let ours = payloads().await?;
        let start = Instant::now();
        concurrently(theirs.iter().map(|object| self.bare.apply(object))).await?;
        let bare = start.elapsed();
        sleep(sizes.settle() / 2).await;
        let what = format!("{count} one-ConfigMap Works at once, until all are Applied");
        report::seconds(&self.named(&what), self.deliver(&ours).await?, bare);
        Ok(())
    }
}
