//! The Services that clusters export. They live in memory only: agents say them again whenever they
//! connect.
//!
//! So a broker that has just started knows nothing, and what it does not know it never withdraws. A
//! cluster's records go on its own word, with its identity, or after a silence that `workspace`
//! counts.

mod download;
mod error;
mod records;
mod registry;
mod replication;
#[cfg(test)]
mod tests;
mod upload;
mod views;
mod workspace;

pub(crate) use download::Download;
pub(crate) use error::ExportError;
pub(crate) use records::Records;
pub(crate) use registry::{ExporterGuard, Exports, LocalExports};
pub(crate) use replication::{Follower, updates_for_peer};
pub(crate) use upload::Upload;
pub(crate) use workspace::Exporter;
