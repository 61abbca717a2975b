//! What the agent has to tell its broker. It is the latest state and no queue, so time offline does
//! not grow it.

use std::collections::{BTreeMap, HashMap, VecDeque};

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use towline_common::model::states::AssignmentState;
use towline_proto::v1::{
    ApiHealth, AssignmentStatus, ClusterFacts, Directive, ReportStatusRequest, WantedBundle,
    WorkReport,
};

use crate::work::WorkKey;

/// A stream keeps the memory of its largest message.
const TARGET_MESSAGE_BYTES: usize = 32 << 10;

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

/// The controllers write here, and the session takes what the broker has not been sent.
#[derive(Default)]
pub(crate) struct Reports {
    state: Mutex<State>,
    /// Notified when there may be something to send.
    pub(crate) changed: Notify,
    /// Notified when the facts may no longer list the APIs that the cluster serves.
    pub(crate) apis_changed: Notify,
    /// Notified when a whole bundle is wanted.
    pub(crate) wanted_changed: Notify,
}

#[derive(Default)]
struct State {
    api_health: LatestReport<ApiHealth>,
    facts: LatestReport<ClusterFacts>,
    /// Encoded, which takes less memory. A Work that is held but not yet checked has no value.
    works: HashMap<WorkKey, LatestReport<Box<[u8]>>>,
    /// First come, first sent, so that a Work that changes all the time cannot crowd out the
    /// others.
    queue: VecDeque<WorkKey>,
    /// The bundles that have yet to be asked for.
    wanted: BTreeMap<WorkKey, WantedBundle>,
}

/// The newest value of one report, and how much of it the broker has.
#[derive(Default)]
struct LatestReport<T> {
    value: Option<T>,
    /// This very value has been sent in this session.
    is_sent: bool,
    /// Some value has been sent in this session.
    is_known: bool,
}

impl<T: PartialEq + Clone> LatestReport<T> {
    fn is_due(&self) -> bool {
        self.value.is_some() && !self.is_sent
    }

    /// Returns whether this made it due.
    fn set(&mut self, value: T) -> bool {
        let was_due = self.is_due();
        if self.value.as_ref() != Some(&value) {
            self.value = Some(value);
            self.is_sent = false;
        }
        self.is_due() && !was_due
    }

    fn take(&mut self) -> Option<T> {
        if !self.is_due() {
            return None;
        }
        self.is_sent = true;
        self.is_known = true;
        self.value.clone()
    }

    fn mark_unsent(&mut self) {
        self.is_sent = false;
        self.is_known = false;
    }
}

impl Reports {
    /// `change` returns whether to wake the session.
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

    /// Whether the broker will know of this API before it reads any later report of a Work. Facts
    /// that leave out all APIs, or all kinds, will say no more.
    pub(crate) fn shows_api(&self, group_version: &str, kind: Option<&str>) -> bool {
        let state = self.state.lock();
        let Some(facts) = &state.facts.value else {
            return false;
        };
        let has_kind = |kinds: &[String]| {
            kinds.is_empty() || kind.is_none_or(|kind| kinds.iter().any(|it| it == kind))
        };
        let mut apis = facts.apis.iter();
        facts.apis.is_empty()
            || apis.any(|api| api.group_version == group_version && has_kind(&api.kinds))
    }

    /// The agent has not caught up until this Work has been reported on.
    pub(crate) fn expect_work(&self, work: &WorkKey) {
        self.state.lock().works.entry(work.clone()).or_default();
    }

    pub(crate) fn set_work(&self, work: &WorkKey, report: &WorkReport) {
        self.update(|state| {
            let latest = state.works.entry(work.clone()).or_default();
            let became_due = latest.set(report.encode_to_vec().into());
            if became_due {
                state.queue.push_back(work.clone());
            }
            became_due
        });
    }

    pub(crate) fn forget(&self, work: &WorkKey) {
        self.update(|state| state.works.remove(work).is_some());
    }

    pub(crate) fn forget_all_works(&self) {
        self.state.lock().works.clear();
    }

    /// Has the broker send a bundle whole, as its delta is of no use. Only a Work's latest counts.
    pub(crate) fn want_bundle(&self, wanted: WantedBundle) {
        if let Some(work) = WorkKey::parse(&wanted.workspace, &wanted.name) {
            self.state.lock().wanted.insert(work, wanted);
            self.wanted_changed.notify_one();
        }
    }

    pub(crate) fn take_wanted(&self, limit: usize) -> Vec<WantedBundle> {
        let mut state = self.state.lock();
        let wanted = std::iter::from_fn(|| state.wanted.pop_first());
        wanted.take(limit).map(|(_, bundle)| bundle).collect()
    }

    /// A new session begins every transfer anew.
    pub(crate) fn forget_wanted(&self) {
        self.state.lock().wanted.clear();
    }

