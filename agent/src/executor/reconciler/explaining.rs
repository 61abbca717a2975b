//! Asks why an applied object is not Healthy, where its own status does not say.

use towline_common::model::states::ObjectState;

use super::{
    Pass, Reconciler,
    requests::{ASK_EXCUSE, ASK_PODS, Request},
};
use crate::executor::decide::{object::finding::Finding, state::tracked::Retry};

impl Reconciler {
    /// A new object is given a moment to become Healthy by itself. One that was already there is asked about at once.
    pub(super) fn seek_excuse(
        &mut self,
        index: usize,
        ask: Request,
        pass: &mut Pass,
    ) -> Option<Finding> {
        let is_new = self
            .progress
            .active
            .as_ref()
            .is_none_or(|active| !active.was_healthy);
        let memory = &mut self.memories[index];
        let is_busy = memory.is_busy;
        let retry_at = if is_new {
            pass.now + ASK_EXCUSE.first
        } else {
            pass.now
        };
        let expected_wait = memory.retry_state_mut().expected_wait.get_or_insert(Retry {
            value: None,
            attempts: 0,
            retry_at,
        });
        if expected_wait.value.is_some() {
            return expected_wait.value.clone();
        }
        pass.is_transient |= expected_wait.attempts == 0 && !is_new;
        let is_retry = expected_wait.attempts > 0;
        if pass.is_due(expected_wait.retry_at) && !is_busy {
            self.enqueue(ask, is_retry);
        }
        None
    }

    /// A pod that cannot start changes nothing in its workload's status, so the pods are asked while that is unhealthy.
    pub(super) fn explain_by_pods(
        &mut self,
        index: usize,
        finding: Finding,
        ask: Request,
        pass: &mut Pass,
    ) -> Finding {
        let memory = &mut self.memories[index];
        let is_busy = memory.is_busy;
        let pods = memory.retry_state_mut().pods.get_or_insert_with(|| Retry {
            value: None,
            attempts: 0,
            retry_at: pass.now + ASK_PODS.first,
        });
        let explained = pods.value.as_ref().map(|pod| {
            let reason = if finding.state == ObjectState::Failed {
                &finding.reason
            } else {
                &pod.reason
            };
            Finding::new(
                finding.state,
                reason.clone(),
                format!("{}; {}", finding.message, pod.message),
            )
        });
        if pass.is_due(pods.retry_at) && !is_busy {
            if self.executor.limiter.may_explain() {
                self.enqueue(ask, false);
            } else {
                pods.retry_at = pass.now + ASK_PODS.half_jitter(pods.attempts + 3);
                pass.is_due(pods.retry_at);
            }
        }
        explained.unwrap_or(finding)
    }
}
