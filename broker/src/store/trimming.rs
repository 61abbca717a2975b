//! Says when a workspace's old events are due to go, so that most commits need not look for them.

use std::collections::{BTreeSet, HashMap};

use super::Batch;

/// SQL for an event's class: 0 is a change of state, 1 a request through the tunnel, and 2 any other action. Each has
/// a bound of its own, so that neither a flapping member nor a busy viewer can push out the record of what people changed.
macro_rules! event_class {
    () => {
        "(CASE WHEN actor = '' THEN 0 WHEN reason LIKE 'TunnelRequest%' THEN 1 ELSE 2 END)"
    };
}
pub(super) use event_class;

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

    /// The workspaces to trim once `batch` is written, and how many events of each class they keep.
    pub(super) fn due(&mut self, batch: &Batch) -> (Vec<String>, u32) {
        for workspace in &batch.deleted_workspaces {
            self.until_due.remove(workspace);
        }
        let mut due = BTreeSet::new();
        for event in &batch.events {
            let left = self.until_due.entry(event.workspace.clone()).or_default();
            if *left == 0 {
                due.insert(&event.workspace);
            }
            *left = left.checked_sub(1).unwrap_or(self.kept / 10);
        }
        (due.into_iter().cloned().collect(), self.kept)
    }
}
