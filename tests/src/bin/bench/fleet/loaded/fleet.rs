//! Brokers with their clusters, the load on them, and waits that hold while clusters come and go.

use std::{
    fmt,
    time::{Duration, Instant},
};

use tokio::{time::sleep, try_join};
use tokio_util::sync::CancellationToken;
use towline_tests::{Process, postgres::Postgres, prelude::*};

use super::{
    churn::{self, Churn, RESIDENTS},
    mix::CANARY,
};
use crate::{
    fleet::{
        swarm::{Swarm, cluster_name},
        usage::{COMMITS, counter, cpu_time, largest_memory, pids_of},
        waits::{counts_of, name_of, pause_for, retrying, until},
    },
    report,
    sizes::Sizes,
};

/// The rig's own are for many small servers at once.
const POSTGRES_SETTINGS: &str = "shared_buffers = 512MB\nmin_wal_size = 1GB\nmax_wal_size = 4GB";
const POSTGRES_ACCESS: &str = "host all towline 127.0.0.1/32 scram-sha-256";
/// For a new broker to finish starting, before its idle memory is read.
const START_TIME: Duration = secs(1);
/// A broker that never stops committing is measured all the same.
const MAX_CALMING_TIME: Duration = secs(180);

#[derive(Clone, Copy)]
pub(in crate::fleet) struct Shape {
    pub(in crate::fleet) clusters: usize,
    pub(in crate::fleet) connected: usize,
    /// One has SQLite, and more share PostgreSQL.
    pub(in crate::fleet) brokers: usize,
}

/// What the names of its figures start with.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.clusters != self.connected {
            write!(
                f,
                "{} clusters, {} connected",
                self.clusters, self.connected
            )
        } else if self.brokers > 1 {
            write!(f, "PostgreSQL, {} agents", self.connected)
        } else {
            write!(f, "{} agents", self.connected)
        }
    }
}

pub(in crate::fleet) struct LoadedFleet {
    pub(in crate::fleet) shape: Shape,
    pub(in crate::fleet) brokers: Vec<Broker>,
    /// Of the last broker, which is not the one that gets lost.
    pub(in crate::fleet) client: Client,
    pub(super) swarm: Swarm,
    pub(super) postgres: Option<Postgres>,
    pub(super) churn: Churn,
    /// Of the largest broker, before any cluster had joined.
    pub(super) idle_memory: u64,
}

impl LoadedFleet {
    /// Every cluster has joined and sent its facts. There is no Work yet, and no load.
    pub(in crate::fleet) async fn start(shape: Shape, sizes: &Sizes) -> Result<Self> {
        let mut brokers = Vec::new();
        let mut postgres = None;
        if shape.brokers == 1 {
            brokers.push(Broker::start().await?);
        } else {
            let server = Postgres::start_with(POSTGRES_SETTINGS, POSTGRES_ACCESS, &[]).await?;
            for _ in 0..shape.brokers {
                brokers.push(server.broker(Options::new()).await?);
            }
            postgres = Some(server);
        }
        let mut fleet = Self {
            shape,
            client: brokers[shape.brokers - 1].client()?,
            brokers,
            swarm: Swarm::start(shape.connected, sizes).await?,
            postgres,
            churn: Churn::new(shape.connected),
            idle_memory: 0,
        };
        fleet.show_processes()?;
        sleep(START_TIME).await;
        fleet.idle_memory = largest_memory(&fleet.processes())?;
        fleet.join().await?;
        Ok(fleet)
    }

    async fn join(&self) -> Result<()> {
        /// Leaves the numbers after the connected clusters' to those that join later.
        const FIRST_ABSENT: usize = 1_000_000;
        self.swarm.invite(&self.brokers).await?;
        let absent = FIRST_ABSENT..FIRST_ABSENT + self.absent();
        if !absent.is_empty() {
            let join = self.swarm.join_and_go(absent);
            self.step("joining the absent clusters", join).await?;
        }
        let join = self.swarm.join(0..self.shape.connected);
        self.step("joining the connected clusters", join).await?;
        let (label, value) = CANARY;
        for serial in 0..RESIDENTS {
            let request = v1::LabelClusterRequest {
                name: cluster_name(serial),
                set: [(label.into(), value.into())].into(),
                ..Default::default()
            };
            churn::label(&self.client, request).await?;
        }
        Ok(())
    }

    pub(in crate::fleet) fn named(&self, what: &str) -> String {
        format!("{}: {what}", self.shape)
    }

    /// The brokers'.
    pub(in crate::fleet) fn processes(&self) -> Vec<&Process> {
        self.brokers.iter().map(|broker| &**broker).collect()
    }

    pub(super) fn database(&self) -> Vec<&Process> {
        self.postgres.iter().map(|server| &**server).collect()
    }

