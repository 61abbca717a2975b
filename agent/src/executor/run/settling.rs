//! Keeps a workload from counting as Healthy until it has settled, and remembers those that have.

use std::{sync::Arc, time::Duration};

use towline_common::states::ObjectState;

use super::{Round, Runner, requests::Request};
use crate::executor::{
    decide::{
        examine::Examination,
        finding::Finding,
        plan::Target,
        settling::{Next, Settling},
    },
    holding::Settled,
};

impl Runner {
    pub(super) fn settle_time(&self, target: &Target) -> Duration {
        target.settings.policy.settle.unwrap_or(self.executor.context.default_settle)
    }

    /// For a workload that has been applied. Returns what stands in place of its health while it settles.
    pub(super) fn settle(
        &mut self,
        index: usize,
        target: &Target,
        examination: &Examination,
        ask: Request,
        round: &mut Round,
    ) -> Option<Finding> {
        let record = self.progress.settled.get(&target.id).filter(|record| *record.content == *target.content());
        let had_settled = record.is_some();
        let is_in_doubt = record.is_some_and(|record| record.is_in_doubt);
        if examination.health.state != ObjectState::Healthy {
            self.memories[index].stop_settling();
            if had_settled && !is_in_doubt {
                self.record_settled(target, true);
            }
            return None;
        }
        if had_settled && !is_in_doubt {
            return None;
        }
        if examination.has_pods {
            let settle = self.settle_time(target);
            let memory = &mut self.memories[index];
            let is_busy = memory.is_busy;
            let begin = || Box::new(Settling::new(round.now, settle, had_settled));
            let settling = memory.rare_mut().settling.get_or_insert_with(begin);
            if let Next::AskAt(at) = *settling.next() {
                let finding = settling.finding();
                if round.is_due(at) {
                    round.is_transient = true;
                    if !is_busy {
                        self.enqueue(ask, false);
                    }
                }
                return Some(finding);
            }
        }
        self.memories[index].stop_settling();
        self.record_settled(target, false);
        None
    }

    fn record_settled(&mut self, target: &Target, is_in_doubt: bool) {
        let record = Settled { content: target.content().into(), is_in_doubt };
        Arc::make_mut(&mut self.progress).settled.insert(target.id.clone(), record);
    }

    /// The workload has just been made or changed.
    pub(super) fn unsettle(&mut self, index: usize, target: &Target) {
        self.memories[index].stop_settling();
        if self.progress.settled.contains_key(&target.id) {
            Arc::make_mut(&mut self.progress).settled.remove(&target.id);
        }
    }
}
