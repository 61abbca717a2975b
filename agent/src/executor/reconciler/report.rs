//! Turns a survey into a status, and decides when that is worth sending.

use std::time::Duration;

use prost::Message;
use tokio::time::Instant;
use towline_common::model::states::AssignmentState;
use towline_proto::v1::AssignmentStatus;

use super::{Pass, Reconciler};
use crate::executor::decide::{
    pass::summary::summarise,
    state::{desired::Desired, progress::fingerprint},
};

/// A state that lasts only as long as a request does is not worth a write to the broker's store, unless it lasts this long.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);
const DETAIL_INTERVAL: Duration = Duration::from_millis(100);

/// A state, reason and message for the whole Work, which overrule those of its objects.
pub(super) type StatusOverride = (AssignmentState, &'static str, String);

pub(super) struct LastReport {
    /// The directive's sequence, and the state.
    about: (u64, Option<AssignmentState>),
    hash: u64,
    at: Instant,
    /// It followed closely on the one before.
    was_burst: bool,
}

impl Reconciler {
    /// `is_clean` says that nothing is left of earlier revisions. None once the Work has been forgotten.
    pub(super) fn report(
        &mut self,
        refused: Option<&Desired>,
        held_back: Option<StatusOverride>,
        is_clean: bool,
        pass: &mut Pass,
    ) -> Option<()> {
        let desired = self.desired.clone();
        let is_leaving = desired.directive.tombstone.is_some();
        let mut status = summarise(std::mem::take(&mut pass.lines), is_leaving);
        if let Some(active) = &self.progress.active {
            (status.revision, status.digest) =
                (active.revision, active.content.digest().to_string());
        }
        let overrule = |status: &mut AssignmentStatus, (state, reason, message): StatusOverride| {
            (status.state, status.reason, status.message) =
                (state.to_string(), reason.into(), message);
        };
        match held_back {
            Some(verdict) => overrule(&mut status, verdict),
            None if !is_clean && status.state == AssignmentState::Healthy => {
                overrule(
                    &mut status,
                    (
                        AssignmentState::Progressing,
                        "Checking",
                        "looking for objects of earlier revisions".into(),
                    ),
                );
            }
            None => {}
        }
        let healthy_at = (status.state == AssignmentState::Healthy && !is_leaving)
            .then_some(desired.directive.sequence);
        if refused.is_some() {
            let message = "the cluster holds a later revision than the broker, whose store has gone back in time; it stays until the Work is applied again";
            overrule(
                &mut status,
                (AssignmentState::Diverged, "Diverged", message.into()),
            );
        }

        let transient_since = pass
            .is_transient
            .then(|| self.transient_since.unwrap_or(pass.now));
        self.transient_since = transient_since;
        // A change of state is told at once, and a change of detail at most so often.
        let about = (desired.directive.sequence, status.state.parse().ok());
        let is_reported = transient_since.is_none_or(|since| pass.is_due(since + PATIENCE))
            && self.may_report(about, &status, pass);
        let is_removed = is_leaving && is_clean && refused.is_none();
        let removed_at = is_removed.then_some(desired.directive.sequence);
        let report = self.owner.work.report(
            refused.unwrap_or(&*desired).directive.sequence,
            status,
            is_removed,
        );
        // Under the registry's lock, so that no report outlives its Work.
        self.with_slot(|entry| {
            if std::mem::replace(&mut entry.healthy_at, healthy_at) != healthy_at
                && healthy_at.is_some()
            {
                self.executor.registry_changed.send_replace(());
            }
            if std::mem::replace(&mut entry.removed_at, removed_at) != removed_at && is_removed {
                self.executor.registry_changed.send_replace(());
            }
            if is_reported {
                self.executor.report(&self.owner.work, &report);
            }
        })
    }

    fn may_report(
        &mut self,
        about: (u64, Option<AssignmentState>),
        status: &AssignmentStatus,
        pass: &mut Pass,
    ) -> bool {
        let hash = fingerprint(status.encode_to_vec());
        let last = self.last_report.as_ref().filter(|last| last.about == about);
        if last.is_some_and(|last| last.hash == hash) {
            return true;
        }
        let is_burst = last.is_some_and(|last| pass.now < last.at + 2 * DETAIL_INTERVAL);
        if last.is_some_and(|last| last.was_burst && !pass.is_due(last.at + DETAIL_INTERVAL)) {
            return false;
        }
        self.last_report = Some(LastReport {
            about,
            hash,
            at: pass.now,
            was_burst: is_burst,
        });
        true
    }
}
