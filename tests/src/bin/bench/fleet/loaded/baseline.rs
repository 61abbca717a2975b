//! The bare transport with a loaded fleet's agents, Works, reports and facts.

use std::time::Duration;

use towline_tests::prelude::*;

use super::{fleet::Shape, mix};
use crate::{
    fleet::{
        bare::Bare,
        swarm::Pace,
        usage::{cpu_share, largest_memory, pids_of},
    },
    report,
    sizes::{Sizes, Step},
};

/// Each is None if it was not measured.
#[derive(Default)]
pub(in crate::fleet) struct Baseline {
    pub(in crate::fleet) fan_out: Option<Duration>,
    /// Of the largest server.
    pub(super) memory: Option<Memory>,
    /// These two are in percent of a core.
    pub(super) cpu_under_load: Option<f64>,
    pub(super) cpu_at_rest: Option<f64>,
    /// Of all agents at once, which hold no Work.
    pub(super) connecting: Option<Duration>,
    /// Of all agents at once, which report on their ten Works.
    pub(super) reconnecting: Option<Duration>,
}

/// Resident, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) idle: u64,
    pub(super) connected: u64,
    pub(super) with_works: u64,
}

impl Baseline {
    pub(in crate::fleet) async fn measure(
        shape: Shape,
        at_rest: bool,
        sizes: &Sizes,
    ) -> Result<Self> {
        if sizes.no_baseline {
            return Ok(Self::default());
        }
        let bare = Bare::start(shape.connected, shape.brokers, sizes).await?;
        let servers = bare.processes();
        let pids = pids_of(&servers)?;
        report::progress(format!("{shape}: bare transport, server PIDs {pids:?}"));
        let idle = largest_memory(&servers)?;
        // Only a lone broker loses all its agents at once.
        let times_connecting = shape.brokers == 1 && sizes.wants(Step::Kill);
        let pace = if times_connecting {
            Pace::AtOnce
        } else {
            Pace::InTurn
        };
        let connecting = bare.connect(pace).await?;
        report::progress(format!("connecting took {connecting:.2?}"));
        let connected = largest_memory(&servers)?;

        let mut baseline = Self::default();
        let under_load = async {
            for index in 0..mix::FIRST_WORKS {
                let work = mix::plain(&format!("first-{index}"), "")?;
                bare.fan_out(work, None).await?;
            }
            baseline.fan_out = Some(bare.median_fan_out(mix::timed, None).await?);
            baseline.cpu_under_load = Some(cpu_share(&servers, sizes.settle()).await?);
            Ok(())
        };
        bare.swarm.with_traffic(under_load).await?;
        baseline.memory = Some(Memory {
            idle,
            connected,
            with_works: largest_memory(&servers)?,
        });
        if at_rest {
            baseline.cpu_at_rest = Some(cpu_share(&servers, sizes.rest()).await?);
        }
        if times_connecting {
            bare.disconnect().await?;
            let reconnecting = bare.swarm.with_traffic(bare.connect(Pace::AtOnce)).await?;
            report::progress(format!("connecting with Works took {reconnecting:.2?}"));
            baseline.connecting = Some(connecting);
            baseline.reconnecting = Some(reconnecting);
        }
        Ok(baseline)
    }
}
