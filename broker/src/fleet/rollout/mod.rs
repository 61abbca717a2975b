//! Staged rollouts. The `planner` chooses each action from a `snapshot`, and `advance` carries it
//! out.

pub(crate) mod advance;
mod checks;
pub(crate) mod commands;
pub(crate) mod config;
pub(crate) mod planner;
pub(crate) mod progress;
pub(crate) mod snapshot;
pub(crate) mod soaks;
mod turn;
