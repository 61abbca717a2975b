//! Why a change was not made, or the state could not be brought up to date.

use std::sync::Arc;

use crate::{fleet::model::error::DecisionError, store::StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    /// The decision itself said no.
    #[error(transparent)]
    Refused(#[from] DecisionError),
    #[error(transparent)]
    Store(#[from] StoreFailure),
    #[error("the broker is stopping")]
    Stopping,
}

/// A failure of the store, shared by all who waited for the same commit.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum StoreFailure {
    #[error("{0}; the change was not made")]
    NotCommitted(Arc<StoreError>),
    #[error("{0}; the change may or may not have been made")]
    Uncertain(Arc<StoreError>),
}
