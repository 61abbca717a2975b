//! `make bench`: each figure beside a baseline from the same run.

mod addons;
mod burst;
mod chart;
mod delivery;
mod estimate;
mod figure;
mod fleet;
mod guard;
mod member;
mod memory;
mod part;
mod race;
mod report;
mod results;
mod services;
mod sizes;
mod sources;
mod status;
mod targets;
mod testbed;
mod tunnel;
mod wire;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use towline_tests::{prelude::*, program};

use crate::{guard::Guard, part::Part, results::Results, sizes::Sizes, testbed::Testbed};

/// Open files for everything but the simulated agents' connections.
const SPARE_FILES: u64 = 256;

/// Measures Towline beside its limits, on loopback. docs/performance.md has the method.
#[derive(Parser)]
#[command(name = "towline-bench")]
struct Bench {
    /// What to measure [default: all but `soak` and `large-fleet`, and `race` only with a peer]
    parts: Vec<Part>,
    /// Measure each part so many times
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// Add each run's figures to those in this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Drop the file's earlier runs of each part that is measured
    #[arg(long, requires = "json")]
    fresh: bool,
    /// Measure nothing: print the medians of --json as tables, and draw their chart in this file
    #[arg(long, value_name = "SVG", requires = "json")]
    #[arg(conflicts_with_all = ["parts", "fresh", "runs"])]
    publish: Option<PathBuf>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    peers: race::Peers,
    #[command(flatten)]
    bare: fleet::bare::Role,
    /// Set in a process of simulated agents.
    #[arg(long, hide = true)]
    swarm_socket: Option<PathBuf>,
}

/// The broker's, so that the bare transport is at no disadvantage.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> Result<ExitCode> {
    let bench = Bench::parse();
    if let Some(serving) = bench.bare.serve() {
        Runtime::new()?.block_on(serving)?;
    } else if let Some(socket) = bench.swarm_socket {
        Runtime::new()?.block_on(fleet::swarm::host::serve(socket))?;
    } else if let (Some(chart), Some(json)) = (&bench.publish, &bench.json) {
        publish(json, chart)?;
    } else {
        return Ok(program::run(bench.run(), || false));
    }
    Ok(ExitCode::SUCCESS)
}

fn publish(json: &Path, chart: &Path) -> Result<()> {
    let results = Results::load(json)?;
    let summaries = results.summaries();
    ensure!(
        !summaries.is_empty(),
        "{} has no figures; measure first, with the same --json",
        json.display()
    );
    print!("{}", results.markdown()?);
    Ok(std::fs::write(chart, chart::draw(&summaries)?)?)
}

impl Bench {
    async fn run(&self) -> Result<()> {
        let parts = self.parts();
        self.allow_connections(&parts)?;
        if let Some(json) = &self.json {
            // Better now than after the first run.
            Results::load(json)?;
        }
        let build = if cfg!(debug_assertions) {
            "DEBUG build, whose figures mean nothing"
        } else {
            "release build"
        };
        let cores = std::thread::available_parallelism()?;
        println!("A {build}. All programs share {cores} cores.");
        report::header();
        // The parts take turns, so that a slow hour does not fall on all the runs of one.
        for run in 1..=self.runs.get() {
            for part in &parts {
                println!("\n{}", part.title());
                report::progress(format!("{}: run {run} of {}", part.title(), self.runs));
                self.guard.watch(Box::pin(self.measure(*part))).await?;
                self.keep(*part, run == 1)?;
            }
        }
        report::progress("done");
        Ok(())
    }

    fn parts(&self) -> Vec<Part> {
        if !self.parts.is_empty() {
            return self.parts.clone();
        }
        let is_usual = |part: &Part| match part {
            Part::Soak | Part::LargeFleet => false,
            Part::Race => self.peers.are_given(),
            _ => true,
        };
        let all = Part::value_variants().iter().copied();
        all.filter(is_usual).collect()
    }

    /// Raises the limit on open files, which the child processes inherit.
    fn allow_connections(&self, parts: &[Part]) -> Result<()> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 20), most)?;
        for part in parts {
            let connections = part.connections(&self.sizes);
            ensure!(
                most >= connections + SPARE_FILES,
                "{connections} agents in one process need more than the {most} open files allowed; \
                 raise `ulimit -Hn`, or pass fewer agents"
            );
        }
        Ok(())
    }

    /// Each part gets a new fleet, so that none pays for what an earlier one left.
    async fn measure(&self, part: Part) -> Result<()> {
        let sizes = &self.sizes;
        match part {
            Part::Member => member::run(sizes).await,
            Part::Large => {
                delivery::large_works(&Testbed::on(Testbed::plane().await?).await?, sizes).await?;
                memory::beside_foreign_objects(sizes).await
            }
            Part::Race => race::run(&self.peers, sizes).await,
            Part::Fleet => fleet::scale::run(sizes).await,
            Part::LargeFleet => fleet::large::run(sizes).await,
            Part::Assignments => fleet::assignments::run(sizes).await,
            Part::Soak => fleet::soak::run(sizes).await,
            Part::Holds => fleet::holds::run(sizes).await,
            Part::Capacity => {
                fleet::capacity::run(sizes).await?;
                estimate::run(sizes).await
            }
            Part::Tunnel => tunnel::run(sizes).await,
            Part::Services => services::run(sizes).await,
            Part::Charts => {
                sources::run(sizes).await?;
                fleet::charts::run(sizes).await
            }
        }
    }

    /// Adds the figures of the run that has just ended to the file of results.
    fn keep(&self, part: Part, is_first_run: bool) -> Result<()> {
        let figures = report::take();
        let Some(json) = &self.json else {
            return Ok(());
        };
        let mut results = Results::load(json)?;
        if self.fresh && is_first_run {
            results.forget(part);
        }
        results.add(part, figures);
        results.save(json)
    }
}
