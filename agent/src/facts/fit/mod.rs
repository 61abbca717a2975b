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

use std::{sync::Arc, time::Duration};

use tokio::{
    task::{JoinError, spawn_blocking},
    time::sleep,
};
use towline_proto::v1::{FitQuery, Room};

use self::lookups::{LookupError, Lookups};
use super::{census::Census, counter::NotCounted};
use crate::member::Member;

const STARTING_PAUSE: Duration = Duration::from_millis(50);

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
    // An agent that has just started is still listing. The broker's deadline ends the wait.
    while census.nodes.is_starting() || census.pods.is_starting() {
        sleep(STARTING_PAUSE).await;
    }
    let lookups = Lookups::read(member, &query).await?;
    Ok(spawn_blocking(move || estimate::answer(&census, &lookups, &query)).await??)
}
