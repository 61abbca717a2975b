//! Opens bundles for a request. Large ones are read few at a time and off the runtime, so they
//! delay only each other.

use tokio::{sync::AcquireError, task::JoinError};
use towline_common::model::bundle::{BundleError, Digest, PackedBundle};
use towline_proto::v1::WorkSpec;

use super::cache::{Bundles, NotLoaded, Reader};
use crate::store::error::StoreError;

/// Up to here a Work is read on the spot, as handing it to another thread would take longer.
pub(crate) const SMALL_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The bundle was deleted after the request had read its digest.
    #[error("the Work was changed just now; try again")]
    Gone,
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    SemaphoreClosed(#[from] AcquireError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl Bundles {
    /// Runs `job` on a blocking thread, once few enough others run.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ReadError> {
        let permit = self.request_jobs.clone().acquire_owned().await?;
        // The thread holds the permit, because the job runs on if the request is dropped.
        let job = move || {
            let _permit = permit;
            job()
        };
        Ok(tokio::task::spawn_blocking(job).await?)
    }

    /// For a job whose cost follows its `bytes`.
    pub(crate) async fn run_blocking_if_large<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ReadError> {
        if bytes <= SMALL_BYTES {
            Ok(job())
        } else {
            self.run_blocking(job).await
        }
    }

    pub(crate) async fn get(&self, digest: Digest) -> Result<PackedBundle, ReadError> {
        match self.load(digest, Reader::Request).await {
            Ok((bundle, _)) => Ok(bundle),
            Err(NotLoaded::Absent) => Err(ReadError::Gone),
            Err(NotLoaded::Failed(error)) => Err(error.into()),
        }
    }

    /// Runs `read` on the spec that a bundle holds.
    pub(crate) async fn with_spec<T: Send + 'static>(
        &self,
        bundle: PackedBundle,
        read: impl FnOnce(WorkSpec) -> T + Send + 'static,
    ) -> Result<T, ReadError> {
        let opened_bytes = bundle.opened_bytes();
        let job = move || spec_of(&bundle).map(read);
        self.run_blocking_if_large(opened_bytes, job).await?
    }

    /// [`Self::with_spec`], for a bundle that is stored.
    pub(crate) async fn with_stored_spec<T: Send + 'static>(
        &self,
        digest: Digest,
        read: impl FnOnce(WorkSpec) -> T + Send + 'static,
    ) -> Result<T, ReadError> {
        let bundle = self.get(digest).await?;
        self.with_spec(bundle, read).await
    }
}

pub(crate) fn spec_of(bundle: &PackedBundle) -> Result<WorkSpec, ReadError> {
    Ok(bundle.unpack()?.spec.unwrap_or_default())
}
