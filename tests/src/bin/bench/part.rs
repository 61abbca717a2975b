//! The parts of the benchmark.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::sizes::Sizes;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Part {
    Member,
    Large,
    Race,
    Fleet,
    LargeFleet,
    Assignments,
    Soak,
    Tunnel,
    Services,
    Charts,
    Holds,
    Capacity,
}

impl Part {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Member => "One real member",
            Self::Large => "Large Works and crowded members",
            Self::Race => "Karmada and Open Cluster Management",
            Self::Fleet => "A fleet of simulated agents",
            Self::LargeFleet => "A large fleet on several brokers",
            Self::Assignments => "Many Works on simulated agents",
            Self::Soak => "A soak under churn, with simulated agents",
            Self::Tunnel => "The tunnel",
            Self::Services => "Multi-cluster Services",
            Self::Charts => "Charts and Sources",
            Self::Holds => "Freezes and windows",
            Self::Capacity => "Placing by capacity",
        }
    }

    /// The most connections of simulated agents that one of its processes holds.
    pub(crate) fn connections(self, sizes: &Sizes) -> u64 {
        match self {
            Self::Fleet | Self::Holds | Self::Capacity => sizes.agents.into(),
            Self::LargeFleet => {
                let of_a_broker = sizes.connected.div_ceil(sizes.brokers);
                let per_process = sizes.agents_per_process.get() as u64;
                per_process
                    .min(sizes.connected.into())
                    .max(of_a_broker.into())
            }
            Self::Assignments | Self::Soak | Self::Charts => (sizes.agents / 10).into(),
            Self::Member | Self::Large | Self::Race | Self::Tunnel | Self::Services => 0,
        }
    }
}
