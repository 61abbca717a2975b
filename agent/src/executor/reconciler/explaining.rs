//! Asks why an applied object is not Healthy, where its own status does not say.

use towline_common::model::states::ObjectState;

use super::{
    Round, Runner,
    requests::{ASK_EXCUSE, ASK_PODS, Request},
};
use crate::executor::decide::{object::finding::Finding, state::tracked::Timed};

impl Runner {
    /// A new object is given a moment to become Healthy by itself. One that was already there is asked about at once.
    pub(super) fn seek_excuse(
        &mut self,
        index: usize,
        ask: Request,
        round: &mut Round,
    ) -> Option<Finding> {
        let is_new = self
            .progress
            .active
            .as_ref()
            .is_none_or(|active| !active.was_healthy);
        let memory = &mut self.memories[index];
        let is_busy = memory.is_busy;
        let again = if is_new {
            round.now + ASK_EXCUSE.first
        } else {
            round.now
        };
        let excuse = memory.rare_mut().excuse.get_or_insert(Timed {
            value: None,
            times: 0,
            again,
        });
        if excuse.value.is_some() {
            return excuse.value.clone();
        }
        round.is_transient |= excuse.times == 0 && !is_new;
        let is_retry = excuse.times > 0;
        if round.is_due(excuse.again) && !is_busy {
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
        round: &mut Round,
    ) -> Finding {
        let memory = &mut self.memories[index];
        let is_busy = memory.is_busy;
        let pods = memory.rare_mut().pods.get_or_insert_with(|| Timed {
            value: None,
            times: 0,
            again: round.now + ASK_PODS.first,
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
        if round.is_due(pods.again) && !is_busy {
            if self.executor.lanes.may_explain() {
                self.enqueue(ask, false);
            } else {
                pods.again = round.now + ASK_PODS.half_jitter(pods.times + 3);
                round.is_due(pods.again);
            }
        }
        explained.unwrap_or(finding)
    }
}
