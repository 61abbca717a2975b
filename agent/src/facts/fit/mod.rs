//! Says how many of some pods the cluster can schedule. Only numbers leave the cluster.
//!
//! `lookups` reads what the counts of nodes and pods do not hold. The rest is pure: `shape` reads a
//! pod, `survey` lays out the nodes and `quota` the namespaces, `eligible` rules nodes out, `trial` places
//! pods on the others, `search` finds the most that fit, and `estimate` puts those together.

mod eligible;
mod estimate;
mod lookups;
mod quota;
mod search;
mod shape;
mod survey;
#[cfg(test)]
mod tests;
mod trial;

use std::sync::Arc;

use tokio::task::{JoinError, spawn_blocking};
use towline_proto::v1::{FitQuery, Room};

use self::lookups::{LookupError, Lookups};
use super::{census::Census, counter::NotCounted};
use crate::member::Member;

/// Why there is no estimate. The broker shows this after the cluster's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FitError {
    #[error("its agent has no count of nodes and pods: {0}")]
    NotCounted(#[from] NotCounted),
    #[error("its agent cannot read what bears on the pods: {0}")]
    Read(#[from] LookupError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

pub(crate) async fn estimate_fit(
    census: Arc<Census>,
    member: &Member,
    query: FitQuery,
) -> Result<Vec<Room>, FitError> {
    let lookups = Lookups::read(member, &query).await?;
    Ok(spawn_blocking(move || estimate::answer(&census, &lookups, &query)).await??)
}