    pub(super) fn show_processes(&self) -> Result<()> {
        let brokers = pids_of(&self.processes())?;
        let agents = pids_of(&self.swarm.processes())?;
        let metrics = self.brokers.iter().map(|it| it.telemetry.0.address());
        let metrics: Vec<_> = metrics.collect();
        let text =
            format!("broker PIDs {brokers:?}, metrics at {metrics:?}, agent PIDs {agents:?}");
        report::progress(self.named(&text));
        Ok(())
    }

    /// Times `job`, and says where the CPU went.
    pub(super) async fn step(
        &self,
        what: &str,
        job: impl Future<Output = Result<()>>,
    ) -> Result<Duration> {
        report::progress(format!("{what} ..."));
        let groups = [self.processes(), self.database(), self.swarm.processes()];
        let before = groups.each_ref().map(|group| cpu_time(group));
        let start = Instant::now();
        Box::pin(job).await.with_context(|| self.named(what))?;
        let time = start.elapsed();
        let mut used = Vec::new();
        for (group, before) in groups.iter().zip(before) {
            used.push(cpu_time(group)?.saturating_sub(before?));
        }
        let broker = report::mebibytes(largest_memory(&self.processes())?);
        let agents = report::mebibytes(largest_memory(&self.swarm.processes())?);
        report::progress(format!(
            "{what} took {time:.2?}; CPU of brokers, database and agents {used:.2?}; \
             largest broker {broker:.0} MiB, largest process of agents {agents:.0} MiB"
        ));
        Ok(time)
    }

    /// Runs `job` while facts and reports change, and clusters join, leave and are relabelled.
    pub(super) async fn under_load<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        // Jobs nest deeply, and each layer would otherwise hold several copies of its future.
        let job = Box::pin(job);
        let stop = CancellationToken::new();
        let job = async {
            let _stops_the_churn = stop.drop_guard_ref();
            job.await
        };
        let churn = Box::pin(self.churn.run(&self.client, &self.swarm, &stop));
        let both = async { try_join!(job, churn) };
        let (value, ()) = self.swarm.with_traffic(both).await?;
        Ok(value)
    }

    /// Applies a new Work for all clusters, and waits until it is Healthy on those that are
    /// connected.
    pub(super) async fn deliver(&self, work: v1::Work) -> Result<()> {
        let apply = async {
            retrying(|| self.client.apply(work.clone())).await?;
            Ok(())
        };
        self.bring_to_all(&name_of(&work), apply).await
    }

    /// Makes a `change` that brings a Work to all clusters, and waits until no connected cluster
    /// lacks it.
    pub(super) async fn bring_to_all(
        &self,
        work: &str,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let rounds_before = self.churn.rounds();
        Box::pin(change).await?;
        let is_everywhere = async || {
            let counts = counts_of(&self.client, work).await?;
            // One round may have been under way at the start.
            let most_gone = self.churn.rounds() - rounds_before + 1;
            let stayed = self.shape.connected.saturating_sub(most_gone);
            let may_be_silent = self.absent() + usize::from(self.churn.is_joining());
            Ok(counts.pending + counts.progressing == 0
                && counts.healthy as usize >= stayed.max(RESIDENTS)
                && counts.unknown as usize <= may_be_silent)
        };
        until(work, pause_for(self.shape.connected), is_everywhere).await
    }

    /// Waits until each Work has, at some moment, been on its way to no connected cluster.
    pub(super) async fn all_delivered(&self) -> Result<()> {
        for work in retrying(|| self.client.work_names()).await? {
            let is_delivered = async || {
                let counts = counts_of(&self.client, &work).await?;
                Ok(counts.pending + counts.progressing == 0)
            };
            until(&work, pause_for(self.shape.connected), is_delivered).await?;
        }
        Ok(())
    }

    /// With the load off, waits until the brokers have committed nothing but leases for `quiet`.
    /// No Work's status shows what is still being rendered for absent clusters.
    pub(in crate::fleet) async fn calm_down(&self, quiet: Duration) -> Result<()> {
        self.all_delivered().await?;
        let leases = match self.postgres {
            Some(_) => self.shape.brokers as f64 * quiet.as_secs_f64().ceil(),
            None => 0.0,
        };
        let start = Instant::now();
        let mut before = self.commits().await?;
        while start.elapsed() < MAX_CALMING_TIME {
            sleep(quiet).await;
            let now = self.commits().await?;
            if now - before <= leases {
                report::progress(format!("calm after {:.1?}", start.elapsed()));
                return Ok(());
            }
            before = now;
        }
        report::progress("the brokers keep committing with no load; going on");
        Ok(())
    }

    pub(super) async fn commits(&self) -> Result<f64> {
        let mut commits = 0.0;
        for broker in &self.brokers {
            commits += counter(broker, COMMITS).await?;
        }
        Ok(commits)
    }

    fn absent(&self) -> usize {
        self.shape.clusters - self.shape.connected
    }
}
