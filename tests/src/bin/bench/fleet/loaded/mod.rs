//! A fleet under a realistic load, and its measurement beside the bare transport.

mod application;
mod baseline;
mod churn;
mod fleet;
mod loss;
mod measure;
mod mix;
mod probe;

pub(super) use self::{
    baseline::Baseline,
    fleet::{LoadedFleet, Shape},
    measure::Filled,
};
