//! The broker's end of the tunnel. `front` takes Kubernetes clients' requests, and `connections` carries them to agents.

mod abortable;
mod access;
mod audit;
mod connections;
mod front;
mod redirect;
mod sampling;

use std::sync::Arc;

use audit::Audit;
use connections::{Connection, Connections, Far};
pub(crate) use front::answer;
use http::{Request, Response};
use hyper::body::Incoming;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::oneshot;
use tonic::body::Body;
use towline_common::{
    model::states::Capability,
    runtime::{
        net::tunnel::{CLUSTER, Failure, Pipe, holding},
        server::{CounterBy, Monitor},
    },
};

use crate::{Broker, agents::sessions::Session, fleet::records::Key};

pub(crate) struct Tunnels {
    connections: Connections,
    audit: Audit,
    open_requests: Gauge,
}

impl Tunnels {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        let requests = monitor.metric(
            "tunnel_requests",
            "Requests through the tunnel, by answer",
            CounterBy::default(),
        );
        let gauge = |name, help| monitor.metric(name, help, Gauge::default());
        Self {
            connections: Connections::new(gauge(
                "tunnel_connections",
                "Open tunnels to agents and to other brokers",
            )),
            audit: Audit::new(requests),
            open_requests: gauge(
                "tunnel_open_requests",
                "Requests through the tunnel that have not ended",
            ),
        }
    }

    /// Where the stream goes that answers a summons, if this broker made it. A ticket works once.
    pub(crate) fn summoner(&self, cluster: &Key, ticket: u64) -> Option<oneshot::Sender<Pipe>> {
        self.connections.summoned.claim(cluster, ticket)
    }

    /// Once the broker has been told to stop, waits until every request is recorded.
    pub(crate) async fn finish(&self) {
        self.audit.finish().await;
    }
}

/// A request that has not ended. It keeps its connection from closing.
struct Open {
    connection: Arc<Connection>,
    count: Gauge,
}

impl Open {
    fn new(broker: &Broker, connection: Arc<Connection>) -> Self {
        broker.tunnels.open_requests.inc();
        Self {
            connection,
            count: broker.tunnels.open_requests.clone(),
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.count.dec();
    }
}

fn connection_to_agent(
    broker: &Arc<Broker>,
    session: Arc<Session>,
) -> Result<Arc<Connection>, Failure> {
    let (fleet, host) = (broker.ledger.fleet(), &session.identity().cluster);
    if !fleet
        .clusters
        .get(host)
        .ok_or_else(|| offline(host))?
        .link
        .capabilities
        .contains(&Capability::Tunnel)
    {
        return Err(Failure::forbidden(format!(
            "the tunnel of cluster {:?} is switched off: its agent does not run the controller \"tunnel\"; add it to the agent's controllers",
            host.name
        )));
    }
    Ok(broker.tunnels.connections.to(broker, Far::Agent(session)))
}

fn offline(cluster: &Key) -> Failure {
    Failure::unavailable(format!(
        "cluster {:?} is offline: its agent is not connected",
        cluster.name
    ))
}

/// Passes on a request that another broker has admitted. That one records it, and ends it if its token lapses.
pub(crate) async fn answer_peer(
    broker: Arc<Broker>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let mut request = request.map(Body::new);
    let host = request
        .headers_mut()
        .remove(CLUSTER)
        .and_then(|value| parse_cluster(value.to_str().ok()?));
    let host = host.ok_or_else(|| Failure::bad_request("the request names no cluster"))?;
    let connection = connection_to_agent(
        &broker,
        broker.sessions.get(&host).ok_or_else(|| offline(&host))?,
    )?;
    let response = connection.send(request).await?;
    Ok(response.map(|body| holding(Body::new(body), connection)))
}

/// Brokers name a cluster to each other as WORKSPACE/NAME.
pub(crate) fn parse_cluster(text: &str) -> Option<Key> {
    text.split_once('/')
        .and_then(|(workspace, name)| Key::host_named(workspace, name).ok())
}
