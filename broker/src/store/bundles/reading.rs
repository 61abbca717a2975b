//! Opens bundles for a request. Large ones are read few at a time and off the runtime, so they delay only each other.

use std::collections::BTreeSet;

use tonic::Status;
use towline_common::model::{
    bundle::{Digest, Packed},
    manifest::ObjectId,
};
use towline_proto::v1::WorkSpec;

use super::Bundles;
use crate::{
    render,
    state::status::{internal, unavailable},
};

/// Up to here a Work is read on the spot, as handing it to another thread would take longer.
pub(crate) const SMALL_BYTES: usize = 16 << 10;
/// About how much larger a bundle is once it has been opened.
const EXPANSION: usize = 8;

impl Bundles {
    pub(crate) async fn heavy<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let permit = self
            .blocking_jobs
            .clone()
            .acquire_owned()
            .await
            .map_err(internal)?;
        let job = move || {
            let _permit = permit;
            job()
        };
        tokio::task::spawn_blocking(job).await.map_err(internal)?
    }

    /// For a job whose cost follows its `bytes`.
    pub(crate) async fn weighed<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        if bytes <= SMALL_BYTES {
            job()
        } else {
            self.heavy(job).await
        }
    }

    pub(crate) async fn get(&self, digest: Digest) -> Result<Packed, Status> {
        let shared = self.load(digest).await.map_err(unavailable)?;
        shared
            .get()
            .cloned()
            .ok_or_else(|| Status::aborted("the Work was changed just now; try again"))
    }

    /// Runs `read` on the spec that a bundle holds.
    pub(crate) async fn open<T: Send + 'static>(
        &self,
        bundle: Packed,
        read: impl FnOnce(WorkSpec) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.weighed(bundle.bytes.len() * EXPANSION, move || {
            read(spec_of(&bundle)?)
        })
        .await
    }

    /// [`Self::open`], for one that is stored.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        digest: Digest,
        read: impl FnOnce(WorkSpec) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.open(self.get(digest).await?, read).await
    }
}

pub(crate) fn spec_of(bundle: &Packed) -> Result<WorkSpec, Status> {
    Ok(bundle.open().map_err(internal)?.spec.unwrap_or_default())
}

pub(crate) fn objects_of(spec: WorkSpec) -> Result<BTreeSet<ObjectId>, Status> {
    let id = |text: &String| {
        render::read_object(text, &spec.default_namespace)
            .map(|(id, _)| id)
            .map_err(internal)
    };
    spec.manifests.iter().map(id).collect()
}
