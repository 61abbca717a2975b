//! Tests that take a whole fleet through a history. `world` is what they act on.

mod brake;
mod capacity;
mod checks;
mod content;
mod degraded;
mod errors;
mod failover;
mod folders;
mod health_rules;
mod holds;
mod holds_between;
mod lifecycle;
mod moves;
mod operator;
mod rebalancing;
mod recovery;
mod retention;
mod rollout;
mod shared_content;
mod simulation;
mod sources;
mod workspace_values;
mod world;

pub(crate) use world::{World, key};
