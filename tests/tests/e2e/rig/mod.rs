//! The rig itself, and the programs that are built on it.

mod components;
mod plane;
mod programs;
mod relay;
