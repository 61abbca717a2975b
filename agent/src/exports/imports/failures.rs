//! Remembers the writes that the member refused, and when to send them again.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;
use towline_common::model::{bundle::Digest, exports::ServiceId, text::clip};

use super::dirty::DirtySet;
use crate::{
    exports::context::{FAILURES_TO_REPORT, RETRY},
    member::ApiError,
};

/// An import whose writes fail. Only those very requests wait, so the rest of it goes on changing.
#[derive(Default)]
pub(super) struct Failure {
    /// Rounds of writes that have failed in a row.
    pub(super) failures: u32,
    pub(super) problem: String,
    /// The writes that are not to be sent again before `retry`.
    pub(super) refused: BTreeSet<Digest>,
    retry: Option<Instant>,
}

/// The imports whose last writes failed.
#[derive(Default)]
pub(super) struct FailedImports(HashMap<ServiceId, Failure>);

/// A write that the member did not take.
pub(super) struct FailedWrite {
    pub(super) digest: Digest,
    pub(super) error: ApiError,
}

impl FailedImports {
    pub(super) fn get(&self, service: &ServiceId) -> Option<&Failure> {
        self.0.get(service)
    }

    pub(super) fn record(&mut self, service: &ServiceId, writes: Vec<FailedWrite>) {
        let Some(first) = writes.first() else {
            return;
        };
        let failure = self.0.entry(service.clone()).or_default();
        failure.problem = clip(&first.error.message, 1024);
        failure
            .refused
            .extend(writes.iter().map(|write| write.digest));
        if failure.retry.is_none() {
            failure.failures += 1;
            failure.retry = Some(Instant::now() + RETRY.half_jitter(failure.failures));
            if failure.failures == FAILURES_TO_REPORT {
                tracing::warn!(%service, "cannot import a Service: {}", failure.problem);
            }
        }
    }

    /// For an import with nothing left to write. Returns whether it had failed, and has recovered.
    pub(super) fn recover(&mut self, service: &ServiceId) -> bool {
        let has_recovered = self.get(service).is_some_and(|it| it.retry.is_none());
        if has_recovered {
            self.0.remove(service);
        }
        has_recovered
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.0.values().filter_map(|failure| failure.retry).min()
    }

    /// Lets the writes whose delay is over be sent again.
    pub(super) fn release(&mut self, dirty: &DirtySet) {
        for (service, failure) in &mut self.0 {
            if failure.retry.is_some_and(|at| at <= Instant::now()) {
                failure.retry = None;
                failure.refused.clear();
                dirty.mark(service.clone());
            }
        }
    }
}
