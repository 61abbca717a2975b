//! `make bench`: each figure beside a baseline from the same run.

mod chart;
mod delivery;
mod fleet;
mod memory;
mod race;
mod report;
mod results;
mod services;
mod sources;
mod status;
mod targets;
mod testbed;
mod tunnel;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Args, Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use towline_tests::{prelude::*, program};

use crate::{results::Results, testbed::Testbed};

/// Open files for everything but the simulated agents' connections.
const SPARE_FILES: u64 = 256;

/// Measures Towline beside its limits, on loopback. docs/performance.md has the method.
#[derive(Parser)]
#[command(name = "towline-bench")]
struct Bench {
    /// What to measure [default: all but the soak, and the race only with a peer]
    parts: Vec<Part>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    peers: race::Peers,
    /// Keep each part's figures in this file, in place of its earlier ones
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Measure nothing: print the figures of --json as tables, and draw their chart in this file
    #[arg(long, value_name = "SVG", requires = "json", conflicts_with = "parts")]
    publish: Option<PathBuf>,
    #[command(flatten)]
    bare: fleet::bare::Role,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Part {
    Member,
    Large,
    Race,
    Fleet,
    Assignments,
    Soak,
    Tunnel,
    Services,
    Charts,
    Holds,
}

impl Part {
    fn title(self) -> &'static str {
        match self {
            Self::Member => "One real member",
            Self::Large => "Large Works and crowded members",
            Self::Race => "Karmada and Open Cluster Management",
            Self::Fleet => "A fleet of simulated agents",
            Self::Assignments => "Many Works on simulated agents",
            Self::Soak => "A soak under churn, with simulated agents",
            Self::Tunnel => "The tunnel",
            Self::Services => "Multi-cluster Services",
            Self::Charts => "Charts and Sources",
            Self::Holds => "Freezes and windows",
        }
    }

    /// The most that it runs at once. Each holds a connection of this process.
    fn simulated_agents(self, sizes: &Sizes) -> u32 {
        match self {
            Self::Fleet | Self::Holds => sizes.agents,
            Self::Assignments | Self::Soak | Self::Charts => sizes.agents / 10,
            Self::Member | Self::Large | Self::Race | Self::Tunnel | Self::Services => 0,
        }
    }
}

#[derive(Args)]
struct Sizes {
    /// Single submissions, and repairs, to time
    #[arg(long, default_value = "150", default_value_if("tiny", "true", "3"))]
    samples: NonZeroUsize,
    /// One-ConfigMap Works to submit at once
    #[arg(long, default_value = "2000", default_value_if("tiny", "true", "20"))]
    works: NonZeroUsize,
    /// Objects in the large Work, which is set beside one of a tenth as many
    #[arg(long, default_value = "10000", default_value_if("tiny", "true", "30"))]
    large_work: NonZeroUsize,
    /// ConfigMaps of 2 KiB on the crowded member that are not Towline's
    #[arg(long, default_value = "20000", default_value_if("tiny", "true", "20"))]
    foreign_config_maps: usize,
    /// Pods on the crowded member
    #[arg(long, default_value = "5000", default_value_if("tiny", "true", "10"))]
    foreign_pods: NonZeroUsize,
    /// Simulated agents in the large fleet. The other fleets have a tenth as many, and a hundredth
    #[arg(long, default_value = "10000", default_value_if("tiny", "true", "100"), value_parser = clap::value_parser!(u32).range(100..))]
    agents: u32,
    /// Seconds that the soak lasts
    #[arg(long, default_value = "1200", default_value_if("tiny", "true", "2"))]
    soak: u64,
    /// Seconds of quiet before memory is read, and before writes count as finished
    #[arg(long, default_value = "10", default_value_if("tiny", "true", "1"))]
    settle: u64,
    /// Use sizes that show only that the benchmark runs
    #[arg(long)]
    tiny: bool,
}

impl Sizes {
    fn settle(&self) -> Duration {
        secs(self.settle)
    }
}

fn main() -> ExitCode {
    program::run(Bench::parse().run(), || false)
}

impl Bench {
    async fn run(self) -> Result<()> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 20), most)?;
        if let Some(serving) = self.bare.serve() {
            return serving.await;
        }
        if let (Some(chart), Some(json)) = (&self.publish, &self.json) {
            let results = Results::load(json)?;
            ensure!(
                results.figures().next().is_some(),
                "{} has no figures; measure first, with the same --json",
                json.display()
            );
            print!("{}", results.markdown()?);
            return Ok(std::fs::write(chart, chart::draw(&results)?)?);
        }
        let is_usual =
            |part: &Part| *part != Part::Soak && (*part != Part::Race || self.peers.are_given());
        let usual = Part::value_variants()
            .iter()
            .copied()
            .filter(is_usual)
            .collect();
        let parts: Vec<Part> = if self.parts.is_empty() {
            usual
        } else {
            self.parts.clone()
        };
        let agents = parts
            .iter()
            .map(|part| part.simulated_agents(&self.sizes))
            .max()
            .unwrap_or_default();
        ensure!(
            most >= u64::from(agents) + SPARE_FILES,
            "{agents} agents need more than the {most} open files allowed; \
             raise `ulimit -Hn`, or pass a smaller --agents"
        );
        let build = if cfg!(debug_assertions) {
            "DEBUG build, whose figures mean nothing"
        } else {
            "release build"
        };
        println!(
            "A {build}. All programs share {} cores.",
            std::thread::available_parallelism()?
        );
        report::header();
        for part in parts {
            println!("\n{}", part.title());
            self.measure(part).await?;
            let figures = report::take();
            if let Some(json) = &self.json {
                Results::update(json, part, figures)?;
            }
        }
        Ok(())
    }

    /// Each part gets a new fleet, so that none pays for what an earlier one left.
    async fn measure(&self, part: Part) -> Result<()> {
        let sizes = &self.sizes;
        match part {
            Part::Member => {
                let testbed = Testbed::on(Testbed::plane().await?).await?;
                memory::at_rest(&testbed, "idle", sizes).await?;
                delivery::one_at_a_time(&testbed, sizes).await?;
                delivery::burst(&testbed, sizes).await?;
                memory::at_rest(&testbed, "after those Works", sizes).await?;
                status::run(&testbed, sizes).await
            }
            Part::Large => {
                delivery::large_works(&Testbed::on(Testbed::plane().await?).await?, sizes).await?;
                memory::beside_foreign_objects(sizes).await
            }
            Part::Race => race::run(&self.peers, sizes).await,
            Part::Fleet => fleet::scale::run(sizes).await,
            Part::Assignments => fleet::assignments::run(sizes).await,
            Part::Soak => fleet::soak::run(sizes).await,
            Part::Holds => fleet::holds::run(sizes).await,
            Part::Tunnel => tunnel::run(sizes).await,
            Part::Services => services::run(sizes).await,
            Part::Charts => {
                sources::run(sizes).await?;
                fleet::charts::run(sizes).await
            }
        }
    }
}
