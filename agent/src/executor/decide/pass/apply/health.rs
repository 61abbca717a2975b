//! Adds to an object's health what its own status does not say, and requests the reads that this
//! takes.

use std::time::Duration;

use towline_common::{model::states::ObjectState, runtime::backoff::Backoff};

use super::{Applied, Applier, Object};
use crate::executor::decide::{
    apply::{examine::Examination, step::Action},
    health::settling::{SettleReason, SettleStep, Settling},
    object::finding::{CHECKING, Finding},
    pass::request::Attempt,
    plan::jobs::OUTCOME_UNKNOWN,
    state::{progress::Settled, tracked::Retry},
};

pub(crate) const CHECK_PODS_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_secs(10),
};
pub(crate) const CHECK_WAIT_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_mins(1),
};
/// An Event may be written a moment after its Job has gone.
const OUTCOME_CHECKS_BEFORE_FAILING: u32 = 3;

impl Applier<'_> {
    pub(super) fn refine_health(
        &mut self,
        object: &Object<'_>,
        examination: Option<&Examination>,
        applied: Applied,
        mut finding: Finding,
    ) -> Finding {
        let Object { index, target, .. } = *object;
        // A read or a repair does not interrupt a workload that is available.
        let is_available = examination.is_some_and(|it| it.health == Finding::HEALTHY);
        let examination = examination.filter(|_| applied == Applied::Yes);
        let is_scaling = examination.is_some_and(|it| self.follow_capacity(object, it));
        if target.must_settle()
            && !is_scaling
            && let Some(examination) = examination
        {
            finding = self.settle(object, examination).unwrap_or(finding);
        } else if !is_available {
            self.state.objects[index].stop_settling();
        }
        finding = self.allow_for_scaling(finding, is_scaling);
        if finding.reason == OUTCOME_UNKNOWN && target.is_run() {
            finding = self.check_job_outcome(object).unwrap_or(finding);
        }
        if examination.is_some_and(|it| it.may_wait_by_design) {
            finding = self.check_expected_wait(object).unwrap_or(finding);
        }
        if examination.is_some_and(|it| it.pod_selector.is_some()) {
            finding = self.check_pods(object, &finding).unwrap_or(finding);
        } else {
            self.state.objects[index].update_extra_state(|state| state.pods = None);
        }
        if let Some((contest, until)) = self.state.objects[index].contest()
            && finding.state != ObjectState::Failed
            && !self.pass.is_due(until)
        {
            return contest;
        }
        finding
    }

    /// Keeps a workload from counting as Healthy until it has settled. Returns what stands in place
    /// of its health meanwhile.
    fn settle(&mut self, object: &Object<'_>, examination: &Examination) -> Option<Finding> {
        let Object { index, target, .. } = *object;
        let record = self.state.progress.settled.get(&target.id);
        let record = record.filter(|record| *record.content == *target.content());
        if examination.health.state != ObjectState::Healthy {
            self.state.objects[index].stop_settling();
            match record.cloned() {
                Some(Settled { forgiven: None, .. }) => self.state.unsettle(index, target),
                Some(record) => self.state.record_settled(
                    target,
                    Settled {
                        is_in_doubt: true,
                        ..record
                    },
                ),
                None => {}
            }
            return None;
        }
        let is_watched = self.state.objects[index].is_watched_since_settled;
        let reason = match record {
            None => SettleReason::Changed,
            Some(record) if record.is_in_doubt => SettleReason::Dipped,
            Some(record) if record.forgiven.is_some() && !is_watched => SettleReason::Unwatched,
            Some(_) => return None,
        };
        let mut forgiven = record
            .and_then(|record| record.forgiven)
            .unwrap_or_default();
        if examination.has_pods {
            let settle = self.settle_time(target);
            let begin = || Box::new(Settling::new(self.pass.now, settle, reason, forgiven));
            let extra_state = self.state.objects[index].extra_state_mut();
            let settling = extra_state.settling.get_or_insert_with(begin);
            if let SettleStep::CheckAt(at) = *settling.next() {
                let finding = settling.finding();
                if self.pass.is_due(at) {
                    self.pass.is_transient = true;
                    self.request(object, Action::CheckCrashes, None, Attempt::First);
                }
                return Some(finding);
            }
            forgiven = settling.forgiven();
        }
        let tracked = &mut self.state.objects[index];
        tracked.stop_settling();
        tracked.is_watched_since_settled = true;
        let record = Settled {
            content: target.content().into(),
            is_in_doubt: false,
            forgiven: Some(forgiven),
        };
        self.state.record_settled(target, record);
        None
    }

    /// For a Job that went unseen. None once its Events have been read often enough, and have said
    /// nothing.
    fn check_job_outcome(&mut self, object: &Object<'_>) -> Option<Finding> {
        let last = self.state.objects[object.index]
            .extra_state()
            .events
            .as_ref();
        let attempts = last.map_or(0, |last| last.attempts);
        if last.is_none_or(|last| self.pass.is_due(last.retry_at)) {
            self.request(
                object,
                Action::CheckJobOutcome,
                None,
                Attempt::retry_if(attempts > 0),
            );
        }
        if attempts >= OUTCOME_CHECKS_BEFORE_FAILING {
            return None;
        }
        Some(Finding::progressing(
            CHECKING,
            "it is gone, and the agent is finding out how it ended",
        ))
    }

    /// A new object is given a moment to become Healthy by itself. One that was already there is
    /// asked about at once.
    fn check_expected_wait(&mut self, object: &Object<'_>) -> Option<Finding> {
        let is_new = !self.state.progress.was_healthy();
        let delay = if is_new {
            CHECK_WAIT_BACKOFF.first
        } else {
            Duration::ZERO
        };
        let extra_state = self.state.objects[object.index].extra_state_mut();
        let check = extra_state.expected_wait.get_or_insert(Retry {
            value: None,
            attempts: 0,
            retry_at: self.pass.now + delay,
        });
        if check.value.is_some() {
            return check.value.clone();
        }
        let is_unasked = check.attempts == 0 && !is_new;
        self.pass.is_transient |= is_unasked;
        let attempt = Attempt::retry_if(check.attempts > 0);
        if self.pass.is_due(check.retry_at) {
            self.request(object, Action::CheckExpectedWait, None, attempt);
        }
        is_unasked.then(|| Finding::progressing(CHECKING, "it may be waiting by design"))
    }

    /// A pod that cannot start changes nothing in its workload's status, so the pods are read while
    /// that is unhealthy.
    fn check_pods(&mut self, object: &Object<'_>, finding: &Finding) -> Option<Finding> {
        let extra_state = self.state.objects[object.index].extra_state_mut();
        let check = extra_state.pods.get_or_insert(Retry {
            value: None,
            attempts: 0,
            retry_at: self.pass.now + CHECK_PODS_BACKOFF.first,
        });
        let explained = check.value.as_ref().map(|pod| {
            let reason = if finding.state == ObjectState::Failed {
                &finding.reason
            } else {
                &pod.reason
            };
            let message = format!("{}; {}", finding.message, pod.message);
            Finding::new(finding.state, reason.clone(), message)
        });
        if self.pass.is_due(check.retry_at) {
            self.request(object, Action::CheckPods, None, Attempt::First);
        }
        explained
    }
}
