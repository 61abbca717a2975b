//! The open tunnels, to agents and to other brokers, which carry Kubernetes requests. Each is
//! opened by its first request, and closed when long idle.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use towline_common::{
    model::states::Capability,
    runtime::{
        net::{
            HANDSHAKE_TIMEOUT,
            tunnel::{self, CLUSTER, Failure, Pipe, Sender, holding},
        },
        server::Monitor,
    },
};

use super::{
    peers::Peers,
    sessions::{Session, Sessions, StreamRequests},
};
use crate::{fleet::records::Key, state::State};

/// A connection closes once a whole period of this length has passed with no request open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Time for the agent to dial, and for a broker that it reaches by chance to dial this one.
const OPEN_TIMEOUT: Duration = HANDSHAKE_TIMEOUT.saturating_mul(2);

/// The other end of a connection.
enum Endpoint {
    /// The connection ends with the session, and so with the agent's right to speak for its
    /// cluster.
    Agent(Arc<Session>),
    Peer(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum ConnectionId {
    Agent { cluster: Key, session: u64 },
    Peer(String),
}

/// None while the connection is being opened.
type Opening = Option<Result<Sender, Failure>>;

/// A request holds it for as long as it is open.
pub(crate) struct Connection {
    sender: watch::Receiver<Opening>,
    /// Since the last check for idleness.
    was_used: AtomicBool,
}

pub(crate) struct Tunnels {
    state: State,
    sessions: Arc<Sessions>,
    peers: Arc<Peers>,
    stop: CancellationToken,
    open: Mutex<HashMap<ConnectionId, Arc<Connection>>>,
    requested: StreamRequests<oneshot::Sender<Pipe>>,
    count: Gauge,
}

impl Connection {
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let lost = || {
            Failure::unavailable("the tunnel to the cluster's agent broke before the answer came")
        };
        let mut opening = self.sender.clone();
        let opened = opening
            .wait_for(Option::is_some)
            .await
            .map_err(|_| lost())?
            .clone();
        let mut sender = opened.ok_or_else(lost)??;
        sender.send_request(request).await.map_err(|_| lost())
    }
}

impl Tunnels {
    pub(crate) fn new(
        state: State,
        sessions: Arc<Sessions>,
        peers: Arc<Peers>,
        stop: CancellationToken,
        monitor: &Monitor,
    ) -> Self {
        let count = monitor.metric(
            "tunnel_connections",
            "Open tunnels to agents and to other brokers",
            Gauge::default(),
        );
        Self {
            state,
            sessions,
            peers,
            stop,
            open: Mutex::default(),
            requested: StreamRequests::new(),
            count,
        }
    }

    pub(crate) fn to_agent(
        self: &Arc<Self>,
        session: Arc<Session>,
    ) -> Result<Arc<Connection>, Failure> {
        let fleet = self.state.fleet();
        let host = &session.identity().cluster;
        let cluster = fleet.clusters.get(host).ok_or_else(|| offline(host))?;
        if !cluster.agent.capabilities.contains(&Capability::Tunnel) {
            return Err(Failure::forbidden(format!(
                "the tunnel of cluster {:?} is switched off: its agent does not run the controller \"tunnel\"; add it to the agent's controllers",
                host.name
            )));
        }
        let id = ConnectionId::Agent {
            cluster: host.clone(),
            session: session.number,
        };
        Ok(self.get_or_open(id, Endpoint::Agent(session)))
    }

    pub(crate) fn to_peer(self: &Arc<Self>, peer: String) -> Arc<Connection> {
        self.get_or_open(ConnectionId::Peer(peer.clone()), Endpoint::Peer(peer))
    }

    /// Where an agent's new tunnel goes, if this broker asked for it. A ticket works once.
    pub(crate) fn claim(&self, cluster: &Key, ticket: u64) -> Option<oneshot::Sender<Pipe>> {
        self.requested.claim(cluster, ticket)
    }

    /// Passes on a request that another broker has admitted. That one records it, and ends it if
    /// its token lapses.
    pub(crate) async fn forward_for_peer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let mut request = request.map(Body::new);
        let header = request.headers_mut().remove(CLUSTER);
        let host = header.and_then(|value| parse_cluster(value.to_str().ok()?));
        let host = host.ok_or_else(|| Failure::bad_request("the request names no cluster"))?;
        let session = self.sessions.get(&host).ok_or_else(|| offline(&host))?;
        let connection = self.to_agent(session)?;
        let response = connection.send(request).await?;
        Ok(response.map(|body| holding(Body::new(body), connection)))
    }

