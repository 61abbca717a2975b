//! Processes and files on this machine.

pub(crate) mod command;
pub(crate) mod locate;
pub(crate) mod panics;
pub(crate) mod process;
pub mod program;
pub mod sandbox;
