//! Takes freezes from the link, and lists them for it.

use tokio::time::Instant;
use towline_proto::v1::FreezeOrder;

use super::Executor;
use crate::freezes::Freezes;

impl Executor {
    /// Replaces the freezes that the agent obeys.
    pub(crate) fn obey(&self, orders: Vec<FreezeOrder>) {
        let freezes = Freezes::received(orders, &self.context.membership.identity);
        let mut registry = self.registry.lock();
        if registry.freezes.is_same_as(&freezes) {
            return;
        }
        tracing::info!(count = freezes.list.len(), "the freezes have changed");
        registry.freezes = freezes;
        for entry in registry.works.values() {
            entry.wake.notify_one();
        }
        self.unsaved.mark_freezes();
        self.unsaved.awaited.notify_one();
    }

    /// For the hello. Those of an earlier identity are obeyed until the broker's list comes, but
    /// were never set for the cluster that it knows now.
    pub(crate) fn obeyed(&self) -> Vec<FreezeOrder> {
        let freezes = &self.registry.lock().freezes;
        if freezes.identity != self.context.membership.identity {
            return Vec::new();
        }
        freezes.orders(Instant::now())
    }
}
