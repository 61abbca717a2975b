//! Which imports have to be planned again.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::model::exports::ServiceId;

/// The imports to look at again.
#[derive(Default)]
pub(crate) struct DirtySet {
    /// Some, and whether all.
    pub(super) marked: Mutex<(BTreeSet<ServiceId>, bool)>,
    pub(super) changed: Notify,
}

impl DirtySet {
    pub(crate) fn mark(&self, service: ServiceId) {
        self.marked.lock().0.insert(service);
        self.changed.notify_one();
    }

    pub(crate) fn mark_all(&self) {
        self.marked.lock().1 = true;
        self.changed.notify_one();
    }
}
