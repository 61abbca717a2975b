//! What the agent has to tell its broker. It is the latest state and no queue, so time offline does not grow it.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use towline_common::model::states::AssignmentState;
use towline_proto::v1::{
    ApiHealth, AssignmentStatus, ClusterFacts, Directive, ReportStatusRequest, WorkReport,
};

use crate::work::WorkKey;

/// A stream keeps the memory of its largest message.
const MAX_MESSAGE_BYTES: usize = 32 << 10;

/// Says that a directive has come, and has not been acted on yet.
pub(crate) fn receiving(directive: &Directive) -> WorkReport {
    let state = AssignmentState::Pending.to_string();
    WorkReport {
        workspace: directive.workspace.clone(),
        name: directive.name.clone(),
        sequence: directive.sequence,
        status: Some(AssignmentStatus {
            state,
            reason: "Receiving".into(),
            ..Default::default()
        }),
        removed: false,
    }
}

#[derive(Default)]
pub(crate) struct Reports {
    state: Mutex<State>,
    pub(crate) changed: Notify,
}

#[derive(Default)]
struct State {
    api_health: Latest<ApiHealth>,
    facts: Latest<ClusterFacts>,
    /// Encoded, which takes less memory. A Work that is held but not yet checked has no value.
    works: HashMap<WorkKey, Latest<Box<[u8]>>>,
    /// First come, first sent, so that a Work that changes all the time cannot crowd out the others.
    queue: VecDeque<WorkKey>,
}

#[derive(Default)]
struct Latest<T> {
    value: Option<T>,
    is_sent: bool,
    /// Some value has been sent in this session.
    is_known: bool,
}

impl<T: PartialEq + Clone> Latest<T> {
    fn is_due(&self) -> bool {
        self.value.is_some() && !self.is_sent
    }

    /// Returns whether this made it due.
    fn set(&mut self, value: T) -> bool {
        let was_due = self.is_due();
        if self.value.as_ref() != Some(&value) {
            (self.value, self.is_sent) = (Some(value), false);
        }
        self.is_due() && !was_due
    }

    fn take(&mut self) -> Option<T> {
        let value = self.is_due().then(|| self.value.clone())?;
        (self.is_sent, self.is_known) = (true, true);
        value
    }

    fn mark_unsent(&mut self) {
        (self.is_sent, self.is_known) = (false, false);
    }
}

impl Reports {
    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        if change(&mut self.state.lock()) {
            self.changed.notify_one();
        }
    }

    pub(crate) fn set_api_health(&self, health: ApiHealth) {
        self.update(|state| state.api_health.set(health));
    }

    pub(crate) fn set_facts(&self, facts: ClusterFacts) {
        self.update(|state| state.facts.set(facts));
    }

    /// The agent has not caught up until this Work has been reported on.
    pub(crate) fn expect(&self, work: &WorkKey) {
        self.state.lock().works.entry(work.clone()).or_default();
    }

    pub(crate) fn set_work(&self, work: &WorkKey, report: &WorkReport) {
        self.update(|state| {
            let became_due = state
                .works
                .entry(work.clone())
                .or_default()
                .set(report.encode_to_vec().into());
            state.queue.extend(became_due.then(|| work.clone()));
            became_due
        });
    }

    pub(crate) fn forget(&self, work: &WorkKey) {
        self.update(|state| state.works.remove(work).is_some());
    }

    pub(crate) fn forget_all_works(&self) {
        self.state.lock().works.clear();
    }

    /// A Work that has not been checked yet is Pending.
    pub(crate) fn work_states(&self) -> Vec<AssignmentState> {
        let state_of = |report: &Latest<Box<[u8]>>| match &report.value {
            Some(encoded) => WorkReport::decode(&**encoded)
                .ok()
                .filter(|it| !it.removed)?
                .status?
                .state
                .parse()
                .ok(),
            None => Some(AssignmentState::Pending),
        };
        self.state
            .lock()
            .works
            .values()
            .filter_map(state_of)
            .collect()
    }

    /// A new session knows nothing yet.
    pub(crate) fn send_all_again(&self) {
        let state = &mut *self.state.lock();
        state.api_health.mark_unsent();
        state.facts.mark_unsent();
        state.works.values_mut().for_each(Latest::mark_unsent);
        state.queue = state
            .works
            .iter()
            .filter(|(_, report)| report.is_due())
            .map(|(work, _)| work.clone())
            .collect();
    }

    /// The next message, which is empty if nothing is due.
    pub(crate) fn take(&self) -> ReportStatusRequest {
        let state = &mut *self.state.lock();
        let mut message = ReportStatusRequest {
            api_health: state.api_health.take(),
            facts: state.facts.take(),
            ..Default::default()
        };
        let mut bytes = message.encoded_len();
        while bytes < MAX_MESSAGE_BYTES
            && let Some(work) = state.queue.pop_front()
        {
            if let Some(encoded) = state.works.get_mut(&work).and_then(Latest::take) {
                bytes += encoded.len();
                message.works.extend(WorkReport::decode(&*encoded));
            }
        }
        message
    }

    /// Whether the broker has now heard of everything in this session, so that nothing it shows is from an earlier one.
    pub(crate) fn is_caught_up(&self) -> bool {
        let state = self.state.lock();
        state.api_health.is_known && state.works.values().all(|report| report.is_known)
    }
}
