//! The broker cannot dial, so it summons an agent to open a stream, and keeps what that stream is for under a ticket.

use dashmap::DashMap;
use towline_common::model::{crypto::random, states::Capability};

use super::Session;
use crate::fleet::records::Key;

/// By cluster and ticket.
pub(crate) struct Summonses<T>(DashMap<(Key, u64), T>);

/// Dropping it voids the summons.
pub(crate) struct Ticket<'a, T>(&'a Summonses<T>, (Key, u64));

impl<T> Summonses<T> {
    pub(crate) fn new() -> Self {
        Self(DashMap::new())
    }

    pub(crate) fn summon(
        &self,
        session: &Session,
        capability: Capability,
        purpose: T,
    ) -> Ticket<'_, T> {
        let id = (
            session.identity().cluster.clone(),
            u64::from_le_bytes(random()),
        );
        self.0.insert(id.clone(), purpose);
        session.summon(capability, id.1);
        Ticket(self, id)
    }

    /// A ticket holds once, and only for the cluster that was summoned with it.
    pub(crate) fn claim(&self, cluster: &Key, ticket: u64) -> Option<T> {
        self.0
            .remove(&(cluster.clone(), ticket))
            .map(|(_, purpose)| purpose)
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        self.0.0.remove(&self.1);
    }
}
