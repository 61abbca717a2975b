//! Which imports have to be planned again.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::model::exports::ServiceId;

/// The imports to look at again.
#[derive(Default)]
pub(crate) struct DirtySet {
    marked: Mutex<Marked>,
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct Marked {
    pub(super) services: BTreeSet<ServiceId>,
    /// Every import is to be planned, whether or not it is in `services`.
    pub(super) is_all: bool,
}

impl DirtySet {
    pub(super) fn take(&self) -> Marked {
        std::mem::take(&mut self.marked.lock())
    }

    pub(crate) fn mark(&self, service: ServiceId) {
        self.marked.lock().services.insert(service);
        self.changed.notify_one();
    }

    pub(crate) fn mark_all(&self) {
        self.marked.lock().is_all = true;
        self.changed.notify_one();
    }
}
