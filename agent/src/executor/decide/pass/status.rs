//! Turns a pass into the Work's status, and decides when that is worth sending.

use std::time::Duration;

use prost::Message;
use tokio::time::Instant;
use towline_common::model::states::{AssignmentState, HELD, ObjectState};
use towline_proto::v1::AssignmentStatus;

use super::{
    Pass,
    summary::{ObjectReport, summarise},
};
use crate::executor::decide::{
    object::finding::{
        APPLYING, CHECKING, Cause, INSUFFICIENT_PODS, NOT_OBSERVED, PRUNING, SAVING,
    },
    state::{
        desired::Desired,
        progress::{Progress, fingerprint},
    },
};

/// A state that lasts only as long as a request does is not worth a write to the broker's store,
/// unless it lasts this long.
pub(crate) const TRANSIENT_REPORT_DELAY: Duration = Duration::from_millis(250);
const PASSING_REPORT_DELAY: Duration = Duration::from_secs(5);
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

    pub(crate) fn is_hold(&self) -> bool {
        self.reason == HELD
    }

    /// For a hold under which the revision that runs has stopped being Healthy, as `running` says.
    fn over_broken(self, running: &AssignmentStatus) -> Self {
        let message = format!(
            "{}; revision {} is no longer Healthy ({}): {}",
            self.message, running.revision, running.reason, running.message
        );
        Self::new(AssignmentState::Progressing, self.reason, message)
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
    pass: &mut Pass,
    desired: &Desired,
    progress: &Progress,
    blocked: Option<StatusOverride>,
    is_pruned: bool,
) -> AssignmentStatus {
    let is_leaving = desired.directive.tombstone.is_some();
    let reports = std::mem::take(&mut pass.reports);
    let is_in_doubt =
        blocked.as_ref().is_none_or(StatusOverride::is_hold) && progress.was_healthy();
    let is_unchecked = is_in_doubt && has_only(&reports, &[CHECKING]);
    let may_pass = is_in_doubt && has_only(&reports, &passing_reasons());
    let mut status = summarise(reports, is_leaving);
    if let Some(active) = &progress.active {
        status.revision = active.revision;
        status.digest = active.content.digest().to_string();
    }
    if let Some(mut blocked) = blocked {
        if is_in_doubt && !pass.are_wanted_healthy() {
            pass.may_pass = may_pass;
            if !is_unchecked {
                blocked = blocked.over_broken(&status);
            }
        }
        blocked.apply_to(&mut status);
    } else if !is_pruned && status.state == AssignmentState::Healthy {
        let message = "looking for objects of earlier revisions";
        StatusOverride::new(AssignmentState::Progressing, CHECKING, message).apply_to(&mut status);
    }
    if status.state == AssignmentState::Progressing {
        pass.may_pass = may_pass;
        // Nothing is known to be wrong, as after a restart of the agent.
        if is_unchecked {
            status.state = AssignmentState::Pending.to_string();
        }
    }
    status
}

/// The broker calls a Work Degraded that stops being Healthy, and people are told. So these reasons
/// are first given `PASSING_REPORT_DELAY` to pass.
fn passing_reasons() -> [&'static str; 7] {
    [
        CHECKING,
        APPLYING,
        SAVING,
        PRUNING,
        Cause::ApiUnavailable.as_str(),
        NOT_OBSERVED,
        INSUFFICIENT_PODS,
    ]
}

/// Whether each object that keeps the Work from being Healthy has one of these reasons.
fn has_only(reports: &[ObjectReport], reasons: &[&str]) -> bool {
    let findings = reports.iter().map(|report| &report.finding);
    let mut unsettled = findings.filter(|finding| finding.state < ObjectState::Kept);
    unsettled.all(|finding| reasons.contains(&&*finding.reason))
}

/// Holds back the statuses that would soon be overtaken. A change of state is told at once, and a
/// change of detail at most so often.
#[derive(Default)]
pub(crate) struct ReportThrottle {
    transient_since: Option<Instant>,
    passing_since: Option<Instant>,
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
        self.passing_since = None;
    }

    /// Whether to send this status now. If not, there is another pass when it may be.
    pub(crate) fn admit(
        &mut self,
        sequence: u64,
        status: &AssignmentStatus,
        pass: &mut Pass,
    ) -> bool {
        let since = |last: Option<Instant>, is_so: bool| is_so.then(|| last.unwrap_or(pass.now));
        self.transient_since = since(self.transient_since, pass.is_transient);
        self.passing_since = since(self.passing_since, pass.may_pass);
        let transient_until = self.transient_since.map(|it| it + TRANSIENT_REPORT_DELAY);
        let passing_until = self.passing_since.map(|it| it + PASSING_REPORT_DELAY);
        let held_until = transient_until.max(passing_until);
        if held_until.is_some_and(|until| !pass.is_due(until)) {
            return false;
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
