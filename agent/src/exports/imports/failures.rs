//! Remembers the writes that the member refused, and when to send them again.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;
use towline_common::model::{bundle::Digest, exports::ServiceId, text::clip};

use super::dirty::DirtySet;
use crate::{exports::context::RETRY, member::ApiError};

/// Fewer failures in a row may be a race with the watch, and are not worth a word.
pub(super) const FAILURES_TO_REPORT: u32 = 3;

/// An import whose writes fail. Only those very requests wait, so the rest of it goes on changing.
#[derive(Default)]
pub(super) struct Failure {
    pub(super) failures: u32,
    pub(super) problem: String,
    pub(super) refused: BTreeSet<Digest>,
    retry: Option<Instant>,
}

#[derive(Default)]
pub(super) struct FailedImports(pub(super) HashMap<ServiceId, Failure>);

impl FailedImports {
    pub(super) fn failed(&mut self, service: &ServiceId, requests: Vec<(Digest, ApiError)>) {
        let Some((_, error)) = requests.first() else {
            return;
        };
        let failure = self.0.entry(service.clone()).or_default();
        failure.problem = clip(&error.message, 1024);
        failure
            .refused
            .extend(requests.iter().map(|(digest, _)| *digest));
        if failure.retry.is_none() {
            failure.failures += 1;
            failure.retry = Some(Instant::now() + RETRY.half_jitter(failure.failures));
            if failure.failures == FAILURES_TO_REPORT {
                tracing::warn!(%service, "cannot import a Service: {}", failure.problem);
            }
        }
    }

    /// Returns whether this ends a trouble.
    pub(super) fn passed(&mut self, service: &ServiceId) -> bool {
        self.0
            .get(service)
            .is_some_and(|failure| failure.retry.is_none())
            && self.0.remove(service).is_some()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.0.values().filter_map(|failure| failure.retry).min()
    }

    pub(super) fn release(&mut self, dirty: &DirtySet) {
        for (service, failure) in &mut self.0 {
            if failure.retry.take_if(|at| *at <= Instant::now()).is_some() {
                failure.refused.clear();
                dirty.mark(service.clone());
            }
        }
    }
}
