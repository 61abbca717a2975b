//! The rig itself, and the programs that are built on it.

mod components;
mod panics;
mod plane;
mod programs;
mod relay;
