//! One broker under a fleet and under ten times that, and the larger fleet on PostgreSQL.

use std::time::Duration;

use towline_tests::prelude::*;

use super::{
    loaded::{Baseline, Filled, LoadedFleet, Shape},
    rollout, stalled,
};
use crate::{
    report,
    sizes::{Sizes, Step},
};

/// What is compared between a fleet and a tenth of it.
pub(super) struct Measured {
    pub(super) filled: Filled,
    pub(super) after_a_kill: Option<Duration>,
}

impl Measured {
    /// `span` says from which size to which.
    pub(super) fn report_growth_from(&self, tenth: &Self, span: &str) {
        let growth = |what, times| report::value(&format!("{span}: {what} grows"), "x", times);
        let fan_out = self.filled.fan_out.div_duration_f64(tenth.filled.fan_out);
        growth("one Work to all", fan_out);
        if let (Some(full), Some(tenth)) = (self.after_a_kill, tenth.after_a_kill) {
            growth("the time after a kill", full.div_duration_f64(tenth));
        }
        let memory = self.filled.memory as f64 / tenth.filled.memory as f64;
        growth("broker memory", memory);
    }
}

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    let agents = sizes.agents as usize;
    let mut tenth = None;
    if sizes.wants(Step::Tenth) {
        tenth = Some(one_broker(agents / 10, Step::Tenth, sizes).await?);
    }
    let mut full = None;
    if sizes.wants(Step::Full) {
        full = Some(one_broker(agents, Step::Full, sizes).await?);
    }
    if let (Some(full), Some(tenth)) = (&full, &tenth) {
        full.report_growth_from(tenth, &format!("from {} to {agents} agents", agents / 10));
    }
    if sizes.wants(Step::Postgres) {
        two_brokers(agents, full.map(|full| full.filled), sizes).await?;
    }
    Ok(())
}

async fn one_broker(agents: usize, size: Step, sizes: &Sizes) -> Result<Measured> {
    let shape = Shape {
        clusters: agents,
        connected: agents,
        brokers: 1,
    };
    let wants_at_full_size = |step| size == Step::Full && sizes.wants(step);
    let at_rest = wants_at_full_size(Step::Rest);
    let bare = Baseline::measure(shape, at_rest, sizes).await?;
    let mut fleet = LoadedFleet::start(shape, sizes).await?;
    let filled = fleet.fill(&bare, sizes).await?;
    if at_rest {
        fleet.measure_rest(&bare, sizes).await?;
    }
    let mut after_a_kill = None;
    if sizes.wants(Step::Kill) {
        after_a_kill = Some(fleet.kill_the_only_broker(&bare).await?);
    }
    if wants_at_full_size(Step::Probes) {
        fleet.probe_large_changes(sizes).await?;
    }
    if wants_at_full_size(Step::Rollout) {
        fleet.calm_down(secs(1)).await?;
        rollout::run(&fleet.client, agents, sizes).await?;
    }
    if size == Step::Tenth && sizes.wants(Step::Stalled) {
        stalled::run(&fleet.brokers[0], agents).await?;
    }
    Ok(Measured {
        filled,
        after_a_kill,
    })
}

/// Its baseline is the same fleet on SQLite.
async fn two_brokers(agents: usize, on_sqlite: Option<Filled>, sizes: &Sizes) -> Result<()> {
    let shape = Shape {
        clusters: agents,
        connected: agents,
        brokers: 2,
    };
    let fleet = LoadedFleet::start(shape, sizes).await?;
    let filled = fleet.fill(&Baseline::default(), sizes).await?;
    if let Some(on_sqlite) = on_sqlite {
        let what = fleet.named("one Work to all, on two brokers (baseline: SQLite)");
        report::seconds(&what, filled.fan_out, on_sqlite.fan_out);
    }
    if sizes.wants(Step::Kill) {
        fleet.lose_a_broker_for_good().await?;
    }
    Ok(())
}
