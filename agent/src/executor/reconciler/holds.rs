//! Has a Work obey its holds, and notes when a change has begun.

use super::{Reconciler, queue::Response};
use crate::executor::{
    client::actions::ActionResult,
    decide::{
        pass::{Pass, status::StatusOverride},
        state::work::WorkState,
    },
};

impl Reconciler {
    /// Takes back a revision that has not begun, if a hold asks for that.
    pub(super) fn obey_holds(&mut self, pass: &mut Pass) {
        if let Some(end) = self.holds.freeze.as_ref().and_then(|it| it.ends_at()) {
            pass.requeue(end);
        }
        let progress = &self.state.progress;
        if progress.has_yet_to_begin(&self.desired)
            && let Some(start_by) = self.desired.start_by
        {
            pass.requeue(start_by.at);
        }
        if self.can_take_back()
            && let Some(before) = progress.before.clone()
        {
            self.state = WorkState::new(before, &self.desired);
            self.begin_revision();
        }
        self.is_stopped = self.holds.stops_writes(&self.desired, &self.state.progress);
    }

    /// A request in flight may yet turn out to have begun the change.
    fn can_take_back(&self) -> bool {
        self.holds.takes_back(&self.desired, &self.state.progress)
            && self.requests.running.is_empty()
            && !self.is_asking_helm()
    }

    /// The status of the latest directive, if a hold keeps it back.
    pub(super) fn held_status(&self) -> Option<StatusOverride> {
        let is_held = self.holds.keeps_back(&self.desired, &self.state.progress);
        let is_waiting = is_held && !self.finds_change_begun();
        is_waiting.then(|| self.holds.waiting(&self.desired.directive))
    }

    /// Whether an object shows a write for the latest directive. Its answer may have been lost, or
    /// the agent may have crashed before it had saved that.
    fn finds_change_begun(&self) -> bool {
        let sequence = self.desired.directive.desired_sequence();
        self.state.has_written(sequence)
    }

    /// For after the decisions of a pass. `is_done` says that nothing is left to write or remove.
    pub(super) fn note_beginning(&mut self, is_done: bool, pass: &mut Pass) {
        let progress = &self.state.progress;
        let active = progress.active.as_ref();
        let is_written = || active.is_some_and(|it| self.state.has_written(it.sequence));
        if progress.before.is_some() && (is_done || is_written()) {
            self.note_begun();
            // This pass may have stopped for a hold that no longer applies.
            pass.requeue_now |= self.is_stopped;
            pass.is_transient |= self.is_stopped;
        }
        pass.requeue_now |= self.is_held && (self.finds_change_begun() || self.can_take_back());
        if self.holds.has_lifted_stop {
            self.work.executor.review_lifted_stop(&self.work.owner.work);
        }
    }

    /// No hold can take the last change back any more.
    pub(super) fn note_begun(&mut self) {
        if self.state.progress.before.is_none() {
            return;
        }
        self.state.progress_mut().before = None;
        if let Some(version) = self.work.publish(&self.state.progress) {
            self.version_begun = version;
        }
    }

    /// For an answer to a request of the active revision.
    pub(super) fn note_answer(&mut self, response: &Response) {
        let has_begun = match response {
            Response::Apply(request, _) if request.changed_by.is_some() => false,
            Response::Apply(_, Ok(result)) => {
                matches!(result, ActionResult::Stored(_) | ActionResult::HookDeleted)
            }
            // A removal is noted before it is sent.
            Response::Apply(_, Err(_)) | Response::Remove(..) | Response::Unsent(_) => false,
        };
        if has_begun {
            self.note_begun();
        }
    }

    /// Tells the Works that wait for this one's objects when it stops being held.
    pub(super) fn tell_of_hold(&mut self) {
        let is_held = self.is_held || self.is_stopped;
        if std::mem::replace(&mut self.was_held, is_held) != is_held {
            self.work.executor.registry_changed.send_replace(());
        }
    }
}
