//! The span of one decision, from when it is queued until it is durable.

use std::sync::Arc;

use towline_common::runtime::trace_context;
use tracing::{Span, field::Empty};

use crate::fleet::{Changes, Fleet, RecordKey, Subject};

pub(super) struct CommitSpan {
    commit: Span,
    /// Of the request or the task that asks for the decision.
    caller: Span,
}

impl CommitSpan {
    pub(super) fn start() -> Self {
        let commit = tracing::debug_span!(
            "commit",
            otel.status_code = Empty,
            workspace = Empty,
            work = Empty,
            cluster = Empty,
            revision = Empty,
            records = Empty,
        );
        Self {
            commit,
            caller: Span::current(),
        }
    }

    /// Names the Work and the cluster, where the decision concerns just one.
    pub(super) fn describe(&self, fleet: &Fleet, changes: &Changes) {
        if self.commit.is_disabled() {
            return;
        }
        self.commit.record("records", changes.records.len() as i64);
        let mut works = Vec::new();
        let mut clusters = Vec::new();
        for subject in &changes.subjects {
            match subject {
                Subject::Work(key) => works.push(key),
                Subject::Cluster(key) => clusters.push(key),
            }
        }
        if let [key] = clusters[..] {
            self.commit
                .record("workspace", &*key.workspace)
                .record("cluster", &*key.name);
        }
        if let [key] = works[..] {
            self.commit.record("work", &*key.name);
            if clusters.len() != 1 {
                self.commit.record("workspace", &*key.workspace);
            }
            if let Some(work) = fleet.works.get(key) {
                let revision = i64::from(work.latest.number);
                self.commit.record("revision", revision);
                self.caller.record("revision", revision);
            }
        }
    }

    /// Stores the trace with each Work that a user's request is about, so that its renders and its
    /// directives continue it, on whichever broker. A broker that exports nothing clears it.
    pub(super) fn pass_on(&self, fleet: &mut Fleet, changes: &Changes) {
        // An edit of a cluster writes Works too, but must not take their rollouts' traces over.
        let is_of_a_work =
            |record| matches!(record, &RecordKey::Work(_) | &RecordKey::Assignment(_));
        if !changes.records.iter().all(is_of_a_work) {
            return;
        }
        let traceparent: Option<Arc<str>> = trace_context::traceparent(&self.commit).map(Arc::from);
        for record in &changes.records {
            if let RecordKey::Work(key) = record
                && fleet
                    .works
                    .get(key)
                    .is_some_and(|work| work.traceparent != traceparent)
                && let Some(work) = fleet.works.get_mut(key)
            {
                Arc::make_mut(work).traceparent = traceparent.clone();
            }
        }
    }

    pub(super) fn mark_failed(&self) {
        trace_context::mark_failed(&self.commit);
    }
}
