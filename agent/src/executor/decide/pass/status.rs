//! Turns a pass into the Work's status, and decides when that is worth sending.

use std::time::Duration;

use prost::Message;
use tokio::time::Instant;
use towline_common::model::states::AssignmentState;
use towline_proto::v1::AssignmentStatus;

use super::{
    Pass,
    summary::{ObjectReport, summarise},
};
use crate::executor::decide::state::{
    desired::Desired,
    progress::{Progress, fingerprint},
};

/// A state that lasts only as long as a request does is not worth a write to the broker's store,
/// unless it lasts this long.
pub(crate) const TRANSIENT_REPORT_DELAY: Duration = Duration::from_millis(250);
const DETAIL_INTERVAL: Duration = Duration::from_millis(100);

/// A state for the whole Work, which overrules those of its objects.
pub(crate) struct StatusOverride {
    state: AssignmentState,
    reason: &'static str,
    message: String,
}

impl StatusOverride {
    pub(crate) fn new(
        state: AssignmentState,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            state,
            reason,
            message: message.into(),
        }
    }

    pub(crate) fn apply_to(self, status: &mut AssignmentStatus) {
        status.state = self.state.to_string();
        status.reason = self.reason.into();
        status.message = self.message;
    }
}

/// `blocked` is what keeps `desired` from being active. `is_pruned` says that nothing is left of
/// earlier revisions.
pub(crate) fn work_status(
    reports: Vec<ObjectReport>,
    desired: &Desired,
    progress: &Progress,
    blocked: Option<StatusOverride>,
    is_pruned: bool,
) -> AssignmentStatus {
    let is_leaving = desired.directive.tombstone.is_some();
    let mut status = summarise(reports, is_leaving);
    if let Some(active) = &progress.active {
        status.revision = active.revision;
        status.digest = active.content.digest().to_string();
    }
    if let Some(blocked) = blocked {
        blocked.apply_to(&mut status);
    } else if !is_pruned && status.state == AssignmentState::Healthy {
        let message = "looking for objects of earlier revisions";
        StatusOverride::new(AssignmentState::Progressing, "Checking", message)
            .apply_to(&mut status);
    }
    status
}

/// Holds back the statuses that would soon be overtaken. A change of state is told at once, and a
/// change of detail at most so often.
#[derive(Default)]
pub(crate) struct ReportThrottle {
    transient_since: Option<Instant>,
    last: Option<LastReport>,
}

struct LastReport {
    sequence: u64,
    state: Option<AssignmentState>,
    hash: u64,
    at: Instant,
    /// It followed closely on the one before.
    was_burst: bool,
}

impl ReportThrottle {
    pub(crate) fn begin_revision(&mut self) {
        self.transient_since = None;
    }

    /// Whether to send this status now. If not, there is another pass when it may be.
    pub(crate) fn admit(
        &mut self,
        sequence: u64,
        status: &AssignmentStatus,
        pass: &mut Pass,
    ) -> bool {
        if pass.is_transient {
            let since = *self.transient_since.get_or_insert(pass.now);
            if !pass.is_due(since + TRANSIENT_REPORT_DELAY) {
                return false;
            }
        } else {
            self.transient_since = None;
        }
        let state = status.state.parse().ok();
        let hash = fingerprint(status.encode_to_vec());
        let mut was_burst = false;
        if let Some(last) = &self.last
            && last.sequence == sequence
            && last.state == state
        {
            if last.hash == hash {
                return true;
            }
            if last.was_burst && !pass.is_due(last.at + DETAIL_INTERVAL) {
                return false;
            }
            was_burst = pass.now < last.at + 2 * DETAIL_INTERVAL;
        }
        self.last = Some(LastReport {
            sequence,
            state,
            hash,
            at: pass.now,
            was_burst,
        });
        true
    }
}
