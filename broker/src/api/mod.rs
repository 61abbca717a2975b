//! The gRPC services. They translate between the protocol and the fleet's decisions, and decide nothing themselves.

mod admin;
mod agent;
mod applying;
mod assignments;
mod backup;
mod clusters;
mod events;
mod exports;
mod paging;
mod preview;
mod queries;
mod recovery;
mod rollouts;
mod routing;
mod streams;
mod tokens;
mod tunnel;
mod watch;
mod works;

use std::sync::Arc;

pub(crate) use routing::Routing;
use streams::Sink;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use towline_common::model::{AtField, Invalid, names::Name};

use crate::{
    Broker,
    auth::Caller,
    fleet::records::Key,
    state::status::{internal, unavailable},
};

/// Implements every service.
#[derive(Clone)]
struct Api(Arc<Broker>);

type Reply<T> = Result<Response<T>, Status>;
type Outbound<T> = ReceiverStream<Result<T, Status>>;

/// Splits a request from what the gate found out about its sender.
fn from_gate<Sender: Clone + Send + Sync + 'static, M>(
    request: Request<M>,
) -> Result<(Sender, M), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((
        extensions
            .remove()
            .ok_or_else(|| Status::internal("the request did not pass the gate"))?,
        message,
    ))
}

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

impl Api {
    /// For a call with a token. The gate saw only the headers, and the body may come long after a revocation.
    fn open<M>(&self, request: Request<M>) -> Result<(Caller, M), Status> {
        let (caller, message): (Caller, _) = from_gate(request)?;
        caller
            .check_still_valid(&self.0.ledger.fleet())
            .map(|()| (caller, message))
    }

    /// [`Self::open`], for a call that shows states, which must not be green where they are stale.
    fn open_status<M>(&self, request: Request<M>) -> Result<(Caller, M), Status> {
        self.0
            .sessions
            .check_ends_recorded()
            .and_then(|()| self.open(request))
    }

    fn workspace(&self, caller: &Caller, asked: &str) -> Result<Name, Status> {
        caller.workspace(&self.0.ledger.fleet(), asked)
    }

    fn work_key(&self, caller: &Caller, workspace: &str, name: &str) -> Result<Key, Status> {
        Ok(Key {
            workspace: self.workspace(caller, workspace)?,
            name: Name::subdomain(name).at("name")?,
        })
    }

    fn cluster_key(&self, caller: &Caller, workspace: &str, name: &str) -> Result<Key, Status> {
        Ok(Key {
            workspace: self.workspace(caller, workspace)?,
            name: Name::cluster(name).at("name")?,
        })
    }
}

/// One for each of a request's `items`.
fn expected_versions(mut given: Vec<String>, items: usize) -> Result<Vec<String>, Invalid> {
    if !given.is_empty() && given.len() != items {
        let problem = format!(
            "there are {} for {items} items; give one for each, in their order, or none",
            given.len()
        );
        return Err(Invalid::new("expectedVersions", problem));
    }
    given.resize(items, String::new());
    Ok(given)
}
