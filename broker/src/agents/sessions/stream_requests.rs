//! The broker cannot dial, so it asks an agent to open a stream, and keeps what that stream is for
//! under a ticket. On the wire such a request is a `Summons`.

use dashmap::DashMap;
use towline_common::model::{crypto::random, states::Capability};

use super::session::Session;
use crate::fleet::records::Key;

/// The streams that have been asked for and not yet opened, each with a `T` that says what for.
pub(crate) struct StreamRequests<T>(DashMap<RequestId, T>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct RequestId {
    cluster: Key,
    ticket: u64,
}

/// Dropping it withdraws the request.
pub(crate) struct RequestGuard<'a, T> {
    requests: &'a StreamRequests<T>,
    id: RequestId,
}

impl<T> StreamRequests<T> {
    pub(crate) fn new() -> Self {
        Self(DashMap::new())
    }

    pub(crate) fn request(
        &self,
        session: &Session,
        capability: Capability,
        purpose: T,
    ) -> RequestGuard<'_, T> {
        let id = RequestId {
            cluster: session.identity().cluster.clone(),
            ticket: u64::from_le_bytes(random()),
        };
        self.0.insert(id.clone(), purpose);
        session.request_stream(capability, id.ticket);
        RequestGuard { requests: self, id }
    }

    /// A ticket holds once, and only for the cluster that it was sent to.
    pub(crate) fn claim(&self, cluster: &Key, ticket: u64) -> Option<T> {
        let id = RequestId {
            cluster: cluster.clone(),
            ticket,
        };
        self.0.remove(&id).map(|(_, purpose)| purpose)
    }
}

impl<T> Drop for RequestGuard<'_, T> {
    fn drop(&mut self) {
        self.requests.0.remove(&self.id);
    }
}
