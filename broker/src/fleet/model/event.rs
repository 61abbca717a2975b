//! The record of who did what, and of what changed state.

use towline_common::{
    model::{clock::Time, names::Name, text::clip},
    string_enum,
};

use crate::fleet::records::{AssignmentKey, Key};

const MAX_MESSAGE_BYTES: usize = 512;

string_enum! {
    /// Whether somebody asked for it. The store bounds them apart, so a flapping member cannot push
    /// out people's actions.
    pub(crate) enum EventType { Action, State }
}

/// One entry of the audit trail. Its id and time are set when its transaction finishes.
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
            message: clip(message.as_ref(), MAX_MESSAGE_BYTES),
            ..Self::default()
        }
    }

    pub(crate) fn set_message(&mut self, message: &str) {
        self.message = clip(message, MAX_MESSAGE_BYTES);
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

    pub(crate) fn on_assignment(self, key: &AssignmentKey) -> Self {
        self.on_work(&key.work_key()).on_cluster(&key.cluster)
    }

    pub(crate) fn kind(&self) -> EventType {
        if self.actor.is_empty() {
            EventType::State
        } else {
            EventType::Action
        }
    }
}
