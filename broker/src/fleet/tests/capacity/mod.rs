//! Placing by capacity, on clusters that are a number of slots. `model` runs the scheduler and the members.

mod autoscaling;
mod beside_others;
mod model;
mod placing;
mod simulation;
mod troubles;
