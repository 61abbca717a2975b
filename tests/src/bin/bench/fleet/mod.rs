//! Fleets of simulated agents: the agent's own link, each with its certificate and connection, and
//! no Kubernetes.

pub(crate) mod assignments;
pub(crate) mod bare;
pub(crate) mod capacity;
pub(crate) mod charts;
pub(crate) mod holds;
mod labels;
pub(crate) mod large;
mod loaded;
mod rollout;
pub(crate) mod scale;
pub(crate) mod soak;
mod stalled;
pub(crate) mod storage;
pub(crate) mod swarm;
mod usage;
mod waits;

use towline_common::model::selector;
use towline_tests::prelude::*;

use crate::testbed::payload;

/// Timed fan-outs, of which the median counts.
const ROUNDS: usize = 5;

fn select(wanted: &str) -> Result<Option<v1::LabelSelector>> {
    Ok(Some(selector::parse(wanted).map_err(anyhow::Error::msg)?))
}

fn work_for(name: &str, wanted: &str, manifests: &[Value]) -> Result<v1::Work> {
    let mut work = work(name, &[], manifests);
    work.spec.get_or_insert_default().placement = Some(v1::Placement {
        selector: select(wanted)?,
        ..Default::default()
    });
    Ok(work)
}

fn small_work(name: &str, wanted: &str) -> Result<v1::Work> {
    work_for(name, wanted, &[payload("shop", name)])
}
