//! SHIM: earlier names and signatures. Delete this file once no caller needs it.

use std::collections::BTreeSet;

use tonic::Status;
use towline_common::model::{
    bundle::{Digest, Packed},
    manifest::ObjectId,
};
use towline_proto::v1::WorkSpec;

use super::{
    LockMode, Missed, Store, StoreError,
    bundles::{Bundles, ReadError},
};
use crate::render;

pub(crate) type Hold = LockMode;

impl LockMode {
    #[allow(non_upper_case_globals)]
    pub(crate) const No: Self = Self::NoLock;
}

impl Store {
    pub(crate) fn since(&self, sequence: u64, lock_mode: LockMode) -> Result<Missed, StoreError> {
        self.commits_since(sequence, lock_mode)
    }

    pub(crate) fn leap_over(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.gap_around(sequence)
    }

    pub(crate) fn on_news(&self, callback: impl Fn() + Send + Sync + 'static) {
        self.on_foreign_commit(callback);
    }
}

/// Move this to the API layer.
impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let message = error.to_string();
        match error {
            ReadError::Store(_) => Self::unavailable(message),
            ReadError::Gone => Self::aborted(message),
            ReadError::Bundle(_) | ReadError::Closed(_) | ReadError::Task(_) => {
                Self::internal(message)
            }
        }
    }
}

impl Bundles {
    pub(crate) async fn heavy<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.run_blocking(job).await?
    }

    pub(crate) async fn weighed<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.run_blocking_if_large(bytes, job).await?
    }

    pub(crate) async fn open<T: Send + 'static>(
        &self,
        bundle: Packed,
        read: impl FnOnce(WorkSpec) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.with_spec(bundle, read).await?
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        digest: Digest,
        read: impl FnOnce(WorkSpec) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.with_stored_spec(digest, read).await?
    }
}

pub(crate) fn objects_of(spec: WorkSpec) -> Result<BTreeSet<ObjectId>, Status> {
    render::object_ids(&spec).map_err(|error| Status::internal(error.to_string()))
}
