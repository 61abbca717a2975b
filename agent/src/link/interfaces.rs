//! What the link needs of the cluster that it speaks for.

use std::{convert::Infallible, sync::Arc};

use futures::future::BoxFuture;
use tonic::transport::Channel;
use towline_common::{model::address::Address, runtime::net::Dialer};
use towline_proto::v1::{Chunk, Directive, FreezeOrder, HeldWork, Summons, WorkReport};

use crate::{identity::Identity, member::ApiError, work::BatchKind};

/// The connection of one session.
pub(crate) struct Connection {
    pub(crate) channel: Channel,
    /// For a second connection to the same broker, as the same agent.
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) address: Address,
}

/// Where the agent's identity is kept.
pub(crate) trait IdentityStore: Sync {
    fn save<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<(), ApiError>>;
    /// False while this replica may have lost its Lease.
    fn is_leading(&self) -> bool;
}

/// Acts on what the broker sends in a session.
pub(crate) trait SessionHandler: Sync {
    /// The Works that the agent has, for the hello.
    fn held(&self) -> Vec<HeldWork>;
    /// The freezes that the agent obeys, for the hello.
    fn obeyed(&self) -> Vec<FreezeOrder>;
    /// All the freezes that bear on the cluster now.
    fn obey(&self, orders: Vec<FreezeOrder>);
    /// As `obey`, but what the list lifts stays in force until the next batch is announced.
    fn obey_with_batch(&self, orders: Vec<FreezeOrder>);
    /// A whole batch.
    fn announce(&self, directives: Vec<Directive>, kind: BatchKind);
    /// A piece of the bundle of a directive that has been announced.
    fn receive(&self, chunk: Chunk);
    /// The broker has stored these reports of tombstones that were carried out.
    fn removals_recorded(&self, reports: &[WorkReport]);
    /// The broker asks for a stream, for a query or a tunnel. Returns what is left to do, which
    /// ends with the session.
    fn answer_summons(
        &self,
        summons: Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>>;
    /// Runs for the life of the session.
    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible>;
}
