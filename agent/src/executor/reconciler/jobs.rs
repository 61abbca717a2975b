//! Keeps the record of each Job's run, and finds out how one ended that went unseen.

use std::{sync::Arc, time::Duration};

use towline_common::{model::states::ObjectState, runtime::backoff::Backoff};

use super::{Pass, Reconciler, requests::Request, sights::View};
use crate::executor::decide::{
    apply::examine::{JOB_SUSPENDED, examine},
    object::{finding::Finding, live::Live},
    plan::{
        Target,
        jobs::{Outcome, Repeat, Run},
    },
    state::tracked::Retry,
};

const ASK_EVENTS: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_mins(10),
};
/// An Event may be written a moment after its Job has gone.
const ASKS_BEFORE_FAILING: u32 = 3;

impl Reconciler {
    /// `present` is the Job with its health, if it is there.
    pub(super) fn follow_job(
        &mut self,
        target: &Target,
        view: &View,
        present: Option<(&Live, &Finding)>,
    ) {
        let ended = view
            .watch
            .as_ref()
            .ok()
            .filter(|_| present.is_none())
            .and_then(|watch| watch.take_ended(&target.id));
        let ended = ended.map(|live| (examine(target, &view.resource, &live, false).health, live));
        let Some((live, health)) =
            present.or(ended.as_ref().map(|(health, live)| (&**live, health)))
        else {
            return;
        };
        let Some(stamp) = live
            .stamp
            .as_ref()
            .filter(|_| self.owner.owns(&target.id, live))
        else {
            return;
        };
        // One that was taken over as it stood has no hash, and counts as this manifest's run.
        let is_this_run =
            stamp.hash == target.hash || stamp.hash.is_empty() && target.creates_only();
        if !is_this_run {
            let is_known = |hash: &str| self.progress.runs.by_hash.contains_key(hash);
            // The agent has lost its state, as it does not know even the Job that is there.
            if self.desired.directive.rollback.is_some()
                && target.hook.is_none()
                && !is_known(&target.hash)
                && !is_known(&stamp.hash)
            {
                self.record_run(target, Some(Run::PRESUMED));
            }
            return;
        }
        if self
            .progress
            .runs
            .by_hash
            .get(&*target.hash)
            .is_some_and(|run| run.is_retried(&live.uid))
        {
            return;
        }
        let outcome = match health.state {
            ObjectState::Healthy if health.reason != JOB_SUSPENDED => Some(Outcome::Succeeded),
            ObjectState::Failed => Some(Outcome::Failed(format!(
                "{} {}",
                health.reason, health.message
            ))),
            _ => present.map(|_| Outcome::Started),
        };
        let run = |outcome| Run {
            outcome,
            uid: live.uid.to_string(),
            sequence: stamp.sequence,
            repeat: Repeat::AsRepair,
        };
        self.record_run(target, outcome.map(run));
    }

    fn record_run(&mut self, target: &Target, run: Option<Run>) {
        if self.progress.runs.by_hash.get(&*target.hash) != run.as_ref() {
            let runs = &mut Arc::make_mut(&mut self.progress).runs.by_hash;
            runs.remove(&*target.hash);
            runs.extend(run.map(|run| (target.hash.to_string(), run)));
            // The hooks before it have been surveyed already, and its outcome bears on them.
            if target.hook.is_some() {
                self.wake.notify_one();
            }
        }
    }

    /// `unknown` is what stands if the Job's Events say nothing.
    pub(super) fn seek_outcome(
        &mut self,
        index: usize,
        unknown: Finding,
        ask: Request,
        pass: &mut Pass,
    ) -> Finding {
        let memory = &self.memories[index];
        let asked = memory.retry_state().events.as_ref();
        let attempts = asked.map_or(0, |asked| asked.attempts);
        if asked.is_none_or(|asked| pass.is_due(asked.retry_at)) && !memory.is_busy {
            self.enqueue(ask, attempts > 0);
        }
        if attempts >= ASKS_BEFORE_FAILING {
            return unknown;
        }
        Finding::progressing(
            "Checking",
            "it is gone, and the agent is finding out how it ended",
        )
    }

    pub(super) fn learn_outcome(
        &mut self,
        index: usize,
        target: &Target,
        outcome: Option<Outcome>,
    ) {
        let retry_state = self.memories[index].retry_state_mut();
        let asked = retry_state.events.take();
        let Some(outcome) = outcome else {
            retry_state.events = Retry::after(asked, (), ASK_EVENTS);
            return;
        };
        retry_state.read = None;
        let run = self
            .progress
            .runs
            .by_hash
            .get(&*target.hash)
            .map(|run| Run {
                outcome,
                ..run.clone()
            });
        self.record_run(target, run);
    }
}
