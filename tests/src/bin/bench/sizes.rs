//! How large each measurement is, and which of them are made.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use towline_tests::prelude::*;

#[derive(Args)]
pub(crate) struct Sizes {
    /// Single submissions, and repairs, to time
    #[arg(long, default_value = "150", default_value_if("tiny", "true", "3"))]
    pub(crate) samples: NonZeroUsize,
    /// One-ConfigMap Works to submit at once
    #[arg(long, default_value = "2000", default_value_if("tiny", "true", "20"))]
    pub(crate) works: NonZeroUsize,
    /// Times that those are submitted, each to a new broker and agent
    #[arg(long, default_value = "5", default_value_if("tiny", "true", "2"))]
    pub(crate) bursts: NonZeroUsize,
    /// Objects in the large Work, which is set beside one of a tenth as many
    #[arg(long, default_value = "10000", default_value_if("tiny", "true", "30"))]
    pub(crate) large_work: NonZeroUsize,
    /// ConfigMaps of 2 KiB on the crowded member that are not Towline's
    #[arg(long, default_value = "20000", default_value_if("tiny", "true", "20"))]
    pub(crate) foreign_config_maps: usize,
    /// Pods on the crowded member
    #[arg(long, default_value = "5000", default_value_if("tiny", "true", "10"))]
    pub(crate) foreign_pods: NonZeroUsize,
    /// Nodes of the member whose room is estimated. Each has four pods
    #[arg(long, default_value = "5000", default_value_if("tiny", "true", "5"))]
    pub(crate) nodes: NonZeroUsize,
    /// Also read the agent's memory with each YAML file of this folder as one Work
    #[arg(long, value_name = "DIR")]
    pub(crate) addons: Option<PathBuf>,
    /// Simulated agents in `fleet`, `holds` and `capacity`. Smaller fleets have a tenth as many, or a hundredth
    #[arg(long, default_value = "10000", default_value_if("tiny", "true", "100"))]
    #[arg(value_parser = value_parser!(u32).range(100..))]
    pub(crate) agents: u32,
    /// Clusters that have joined in `large-fleet`
    #[arg(
        long,
        default_value = "100000",
        default_value_if("tiny", "true", "200")
    )]
    #[arg(value_parser = value_parser!(u32).range(200..=1_000_000))]
    pub(crate) clusters: u32,
    /// Those of them that are connected
    #[arg(long, default_value = "50000", default_value_if("tiny", "true", "100"))]
    #[arg(value_parser = value_parser!(u32).range(100..=500_000))]
    pub(crate) connected: u32,
    /// Brokers in `large-fleet`
    #[arg(long, default_value = "3", value_parser = value_parser!(u32).range(2..=10))]
    pub(crate) brokers: u32,
    /// The most simulated agents in one process
    #[arg(long, default_value = "12500", default_value_if("tiny", "true", "60"))]
    pub(crate) agents_per_process: NonZeroUsize,
    /// Seconds that the soak lasts
    #[arg(long, default_value = "1200", default_value_if("tiny", "true", "2"))]
    pub(crate) soak: u64,
    /// Seconds of quiet before memory is read, and before writes count as finished. CPU is read for
    /// as long under load, and for twice as long at rest
    #[arg(long, default_value = "10", default_value_if("tiny", "true", "1"))]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    settle: u64,
    /// Use sizes that show only that the benchmark runs
    #[arg(long)]
    pub(crate) tiny: bool,
    /// Make only these steps. Of a group that has none in the list, all are made
    #[arg(long, value_name = "STEPS", value_delimiter = ',')]
    only: Vec<Step>,
    /// Leave the bare transport out of `fleet` and `large-fleet`
    #[arg(long)]
    pub(crate) no_baseline: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Step {
    /// Member: single submissions and repairs
    Single,
    /// Member: many Works at once
    Burst,
    /// Member: changes of status
    Status,
    /// Member: the bytes of a one-line change
    Wire,
    /// Member: the store's growth for a rendered Work
    Storage,
    /// Member: memory with --addons
    Addons,
    /// Fleets: a tenth of the size
    Tenth,
    /// Fleets: the full size
    Full,
    /// Fleets: that of `fleet` on two brokers
    Postgres,
    /// In a fleet: fan-outs, memory and CPU under the load, which are always measured
    FanOut,
    /// In a fleet: CPU and commits at rest, at full size
    Rest,
    /// In a fleet: a broker killed
    Kill,
    /// In a fleet: small requests beside large changes, at full size
    Probes,
    /// In a fleet: a turn in a rollout, in `fleet` at full size
    Rollout,
    /// In a fleet: agents that stop reading, in `fleet` at a tenth
    Stalled,
}

#[derive(PartialEq)]
enum Group {
    Member,
    Fleets,
    InAFleet,
}

impl Step {
    fn group(self) -> Group {
        use Step::*;
        match self {
            Single | Burst | Status | Wire | Storage | Addons => Group::Member,
            Tenth | Full | Postgres => Group::Fleets,
            FanOut | Rest | Kill | Probes | Rollout | Stalled => Group::InAFleet,
        }
    }
}

impl Sizes {
    pub(crate) fn settle(&self) -> Duration {
        secs(self.settle)
    }

    /// Heartbeats come in waves, so by default this spans two of them.
    pub(crate) fn rest(&self) -> Duration {
        self.settle() * 2
    }

    pub(crate) fn wants(&self, step: Step) -> bool {
        let is_narrowed = self.only.iter().any(|it| it.group() == step.group());
        !is_narrowed || self.only.contains(&step)
    }
}
