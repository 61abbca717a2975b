//! A TCP relay that misbehaves on request.
//!
//! [`Relay`]'s faults hold for present and future connections until [`Relay::restore`]. Those of a
//! [`RelayedConnection`] hold for that connection alone, so a client that dials afresh gets
//! through.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::sandbox::background;

const BUFFER_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the client to the server.
    Up,
    Down,
    Both,
}

impl Direction {
    fn includes(self, way: Self) -> bool {
        self == way || self == Self::Both
    }
}

#[derive(Default)]
struct Faults {
    refusing: bool,
    stalled: Option<Direction>,
    bytes_per_second: Option<usize>,
    delayed: Option<DelayedFault>,
}

/// A fault that waits for some more bytes to pass.
struct DelayedFault {
    direction: Direction,
    remaining: usize,
    effect: Effect,
}

enum Effect {
    Cut,
    Stall,
}

#[derive(Default)]
struct State {
    faults: Faults,
    open_connections: Vec<RelayedConnection>,
    connections: usize,
    up: usize,
    down: usize,
}

impl State {
    /// Counts and returns how many of `wanted` bytes may pass now.
    fn admit(&mut self, way: Direction, wanted: usize) -> usize {
        let mut allowed = if self
            .faults
            .stalled
            .is_some_and(|stalled| stalled.includes(way))
        {
            0
        } else {
            wanted
        };
        if let Some(delayed) = self
            .faults
            .delayed
            .as_mut()
            .filter(|delayed| delayed.direction.includes(way))
        {
            allowed = allowed.min(delayed.remaining);
            delayed.remaining -= allowed;
        }
        if way == Direction::Up {
            self.up += allowed;
        } else {
            self.down += allowed;
        }
        allowed
    }

    fn trigger_due_fault(&mut self) {
        match self
            .faults
            .delayed
            .take_if(|delayed| delayed.remaining == 0)
        {
            Some(DelayedFault {
                effect: Effect::Cut,
                ..
            }) => {
                self.faults.refusing = true;
                for connection in &self.open_connections {
                    connection.cut();
                }
            }
            Some(_) => self.faults.stalled = Some(Direction::Both),
            None => {}
        }
    }
}

