//! Staged rollouts, as a user sees them through `towline`.

mod ci;
mod durability;
mod failures;
mod members;
mod refusals;
mod sleepers;
mod stages;
mod time;
mod waiting;
