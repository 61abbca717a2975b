//! Connects the link to the controllers that run against a real member.

use std::{convert::Infallible, sync::Arc};

use futures::future::BoxFuture;
use tonic::transport::Channel;
use towline_common::model::states::Capability;
use towline_proto::v1::{Chunk, Directive, HeldWork, Summons, WorkReport};

use crate::{
    executor::Executor,
    exports::Exports,
    link::interfaces::{Connection, SessionHandler},
    tunnel::Tunnel,
};

/// Each is None if it has been switched off.
pub(crate) struct Controllers<'a> {
    pub(crate) executor: Option<&'a Arc<Executor>>,
    pub(crate) exports: Option<&'a Exports>,
    pub(crate) tunnel: Option<&'a Tunnel>,
}

impl SessionHandler for Controllers<'_> {
    fn held(&self) -> Vec<HeldWork> {
        self.executor
            .map(|executor| executor.held())
            .unwrap_or_default()
    }

    fn announce(&self, directives: Vec<Directive>, is_first: bool) {
        if let Some(executor) = self.executor {
            executor.announce(directives, is_first);
        }
    }

    fn receive(&self, chunk: Chunk) {
        if let Some(executor) = self.executor {
            executor.receive(chunk);
        }
    }

    fn removals_recorded(&self, reports: &[WorkReport]) {
        if let Some(executor) = self.executor {
            executor.removals_recorded(reports);
        }
    }

    fn answer_summons(
        &self,
        Summons { capability, ticket }: Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>> {
        match capability.parse().ok()? {
            Capability::Errand => {
                return Some(Box::pin(
                    self.executor?
                        .clone()
                        .run_errand(connection.channel.clone(), ticket),
                ));
            }
            Capability::Tunnel => {
                self.tunnel?
                    .open(&connection.dialer, &connection.address, ticket)
            }
            _ => {}
        }
        None
    }

    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible> {
        match self.exports {
            Some(exports) => Box::pin(exports.sync(channel, session)),
            None => Box::pin(std::future::pending()),
        }
    }
}
