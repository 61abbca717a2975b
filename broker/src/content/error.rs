//! Why a cluster has no content.

use std::{fmt::Display, sync::Arc};

use tokio::task::JoinError;

use crate::store::{StoreError, bundles::ReadError};

/// The texts are for the assignment's status. Clusters with equal inputs share one error.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum ContentError {
    /// The broker's own trouble, which says nothing about the content.
    #[error(transparent)]
    Interrupted(Arc<ReadError>),
    /// No cluster could render it.
    #[error("{0}")]
    InvalidChart(String),
    /// The same inputs would fail again.
    #[error("{0}")]
    Failed(String),
    /// A later try may work.
    #[error("{0}")]
    Temporary(String),
    #[error("the chart needs an answer from the cluster, and {0}")]
    Unanswered(String),
    #[error("a chart needs the cluster's Kubernetes version and APIs, which it has yet to report")]
    NoFacts,
    /// The scheduler did not know of this workload.
    #[error("{0}")]
    NotDivided(String),
}

impl ContentError {
    pub(crate) fn failed(problem: impl Display) -> Self {
        Self::Failed(problem.to_string())
    }

    /// The render ended before the chart could succeed or fail.
    pub(super) fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::Unanswered(_))
    }
}

impl From<ReadError> for ContentError {
    fn from(error: ReadError) -> Self {
        match error {
            // A damaged bundle stays damaged.
            ReadError::Store(StoreError::Corrupt(_)) | ReadError::Bundle(_) => Self::failed(error),
            _ => Self::Interrupted(Arc::new(error)),
        }
    }
}

impl From<JoinError> for ContentError {
    fn from(error: JoinError) -> Self {
        ReadError::from(error).into()
    }
}
