//! Gives a fleet its Works, and measures the time, the memory and the CPU that they take.

use std::time::Duration;

use tokio::try_join;
use towline_tests::prelude::*;

use super::{
    baseline::{Baseline, Memory},
    churn::ROUND_INTERVAL,
    fleet::LoadedFleet,
    mix,
};
use crate::{
    fleet::{
        ROUNDS,
        usage::{cpu_share, largest_memory},
        waits::{name_of, retrying, total},
    },
    report,
    sizes::Sizes,
};

/// Longer than the broker works between two commits.
pub(super) const BRIEF_QUIET: Duration = secs(1);

#[derive(Clone, Copy)]
pub(in crate::fleet) struct Filled {
    pub(in crate::fleet) fan_out: Duration,
    /// Of the largest broker.
    pub(in crate::fleet) memory: u64,
}

impl LoadedFleet {
    /// Brings ten Works to every cluster, and more to some.
    pub(in crate::fleet) async fn fill(&self, bare: &Baseline, sizes: &Sizes) -> Result<Filled> {
        self.calm_down(BRIEF_QUIET).await?;
        let connected = largest_memory(&self.processes())?;
        self.under_load(self.apply_the_mix()).await?;
        self.calm_down(BRIEF_QUIET).await?;
        let timed = async {
            let fan_out = self.time_fan_outs(bare).await?;
            self.measure_cpu_under_load(bare, sizes).await?;
            let memory = largest_memory(&self.processes())?;
            Ok(Filled { fan_out, memory })
        };
        let filled = self.under_load(timed).await?;
        let memory = Memory {
            idle: self.idle_memory,
            connected,
            with_works: filled.memory,
        };
        self.report_memory(memory, bare.memory);
        let assignments = total(&self.client, |counts| counts.targets).await?;
        report::value(&self.named("assignments"), "", assignments as f64);
        report::compare(
            &self.named("joins a second, and as many leaves and relabels (baseline: asked for)"),
            "",
            self.churn.rounds_a_second(),
            1.0 / ROUND_INTERVAL.as_secs_f64(),
        );
        Ok(filled)
    }

    async fn apply_the_mix(&self) -> Result<()> {
        for work in mix::on_every_cluster(self.shape.clusters)? {
            let what = format!("the Work {}", name_of(&work));
            self.step(&what, self.deliver(work)).await?;
        }
        let works = mix::on_some_clusters(self.shape.clusters)?;
        let apply = async {
            for work in works {
                retrying(|| self.client.apply(work.clone())).await?;
            }
            self.all_delivered().await
        };
        self.step("the counted and divided Works", apply).await?;
        Ok(())
    }

    async fn time_fan_outs(&self, bare: &Baseline) -> Result<Duration> {
        let mut samples = Vec::new();
        for round in 0..ROUNDS {
            let work = mix::timed(round)?;
            let what = format!("timed fan-out {} of {ROUNDS}", round + 1);
            samples.push(self.step(&what, self.deliver(work)).await?);
        }
        let median = report::percentile(&samples, 50);
        let what = self.named("one Work to all, until recorded Healthy");
        report::seconds(&what, median, bare.fan_out);
        Ok(median)
    }

    async fn measure_cpu_under_load(&self, bare: &Baseline, sizes: &Sizes) -> Result<()> {
        report::progress("the load alone ...");
        let brokers = self.processes();
        let database = self.database();
        let (of_brokers, of_database) = try_join!(
            cpu_share(&brokers, sizes.settle()),
            cpu_share(&database, sizes.settle()),
        )?;
        let what = self.named("broker CPU under the load");
        report::compare(&what, "%", of_brokers, bare.cpu_under_load);
        if self.postgres.is_some() {
            report::value(&self.named("database CPU under the load"), "%", of_database);
        }
        Ok(())
    }

    fn report_memory(&self, memory: Memory, bare: Option<Memory>) {
        let with_works = |memory: Memory| report::mebibytes(memory.with_works);
        if self.postgres.is_some() {
            let what = self.named("memory of the largest broker, with 10 Works each");
            return report::compare(&what, "MiB", with_works(memory), bare.map(with_works));
        }
        let what = self.named("broker memory, with 10 Works each");
        report::compare(&what, "MiB", with_works(memory), bare.map(with_works));
        let for_each_connection = |when: &str, bytes: fn(Memory) -> u64| {
            let kibibytes = |memory: Memory| {
                let added = bytes(memory).saturating_sub(memory.idle);
                added as f64 / 1024.0 / self.shape.connected as f64
            };
            let what = self.named(&format!("broker memory for each connection, {when}"));
            report::compare(&what, "KiB", kibibytes(memory), bare.map(kibibytes));
        };
        for_each_connection("before any Work", |memory| memory.connected);
        for_each_connection("with its Works", |memory| memory.with_works);
    }

    /// With no load at all: only heartbeats.
    pub(in crate::fleet) async fn measure_rest(
        &self,
        bare: &Baseline,
        sizes: &Sizes,
    ) -> Result<()> {
        self.calm_down(sizes.settle() / 2).await?;
        report::progress("at rest ...");
        let before = self.commits().await?;
        let cpu = cpu_share(&self.processes(), sizes.rest()).await?;
        let commits = self.commits().await? - before;
        let what = self.named("broker CPU at rest");
        report::compare(&what, "%", cpu, bare.cpu_at_rest);
        // Brokers that share a store renew their leases in it.
        if self.postgres.is_none() {
            report::value(&self.named("commits to the store at rest"), "", commits);
        }
        Ok(())
    }
}
