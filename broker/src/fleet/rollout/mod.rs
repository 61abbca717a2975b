//! Staged rollouts. The `planner` chooses each action from a `snapshot`, and `advance` carries it
//! out.

pub(super) mod advance;
pub(super) mod commands;
pub(super) mod config;
pub(super) mod planner;
pub(super) mod progress;
pub(super) mod snapshot;

// SHIM
pub(crate) use crate::fleet::shim::steering;
