//! Several brokers on PostgreSQL, under a partly connected fleet and under a tenth of it.

use towline_tests::prelude::*;

use super::{
    loaded::{Baseline, LoadedFleet, Shape},
    scale::Measured,
    usage::peak_memory,
};
use crate::{
    report,
    sizes::{Sizes, Step},
};

pub(crate) async fn run(sizes: &Sizes) -> Result<()> {
    ensure!(
        sizes.connected < sizes.clusters,
        "--connected must be less than --clusters"
    );
    let shape = |divisor: u32| Shape {
        clusters: (sizes.clusters / divisor) as usize,
        connected: (sizes.connected / divisor) as usize,
        brokers: sizes.brokers as usize,
    };
    let mut tenth = None;
    if sizes.wants(Step::Tenth) {
        tenth = Some(measure(shape(10), Step::Tenth, sizes).await?);
    }
    if sizes.wants(Step::Full) {
        let full = measure(shape(1), Step::Full, sizes).await?;
        if let Some(tenth) = tenth {
            let span = format!(
                "from {} to {} clusters",
                sizes.clusters / 10,
                sizes.clusters
            );
            full.report_growth_from(&tenth, &span);
        }
    }
    Ok(())
}

async fn measure(shape: Shape, size: Step, sizes: &Sizes) -> Result<Measured> {
    let wants_at_full_size = |step| size == Step::Full && sizes.wants(step);
    let at_rest = wants_at_full_size(Step::Rest);
    let bare = Baseline::measure(shape, at_rest, sizes).await?;
    let fleet = LoadedFleet::start(shape, sizes).await?;
    let filled = fleet.fill(&bare, sizes).await?;
    if at_rest {
        fleet.measure_rest(&bare, sizes).await?;
    }
    // A broker that is killed takes its peak with it.
    let mut peak = peak_memory(&fleet.processes())?;
    let mut after_a_kill = None;
    if sizes.wants(Step::Kill) {
        after_a_kill = Some(fleet.lose_a_broker(sizes).await?);
    }
    if wants_at_full_size(Step::Probes) {
        fleet.probe_large_changes(sizes).await?;
    }
    peak = peak.max(peak_memory(&fleet.processes())?);
    report::memory(
        &fleet.named("memory of the largest broker, at its peak"),
        peak,
    );
    let reloads = fleet.reloads() as f64;
    report::value(&fleet.named("reloads in the whole run"), "", reloads);
    Ok(Measured {
        filled,
        after_a_kill,
    })
}
