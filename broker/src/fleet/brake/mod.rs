//! Holds back a change that would destroy much, until somebody confirms it.

pub(crate) mod charts;
pub(crate) mod checks;
pub(crate) mod evacuation;
pub(crate) mod pruning;
mod values;
