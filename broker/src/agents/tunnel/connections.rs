//! The open tunnels, to agents and to other brokers. Each is opened by its first request, and closed when long idle.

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
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use towline_common::{
    model::states::Capability,
    runtime::net::{
        HANDSHAKE_TIMEOUT,
        tunnel::{self, Failure, Pipe, Sender},
    },
};
use towline_proto::v1::{
    RelayRequestsRequest, peer_tunnel_service_client::PeerTunnelServiceClient,
};

use crate::{
    Broker,
    agents::sessions::{Session, Summonses},
    fleet::records::Key,
};

/// A connection closes once a whole period of this length has passed with no request open.
const IDLE: Duration = Duration::from_secs(120);
/// Time for the agent to dial, and for a broker that it reaches by chance to dial this one.
const OPENING: Duration = HANDSHAKE_TIMEOUT.saturating_mul(2);

/// The other end of a connection.
pub(super) enum Far {
    /// The connection ends with the session, and so with the agent's right to speak for its cluster.
    Agent(Arc<Session>),
    Peer(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum ConnectionId {
    Agent(Key, u64),
    Peer(String),
}

/// A request holds it for as long as it is open.
pub(super) struct Connection {
    /// None while it is being opened.
    sender: watch::Receiver<Option<Result<Sender, Failure>>>,
    was_used: AtomicBool,
}

pub(super) struct Connections {
    open: Mutex<HashMap<ConnectionId, Arc<Connection>>>,
    pub(super) summoned: Summonses<oneshot::Sender<Pipe>>,
    count: Gauge,
}

impl Connection {
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let lost = || {
            Failure::unavailable("the tunnel to the cluster's agent broke before the answer came")
        };
        let opened = self
            .sender
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|opened| opened.clone());
        opened
            .ok_or_else(lost)??
            .send_request(request)
            .await
            .map_err(|_| lost())
    }
}

impl Connections {
    pub(super) fn new(count: Gauge) -> Self {
        Self {
            open: Mutex::default(),
            summoned: Summonses::new(),
            count,
        }
    }

    pub(super) fn to(&self, broker: &Arc<Broker>, far: Far) -> Arc<Connection> {
        let id = match &far {
            Far::Agent(session) => {
                ConnectionId::Agent(session.identity().cluster.clone(), session.number)
            }
            Far::Peer(id) => ConnectionId::Peer(id.clone()),
        };
        let mut open = self.open.lock();
        let connection = open.entry(id).or_insert_with_key(|id| {
            let ((opened, sender), broker, id) = (watch::channel(None), broker.clone(), id.clone());
            tokio::spawn(async move {
                broker
                    .tunnels
                    .connections
                    .run(&broker, &far, &id, opened)
                    .await
            });
            Arc::new(Connection {
                sender,
                was_used: AtomicBool::new(true),
            })
        });
        connection.was_used.store(true, Ordering::Relaxed);
        connection.clone()
    }

    /// One connection's life. It alone takes the connection out of the map, and only once.
    async fn run(
        &self,
        broker: &Broker,
        far: &Far,
        id: &ConnectionId,
        opened: watch::Sender<Option<Result<Sender, Failure>>>,
    ) {
        let closed = CancellationToken::new();
        let _closing = closed.clone().drop_guard();
        let connect = async {
            let pipe = self
                .open_pipe(broker, far)
                .await?
                .until(closed.cancelled_owned());
            tunnel::connect(pipe)
                .await
                .map_err(|_| Failure::unavailable("the tunnel broke as it was opened"))
        };
        let (sender, driver) = match connect.await {
            Ok(connected) => connected,
            Err(failure) => {
                self.open.lock().remove(id);
                return drop(opened.send(Some(Err(failure))));
            }
        };
        opened.send_replace(Some(Ok(sender)));
        let ended = async {
            match far {
                Far::Agent(session) => drop(session.ended().await),
                Far::Peer(_) => broker.stop.cancelled().await,
            }
        };
        self.count.inc();
        tokio::select! {
            _ = driver => drop(self.open.lock().remove(id)),
            () = ended => drop(self.open.lock().remove(id)),
            () = self.remove_when_idle(id) => {}
        }
        self.count.dec();
    }

    async fn open_pipe(&self, broker: &Broker, far: &Far) -> Result<Pipe, Failure> {
        match far {
            Far::Agent(session) => self.summon(session).await,
            Far::Peer(id) => {
                let late = |_| {
                    Failure::unavailable(
                        "the broker that holds the cluster's agent does not answer",
                    )
                };
                Ok(timeout(OPENING, dial(broker, id)).await.map_err(late)??)
            }
        }
    }

    async fn summon(&self, session: &Session) -> Result<Pipe, Failure> {
        let (sender, answer) = oneshot::channel();
        let _ticket = self.summoned.summon(session, Capability::Tunnel, sender);
        let outcome = tokio::select! {
            answer = timeout(OPENING, answer) => answer.ok().and_then(Result::ok).ok_or_else(|| {
                format!("the cluster's agent did not open its tunnel within {} s; its log may say why", OPENING.as_secs())
            }),
            _ = session.ended() => Err("the cluster is offline: its agent has just disconnected".into()),
        };
        outcome.map_err(Failure::unavailable)
    }

    /// Requests get a connection only under the lock, so none can start on one that is closing.
    async fn remove_when_idle(&self, id: &ConnectionId) {
        loop {
            sleep(IDLE).await;
            let mut open = self.open.lock();
            let is_busy = |connection: &Arc<Connection>| {
                let is_held = Arc::strong_count(connection) > 1;
                connection.was_used.swap(is_held, Ordering::Relaxed) || is_held
            };
            if !open.get(id).is_some_and(is_busy) {
                return drop(open.remove(id));
            }
        }
    }
}

async fn dial(broker: &Broker, peer: &str) -> Result<Pipe, Status> {
    let (sender, outbound) = mpsc::channel(2);
    let mut client = PeerTunnelServiceClient::new(broker.dial_peer(peer).await?);
    let inbound = client
        .relay_requests(ReceiverStream::new(outbound))
        .await?
        .into_inner();
    Ok(Pipe::new(
        inbound,
        |message| message.data,
        sender,
        |data| RelayRequestsRequest { data },
    ))
}
