//! The one TLS port: accepts connections, and lets a request through only if its credential allows
//! the call.

mod authenticate;
mod connection;
mod dispatch;
mod permissions;
mod span;

use std::{future::poll_fn, io, net::SocketAddr, os::fd::AsFd, sync::Arc, time::Duration};

pub(crate) use authenticate::Authenticator;
use authenticate::ClientCertificate;
use connection::{Connection, Served};
use dispatch::Client;
pub(crate) use dispatch::Dispatcher;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::Interest,
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use towline_common::runtime::net::{HANDSHAKE_TIMEOUT, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT};

use crate::{
    auth::{Permit, PreAuthLimiter, Remote},
    metrics::Metrics,
    side_runtime::SideRuntime,
};

const BACKLOG: u32 = 8192;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// For HTTP/1.1, whose head holds the request line too. An exec's command is in that.
const MAX_HTTP1_BUFFER: usize = 64 << 10;
/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// For the requests in flight when the broker stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// For those of a connection that must make room.
const EVICTION_TIMEOUT: Duration = Duration::from_millis(100);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub(crate) struct Server {
    pub(crate) tls: TlsAcceptor,
    pub(crate) dispatcher: Dispatcher,
    /// Serves agents' connections. A fan-out wakes all their tasks at once, and a user's request or
    /// a handshake must not queue behind those.
    pub(crate) agents: SideRuntime,
    pub(crate) metrics: Metrics,
    pub(crate) max_anonymous_connections: usize,
    pub(crate) max_streams: u32,
    /// No new connection is taken after this. It comes no later than `stop`.
    pub(crate) closing: CancellationToken,
    pub(crate) stop: CancellationToken,
}

impl Server {
    /// Serves until told to stop, then lets requests in flight finish.
    pub(crate) async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        let connections = TaskTracker::new();
        let accept = server.accept(listener, &connections);
        server.closing.run_until_cancelled(accept).await;
        connections.close();
        connections.wait().await;
        server.stop.cancelled().await;
        // Audit events that take longer are lost.
        drop(tokio::time::timeout(DRAIN_TIMEOUT, server.dispatcher.proxy.finish()).await);
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener, connections: &TaskTracker) {
        let limiter = PreAuthLimiter::new(self.max_anonymous_connections);
        loop {
            match listener.accept().await {
                Ok((socket, remote)) => {
                    let permit = limiter.acquire().await;
                    let opening = self
                        .clone()
                        .open(socket, remote, permit, connections.clone());
                    connections.spawn(opening);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Most often the process is out of descriptors, and accepting again at once would
                // spin.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    /// None if it fails, or the broker stops first.
    async fn handshake(
        &self,
        socket: TcpStream,
        remote: SocketAddr,
        evicted: &CancellationToken,
    ) -> Option<TlsStream<TcpStream>> {
        let handshake = async {
            socket.set_nodelay(true)?;
            // One that has given up in the backlog must cost no signature, or a broker that has
            // fallen behind would serve nobody else.
            if socket.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Box::pin(self.tls.accept(socket)).await
        };
        let handshake = async { tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await? };
        let outcome = tokio::select! {
            outcome = handshake => outcome,
            () = evicted.cancelled() => {
                Err(io::Error::other("too many connections are waiting to authenticate"))
            }
            () = self.stop.cancelled() => return None,
        };
        if let Err(error) = &outcome {
            self.metrics.refused("handshake");
            tracing::debug!(%remote, "the handshake failed: {error}");
        }
        outcome.ok()
    }

    /// Hands the connection to a task of its own, which holds no room for the handshake.
    async fn open(
        self: Arc<Self>,
        socket: TcpStream,
        remote: SocketAddr,
        permit: Permit,
        connections: TaskTracker,
    ) {
        let evicted = permit.evicted();
        let Some(mut stream) = self.handshake(socket, remote, &evicted).await else {
            return;
        };
        let (socket, tls) = stream.get_mut();
        let leaf = tls.peer_certificates().and_then(<[_]>::first);
        let certificate = self.dispatcher.authenticator.read_certificate(leaf).await;
        let mut runtime = Handle::current();
        // With no descriptor to spare, it is served where it is.
        if matches!(certificate, ClientCertificate::Agent(_))
            && move_socket(socket, &self.agents.handle).is_ok()
        {
            runtime = self.agents.handle.clone();
        }
        let client = Arc::new(Client::new(Remote::new(remote.ip(), permit), certificate));
        let _on_its_runtime = runtime.enter();
        let connection = self.serve_http(stream, client);
        connections.spawn(async move { self.drive(connection, &evicted).await });
    }

    fn serve_http(
        self: &Arc<Self>,
        stream: TlsStream<TcpStream>,
        client: Arc<Client>,
    ) -> Box<dyn Connection> {
        let (socket, tls) = stream.get_ref();
        let server = self.clone();
        let service = service_fn(move |request| {
            let server = server.clone();
            let client = client.clone();
            // A stream's task lasts as long as the response, and would keep room for this.
            Box::pin(async move { server.dispatcher.call(&client, request).await })
        });
        if tls.alpn_protocol() != Some(b"h2") {
            enable_keepalive(socket);
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HTTP1_IDLE_TIMEOUT)
                .max_buf_size(MAX_HTTP1_BUFFER)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            let shut_down = http1::UpgradeableConnection::graceful_shutdown;
            return Served::boxed(served, shut_down);
        }
        let served = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEARTBEAT_TIMEOUT / 2)
            .keep_alive_timeout(HEARTBEAT_TIMEOUT / 2)
            .max_concurrent_streams(self.max_streams)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buf_size(64 << 10)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service);
        Served::boxed(served, http2::Connection::graceful_shutdown)
    }

    /// Drives a connection to its end, which comes early when the broker stops or needs the room.
    async fn drive(&self, mut served: Box<dyn Connection>, evicted: &CancellationToken) {
        let grace = tokio::select! {
            () = poll_fn(|context| served.poll_end(context)) => return,
            () = self.stop.cancelled() => DRAIN_TIMEOUT,
            () = evicted.cancelled() => {
                self.metrics.refused("anonymous_connections");
                EVICTION_TIMEOUT
            }
        };
        served.shut_down();
        let ended = poll_fn(|context| served.poll_end(context));
        // However it ends, the connection is closed.
        drop(tokio::time::timeout(grace, ended).await);
    }
}

/// A socket's readiness is watched by the runtime in which it was made.
fn move_socket(socket: &mut TcpStream, runtime: &Handle) -> io::Result<()> {
    let same_socket = socket.as_fd().try_clone_to_owned()?;
    let _on_that_runtime = runtime.enter();
    *socket = TcpStream::from_std(same_socket.into())?;
    Ok(())
}

/// HTTP/1.1 has no ping, and a silent exec must not outlive its client for ever.
fn enable_keepalive(socket: &TcpStream) {
    let probes = socket2::TcpKeepalive::new()
        .with_time(HEARTBEAT_TIMEOUT)
        .with_interval(HEARTBEAT_INTERVAL);
    // The connection works without them.
    drop(socket2::SockRef::from(socket).set_tcp_keepalive(&probes));
}
