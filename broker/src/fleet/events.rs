//! The record of who did what, and of what changed state.

use towline_common::{
    model::{
        clock::Time,
        names::Name,
        states::{AssignmentState, ClusterState, WorkState},
        text::clip,
    },
    string_enum,
};

use super::{Fleet, Subject, Tx, records::Key};

string_enum! {
    /// Whether somebody asked for it. The store bounds them apart, so a flapping member cannot push out people's actions.
    pub(crate) enum EventType { Action, State }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Event {
    pub(crate) id: u64,
    pub(crate) time: Time,
    /// Empty for what concerns the whole broker, which only its admin sees.
    pub(crate) workspace: String,
    /// Empty for a change of state.
    pub(crate) actor: String,
    pub(crate) reason: String,
    pub(crate) work: String,
    pub(crate) cluster: String,
    pub(crate) message: String,
}

impl Event {
    pub(crate) fn new(reason: impl Into<String>, message: impl AsRef<str>) -> Self {
        Self {
            reason: reason.into(),
            message: clip(message.as_ref(), 512),
            ..Self::default()
        }
    }

    pub(crate) fn in_workspace(self, workspace: &Name) -> Self {
        Self {
            workspace: workspace.to_string(),
            ..self
        }
    }

    pub(crate) fn on_work(self, key: &Key) -> Self {
        Self {
            work: key.name.to_string(),
            ..self.in_workspace(&key.workspace)
        }
    }

    pub(crate) fn on_cluster(self, key: &Key) -> Self {
        Self {
            cluster: key.name.to_string(),
            ..self.in_workspace(&key.workspace)
        }
    }

    pub(crate) fn kind(&self) -> EventType {
        if self.actor.is_empty() {
            EventType::State
        } else {
            EventType::Action
        }
    }
}

impl Tx {
    /// Records a change of state, which is nobody's act even if somebody's change led to it.
    pub(crate) fn note(&mut self, event: Event) {
        self.changes.events.push(event);
    }

    /// Records an event in the name of whoever asked for this change.
    pub(crate) fn record(&mut self, event: Event) {
        self.changes.events.push(Event {
            actor: self.actor.clone(),
            ..event
        });
    }
}

/// The change of state worth telling, if there is one. A cluster's silence is told once, not once for each Work.
pub(super) fn transition(before: &Fleet, after: &Fleet, subject: &Subject) -> Option<Event> {
    match subject {
        Subject::Cluster(key) => {
            let verdict =
                |fleet: &Fleet| Some(fleet.cluster_verdict(key, fleet.clusters.get(key)?));
            let (old, new) = (verdict(before)?.state, verdict(after)?);
            let is_news = old != new.state
                && old != ClusterState::Pending
                && new.state != ClusterState::Removing;
            is_news
                .then(|| Event::new(format!("Cluster{}", new.state), new.message).on_cluster(key))
        }
        Subject::Work(key) => {
            let (work, tally) = (after.work(key).ok()?, after.tally(key));
            // A rollout tells of its own stop.
            if work
                .rollout
                .as_ref()
                .is_some_and(|rollout| rollout.stopped().is_some())
            {
                return None;
            }
            // A verdict may look at every cluster that the Work names, so most reports are ruled out by the counts alone.
            let is_failing =
                tally.of(AssignmentState::Failed) + tally.of(AssignmentState::Diverged) > 0;
            let has_ended =
                before.work(key).is_ok_and(|old| old.is_rolling_out()) && !work.is_rolling_out();
            if tally == before.tally(key) && !has_ended
                || !is_failing && tally.of(AssignmentState::Healthy) < tally.targets()
            {
                return None;
            }
            let (old, new) = (
                before.work_verdict(key, before.work(key).ok()?).state,
                after.work_verdict(key, work),
            );
            let is_news = old != new.state
                && (new.state == WorkState::Failed
                    || new.state == WorkState::Healthy && old != WorkState::Unknown);
            is_news.then(|| {
                let message = format!(
                    "revision {} {}",
                    work.latest.number,
                    if new.message.is_empty() {
                        "is Healthy"
                    } else {
                        &new.message
                    }
                );
                Event::new(format!("Work{}", new.state), message).on_work(key)
            })
        }
    }
}
