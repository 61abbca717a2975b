//! Takes freezes from the link, and lists them for it.

use tokio::time::Instant;
use towline_proto::v1::FreezeOrder;

use super::{Executor, registry::Registry};
use crate::{freezes::Freezes, work::WorkKey};

impl Executor {
    /// Replaces the freezes that the agent obeys.
    pub(crate) fn obey(&self, orders: Vec<FreezeOrder>) {
        let freezes = Freezes::received(orders, &self.context.membership.identity);
        let registry = &mut *self.registry.lock();
        registry.next_freezes = None;
        self.replace_freezes(registry, freezes);
    }

    /// Obeys the new freezes at once. The others are lifted with the next batch, which may have the
    /// changes that they held back.
    pub(crate) fn obey_with_batch(&self, orders: Vec<FreezeOrder>) {
        let next = Freezes::received(orders, &self.context.membership.identity);
        let registry = &mut *self.registry.lock();
        let both = registry.freezes.joined_with(&next);
        self.replace_freezes(registry, both);
        registry.next_freezes = Some(next);
    }

    pub(super) fn replace_freezes(&self, registry: &mut Registry, freezes: Freezes) {
        if registry.freezes.is_same_as(&freezes) {
            return;
        }
        tracing::info!(count = freezes.list.len(), "the freezes have changed");
        registry.replace_freezes(freezes);
        for entry in registry.works.values() {
            entry.wake.notify_one();
        }
        self.unsaved.mark_freezes();
        self.unsaved.awaited.notify_one();
    }

    /// Forgets a Work's lifted stop, once no change is on its way to it any more.
    pub(super) fn review_lifted_stop(&self, key: &WorkKey) {
        let registry = &mut *self.registry.lock();
        if let Some(entry) = registry.works.get_mut(key)
            && !registry.incoming.contains_key(key)
            && !entry.has_change_to_begin()
            && entry.lifted_stop.take().is_some()
        {
            self.unsaved.mark_freezes();
        }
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