    fn get_or_open(self: &Arc<Self>, id: ConnectionId, endpoint: Endpoint) -> Arc<Connection> {
        let mut open = self.open.lock();
        if let Some(connection) = open.get(&id) {
            connection.was_used.store(true, Ordering::Relaxed);
            return connection.clone();
        }
        let (opened, sender) = watch::channel(None);
        let connection = Arc::new(Connection {
            sender,
            was_used: AtomicBool::new(true),
        });
        open.insert(id.clone(), connection.clone());
        tokio::spawn(self.clone().run_connection(id, endpoint, opened));
        connection
    }

    /// One connection's life. It alone takes the connection out of the map, and only once.
    async fn run_connection(
        self: Arc<Self>,
        id: ConnectionId,
        endpoint: Endpoint,
        opened: watch::Sender<Opening>,
    ) {
        let closed = CancellationToken::new();
        let _closing = closed.clone().drop_guard();
        let connect = async {
            let pipe = match &endpoint {
                Endpoint::Agent(session) => self.pipe_to_agent(session).await?,
                Endpoint::Peer(peer) => self.pipe_to_peer(peer).await?,
            };
            let connected = tunnel::connect(pipe.until(closed.cancelled_owned())).await;
            connected.map_err(|_| Failure::unavailable("the tunnel broke as it was opened"))
        };
        let (sender, driver) = match connect.await {
            Ok(connected) => connected,
            Err(failure) => {
                self.remove(&id);
                opened.send_replace(Some(Err(failure)));
                return;
            }
        };
        opened.send_replace(Some(Ok(sender)));
        let ended = async {
            match &endpoint {
                Endpoint::Agent(session) => {
                    session.ended().await;
                }
                Endpoint::Peer(_) => self.stop.cancelled().await,
            }
        };
        self.count.inc();
        tokio::select! {
            _ = driver => self.remove(&id),
            () = ended => self.remove(&id),
            () = self.remove_when_idle(&id) => {}
        }
        self.count.dec();
    }

    async fn pipe_to_agent(&self, session: &Session) -> Result<Pipe, Failure> {
        let (sender, pipe) = oneshot::channel();
        let _request = self.requested.request(session, Capability::Tunnel, sender);
        let opened = tokio::select! {
            opened = timeout(OPEN_TIMEOUT, pipe) => opened,
            _ = session.ended() => {
                let problem = "the cluster is offline: its agent has just disconnected";
                return Err(Failure::unavailable(problem));
            }
        };
        let Ok(Ok(pipe)) = opened else {
            return Err(Failure::unavailable(format!(
                "the cluster's agent did not open its tunnel within {} s; its log may say why",
                OPEN_TIMEOUT.as_secs()
            )));
        };
        Ok(pipe)
    }

    async fn pipe_to_peer(&self, peer: &str) -> Result<Pipe, Failure> {
        match timeout(OPEN_TIMEOUT, self.peers.relay_requests(peer)).await {
            Ok(opened) => Ok(opened?),
            Err(_) => Err(Failure::unavailable(
                "the broker that holds the cluster's agent does not answer",
            )),
        }
    }

    fn remove(&self, id: &ConnectionId) {
        self.open.lock().remove(id);
    }

    /// Requests get a connection only under the lock, so none can start on one that is closing.
    async fn remove_when_idle(&self, id: &ConnectionId) {
        loop {
            sleep(IDLE_TIMEOUT).await;
            let mut open = self.open.lock();
            let Some(connection) = open.get(id) else {
                return;
            };
            let is_held = Arc::strong_count(connection) > 1;
            let was_used = connection.was_used.swap(is_held, Ordering::Relaxed);
            if !is_held && !was_used {
                open.remove(id);
                return;
            }
        }
    }
}

pub(crate) fn offline(cluster: &Key) -> Failure {
    Failure::unavailable(format!(
        "cluster {:?} is offline: its agent is not connected",
        cluster.name
    ))
}

/// Brokers name a cluster to each other as WORKSPACE/NAME.
pub(crate) fn parse_cluster(text: &str) -> Option<Key> {
    let (workspace, name) = text.split_once('/')?;
    Key::parse_host(workspace, name).ok()
}