/// It closes every connection when dropped.
pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn start(target: SocketAddr) -> Result<Self> {
        let _runtime = background().enter();
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let state = Arc::default();
        let task = tokio::spawn(accept(
            TcpListener::from_std(listener)?,
            target,
            Arc::clone(&state),
        ));
        Ok(Self {
            address,
            state,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the open connections. New ones get through.
    pub fn cut(&self) {
        for connection in self.open_connections() {
            connection.cut();
        }
    }

    /// Closes the open connections, and each new one at once.
    pub fn refuse(&self) {
        self.state.lock().faults.refusing = true;
        self.cut();
    }

    /// Holds back bytes, and the news of a close, with the sockets open. A new connection hangs in
    /// its handshake.
    pub fn stall(&self, direction: Direction) {
        self.state.lock().faults.stalled = Some(direction);
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: usize) {
        self.state.lock().faults.bytes_per_second = Some(bytes_per_second.max(1));
    }

    /// Lets exactly `bytes` more pass in `direction`, and then does as [`Self::refuse`].
    pub fn cut_after(&self, direction: Direction, bytes: usize) {
        self.state.lock().faults.delayed = Some(DelayedFault {
            direction,
            remaining: bytes,
            effect: Effect::Cut,
        });
    }

    /// Lets exactly `bytes` more pass in `direction`, and then stalls both ways.
    pub fn stall_after(&self, direction: Direction, bytes: usize) {
        self.state.lock().faults.delayed = Some(DelayedFault {
            direction,
            remaining: bytes,
            effect: Effect::Stall,
        });
    }

    /// Whether a [`Self::cut_after`] or [`Self::stall_after`] still waits for its bytes.
    pub fn is_armed(&self) -> bool {
        self.state.lock().faults.delayed.is_some()
    }

    /// Ends the relay's own faults. What was held back is delivered.
    pub fn restore(&self) {
        self.state.lock().faults = Faults::default();
    }

    /// The open connections, oldest first.
    pub fn open_connections(&self) -> Vec<RelayedConnection> {
        self.state.lock().open_connections.clone()
    }

    /// How many times a client has dialled, refusals included.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// How many bytes have passed.
    pub fn bytes(&self, direction: Direction) -> usize {
        let state = self.state.lock();
        match direction {
            Direction::Up => state.up,
            Direction::Down => state.down,
            Direction::Both => state.up + state.down,
        }
    }
}

/// One connection through a relay.
#[derive(Clone)]
pub struct RelayedConnection(watch::Sender<ConnectionFaults>);

#[derive(Default)]
struct ConnectionFaults {
    stalled: Option<Direction>,
    client_dropped: bool,
    cut: bool,
}

impl RelayedConnection {
    pub fn cut(&self) {
        self.0.send_modify(|faults| faults.cut = true);
    }

    /// Stalls this connection for good, as when a NAT forgets it.
    pub fn stall(&self, direction: Direction) {
        self.0
            .send_modify(|faults| faults.stalled = Some(direction));
    }

    /// Closes the client's side only. The server sees a silent peer until [`Self::cut`].
    pub fn drop_client(&self) {
        self.0.send_modify(|faults| faults.client_dropped = true);
    }

    async fn until(&self, condition: impl Fn(&ConnectionFaults) -> bool) {
        // This holds a sender, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(condition).await;
    }

    fn is_stalled(&self, way: Direction) -> bool {
        self.0
            .borrow()
            .stalled
            .is_some_and(|stalled| stalled.includes(way))
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((client, _)) = listener.accept().await else {
            wait_a_moment().await;
            continue;
        };
        let connection = RelayedConnection(watch::Sender::default());
        {
            let mut state = state.lock();
            state.connections += 1;
            if state.faults.refusing {
                continue;
            }
            state.open_connections.push(connection.clone());
        }
        let state = Arc::clone(&state);
        connections.spawn(async move {
            tokio::select! {
                biased;
                () = connection.until(|faults| faults.cut) => {}
                _ = relay_connection(client, target, &connection, &state) => {}
            }
            state
                .lock()
                .open_connections
                .retain(|other| !other.0.same_channel(&connection.0));
        });
    }
}

async fn relay_connection(
    mut client: TcpStream,
    target: SocketAddr,
    connection: &RelayedConnection,
    state: &Mutex<State>,
) -> Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let up = copy_one_way(from_client, to_server, Direction::Up, connection, state);
    let down = copy_one_way(from_server, to_client, Direction::Down, connection, state);
    tokio::select! {
        biased;
        () = connection.until(|faults| faults.client_dropped) => {}
        _ = async { tokio::join!(up, down) } => return Ok(()),
    }
    drop(client);
    std::future::pending().await
}

async fn copy_one_way(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: Direction,
    connection: &RelayedConnection,
    state: &Mutex<State>,
) {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        // A throttled link moves a twentieth of a second's worth at a time, so that it trickles.
        let rate = state.lock().faults.bytes_per_second;
        let room = rate.map_or(BUFFER_BYTES, |rate| (rate / 20).clamp(1, BUFFER_BYTES));
        let Ok(read @ 1..) = from.read(&mut buffer[..room]).await else {
            break;
        };
        let mut rest = &buffer[..read];
        while !rest.is_empty() {
            let allowed = if connection.is_stalled(way) {
                0
            } else {
                state.lock().admit(way, rest.len())
            };
            let written = to.write_all(&rest[..allowed]).await;
            rest = &rest[allowed..];
            let rate = {
                let mut state = state.lock();
                state.trigger_due_fault();
                state.faults.bytes_per_second
            };
            match rate {
                _ if written.is_err() => return,
                _ if allowed == 0 || !rest.is_empty() => wait_a_moment().await,
                Some(rate) => {
                    tokio::time::sleep(Duration::from_secs_f64(allowed as f64 / rate as f64)).await
                }
                None => {}
            }
        }
    }
    while connection.is_stalled(way)
        || state
            .lock()
            .faults
            .stalled
            .is_some_and(|stalled| stalled.includes(way))
    {
        wait_a_moment().await;
    }
    // It fails only if the other end has closed already.
    let _ = to.shutdown().await;
}

async fn wait_a_moment() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}
