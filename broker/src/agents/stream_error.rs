//! Carries the failure of one of an agent's streams to whoever else depends on that stream.

use std::{any::Any, sync::Arc};

/// The API layer puts its own error in, and takes it out again unchanged. Here only the message is
/// known.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct StreamError {
    message: String,
    original: Arc<dyn Any + Send + Sync>,
}

impl StreamError {
    pub(crate) fn new(message: String, original: impl Any + Send + Sync) -> Self {
        Self {
            message,
            original: Arc::new(original),
        }
    }

    pub(crate) fn original<E: Any>(&self) -> Option<&E> {
        self.original.downcast_ref()
    }
}