    /// A Work that has not been checked yet is Pending.
    pub(crate) fn work_states(&self) -> Vec<AssignmentState> {
        let state_of = |latest: &LatestReport<Box<[u8]>>| {
            let Some(encoded) = &latest.value else {
                return Some(AssignmentState::Pending);
            };
            let report = WorkReport::decode(&**encoded).ok()?;
            if report.removed {
                return None;
            }
            report.status?.state.parse().ok()
        };
        let state = self.state.lock();
        state.works.values().filter_map(state_of).collect()
    }

    /// A new session knows nothing yet.
    pub(crate) fn send_all_again(&self) {
        let state = &mut *self.state.lock();
        state.api_health.mark_unsent();
        state.facts.mark_unsent();
        state.queue.clear();
        for (work, report) in &mut state.works {
            report.mark_unsent();
            if report.is_due() {
                state.queue.push_back(work.clone());
            }
        }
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
        while bytes < TARGET_MESSAGE_BYTES
            && let Some(work) = state.queue.pop_front()
        {
            if let Some(encoded) = state.works.get_mut(&work).and_then(LatestReport::take) {
                bytes += encoded.len();
                // `set_work` encoded it, so it decodes.
                if let Ok(report) = WorkReport::decode(&*encoded) {
                    message.works.push(report);
                }
            }
        }
        message
    }

    /// Whether the broker has now heard of everything in this session, so that nothing it shows is
    /// from an earlier one.
    pub(crate) fn is_caught_up(&self) -> bool {
        let state = self.state.lock();
        state.api_health.is_known && state.works.values().all(|report| report.is_known)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn key(name: &str) -> WorkKey {
        WorkKey::parse("web", name).unwrap()
    }

    fn set(reports: &Reports, name: &str, sequence: u64) {
        let report = key(name).report(sequence, AssignmentStatus::default());
        reports.set_work(&key(name), &report);
    }

    /// The Works in the next message, each as NAME@SEQUENCE.
    fn take_works(reports: &Reports) -> Vec<String> {
        let works = reports.take().works;
        works
            .iter()
            .map(|work| format!("{}@{}", work.name, work.sequence))
            .collect()
    }

    #[test]
    fn the_latest_status_wins_and_keeps_its_place_in_the_queue() {
        let reports = Reports::default();
        set(&reports, "a", 1);
        set(&reports, "b", 1);
        set(&reports, "a", 2);
        assert_eq!(take_works(&reports), ["a@2", "b@1"]);
        assert_eq!(reports.take(), ReportStatusRequest::default());
    }

    #[test]
    fn a_status_that_has_not_changed_wakes_nobody_and_is_not_sent_again() {
        let reports = Reports::default();
        let is_woken = || reports.changed.notified().now_or_never().is_some();
        set(&reports, "a", 1);
        assert!(is_woken());
        assert_eq!(take_works(&reports), ["a@1"]);
        set(&reports, "a", 1);
        assert!(!is_woken());
        assert!(take_works(&reports).is_empty());
    }

    #[test]
    fn a_new_session_is_sent_everything_once_but_for_what_is_forgotten() {
        let reports = Reports::default();
        reports.set_api_health(ApiHealth::default());
        reports.set_facts(ClusterFacts::default());
        set(&reports, "a", 1);
        set(&reports, "b", 1);
        let mut first = reports.take();
        reports.forget(&key("b"));
        first.works.pop();

        reports.send_all_again();
        assert!(!reports.is_caught_up());
        assert_eq!(reports.take(), first);
        assert!(reports.is_caught_up());
        assert_eq!(reports.take(), ReportStatusRequest::default());
    }

    #[test]
    fn the_agent_has_caught_up_once_each_held_work_has_been_sent() {
        let reports = Reports::default();
        reports.set_api_health(ApiHealth::default());
        reports.expect_work(&key("a"));
        reports.take();
        assert!(!reports.is_caught_up());
        assert_eq!(reports.work_states(), [AssignmentState::Pending]);
        set(&reports, "a", 1);
        assert!(!reports.is_caught_up());
        reports.take();
        set(&reports, "a", 2);
        assert!(reports.is_caught_up());
    }

    #[test]
    fn a_full_message_leaves_the_rest_for_the_next_ahead_of_later_changes() {
        let reports = Reports::default();
        let large = AssignmentStatus {
            reason: "x".repeat(TARGET_MESSAGE_BYTES),
            ..Default::default()
        };
        reports.set_work(&key("a"), &key("a").report(1, large));
        set(&reports, "b", 1);
        assert_eq!(take_works(&reports), ["a@1"]);
        set(&reports, "a", 2);
        assert_eq!(take_works(&reports), ["b@1", "a@2"]);
    }
}
