//! Keeps a workload from counting as Healthy until it has settled, and remembers those that have.

use std::{sync::Arc, time::Duration};

use towline_common::model::states::ObjectState;

use super::{Pass, Reconciler, requests::Request};
use crate::executor::decide::{
    apply::examine::Examination,
    health::settling::{SettleReason, SettleStep, Settling},
    object::finding::Finding,
    plan::Target,
    state::progress::Settled,
};

impl Reconciler {
    pub(super) fn settle_time(&self, target: &Target) -> Duration {
        target
            .settings
            .policy
            .settle
            .unwrap_or(self.executor.context.default_settle)
    }

    /// For a workload that has been applied. Returns what stands in place of its health while it settles.
    pub(super) fn settle(
        &mut self,
        index: usize,
        target: &Target,
        examination: &Examination,
        ask: Request,
        pass: &mut Pass,
    ) -> Option<Finding> {
        let record = self
            .progress
            .settled
            .get(&target.id)
            .filter(|record| *record.content == *target.content());
        let record = record.cloned();
        if examination.health.state != ObjectState::Healthy {
            self.memories[index].stop_settling();
            match record {
                Some(Settled { forgiven: None, .. }) => self.unsettle(index, target),
                Some(record) => self.record_settled(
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
        let start = match &record {
            None => SettleReason::Changed,
            Some(record) if record.is_in_doubt => SettleReason::Dipped,
            Some(record)
                if record.forgiven.is_some() && !self.memories[index].is_watched_since_settled =>
            {
                SettleReason::Unwatched
            }
            Some(_) => return None,
        };
        let mut forgiven = record
            .and_then(|record| record.forgiven)
            .unwrap_or_default();
        if examination.has_pods {
            let settle = self.settle_time(target);
            let memory = &mut self.memories[index];
            let is_busy = memory.is_busy;
            let begin = || Box::new(Settling::new(pass.now, settle, start, forgiven));
            let settling = memory.retry_state_mut().settling.get_or_insert_with(begin);
            if let SettleStep::CheckAt(at) = *settling.next() {
                let finding = settling.finding();
                if pass.is_due(at) {
                    pass.is_transient = true;
                    if !is_busy {
                        self.enqueue(ask, false);
                    }
                }
                return Some(finding);
            }
            forgiven = settling.forgiven();
        }
        self.memories[index].stop_settling();
        self.memories[index].is_watched_since_settled = true;
        let record = Settled {
            content: target.content().into(),
            is_in_doubt: false,
            forgiven: Some(forgiven),
        };
        self.record_settled(target, record);
        None
    }

    fn record_settled(&mut self, target: &Target, record: Settled) {
        if self.progress.settled.get(&target.id) != Some(&record) {
            Arc::make_mut(&mut self.progress)
                .settled
                .insert(target.id.clone(), record);
        }
    }

    /// The workload has to settle afresh.
    pub(super) fn unsettle(&mut self, index: usize, target: &Target) {
        self.memories[index].stop_settling();
        if self.progress.settled.contains_key(&target.id) {
            Arc::make_mut(&mut self.progress).settled.remove(&target.id);
        }
    }
}
