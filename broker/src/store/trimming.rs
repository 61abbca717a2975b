//! Says when a workspace's old events are due to go, so that most commits need not look for them.

use std::collections::{BTreeSet, HashMap};

use super::database::Batch;

/// SQL for an event's class: 0 is a change of state, 1 a request through the tunnel, and 2 any
/// other action. Each has a bound of its own, so that neither a flapping member nor a busy viewer
/// can push out the record of what people changed.
macro_rules! event_class {
    () => {
        "(CASE WHEN actor = '' THEN 0 WHEN reason LIKE 'TunnelRequest%' THEN 1 ELSE 2 END)"
    };
}
pub(super) use event_class;

/// The events to delete with one commit.
pub(super) struct Trim {
    pub(super) workspaces: Vec<String>,
    /// How many events of each class they keep.
    pub(super) kept: u32,
}

/// A workspace is trimmed at its first event, and again whenever it has a tenth too many.
pub(super) struct TrimSchedule {
    kept: u32,
    /// By workspace: how many more events may come before it is trimmed again.
    until_due: HashMap<String, u32>,
}

impl TrimSchedule {
    pub(super) fn new(kept: u32) -> Self {
        Self {
            kept,
            until_due: HashMap::new(),
        }
    }

    /// Counts the events of `batch`, and says what to trim once it is written.
    pub(super) fn due(&mut self, batch: &Batch) -> Trim {
        for workspace in &batch.deleted_workspaces {
            self.until_due.remove(workspace);
        }
        let mut due = BTreeSet::new();
        for event in &batch.events {
            let left = self.until_due.entry(event.workspace.clone()).or_default();
            if *left == 0 {
                due.insert(&event.workspace);
                *left = self.kept / 10;
            } else {
                *left -= 1;
            }
        }
        Trim {
            workspaces: due.into_iter().cloned().collect(),
            kept: self.kept,
        }
    }
}
