//! The one TLS port: accepts connections, and lets a request through only if its credential allows the call.

mod authenticate;
mod permissions;

use std::{io, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use authenticate::Connection;
pub(crate) use authenticate::Gate;
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use towline_common::runtime::net::{HANDSHAKE_TIMEOUT, HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT};

use crate::auth::pre_auth::{Lobby, Ticket};

const BACKLOG: u32 = 8192;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// For HTTP/1.1, whose head holds the request line too. An exec's command is in that.
const MAX_HTTP1_BUFFER: usize = 64 << 10;
/// Longer than Go's clients keep an idle connection, so that they are the ones to close it.
const HTTP1_IDLE: Duration = Duration::from_secs(120);
const DRAIN: Duration = Duration::from_secs(3);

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

pub(crate) struct Port {
    pub(crate) tls: TlsAcceptor,
    pub(crate) gate: Gate,
    pub(crate) max_anonymous: usize,
    pub(crate) max_streams: u32,
    /// No new connection is taken after this. It comes no later than `stop`.
    pub(crate) closing: CancellationToken,
    pub(crate) stop: CancellationToken,
}

impl Port {
    /// Serves until told to stop, then lets requests in flight finish.
    pub(crate) async fn serve(self, listener: TcpListener) {
        let (lobby, connections) = (Lobby::new(self.max_anonymous), TaskTracker::new());
        let port = Arc::new(self);
        let accept = async {
            loop {
                match listener.accept().await {
                    Ok((socket, remote)) => drop(connections.spawn(port.clone().connection(
                        socket,
                        remote,
                        lobby.enter().await,
                    ))),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // Most often the process is out of descriptors, and accepting again at once would spin.
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        };
        port.closing.run_until_cancelled(accept).await;
        drop(listener);
        connections.close();
        connections.wait().await;
        port.stop.cancelled().await;
        drop(tokio::time::timeout(DRAIN, port.gate.broker.tunnels.finish()).await);
    }

    async fn connection(self: Arc<Self>, socket: TcpStream, remote: SocketAddr, ticket: Ticket) {
        let evicted = ticket.evicted();
        let handshake = async {
            socket.set_nodelay(true)?;
            tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(self.tls.accept(socket))).await?
        };
        let stream = tokio::select! {
            stream = handshake => stream,
            () = evicted.cancelled() => Err(io::Error::other("too many connections are waiting to authenticate")),
            () = self.stop.cancelled() => return,
        };
        let stream = match stream {
            Ok(stream) => stream,
            Err(error) => {
                self.gate.broker.metrics.refused("handshake");
                return tracing::debug!(%remote, "the handshake failed: {error}");
            }
        };
        let certificate = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        if certificate.is_some() {
            // It may be from a CA that another broker has just made. If this fails, so does each request.
            drop(self.gate.broker.ledger.refresh().await);
        }
        let connection = Arc::new(Connection::new(
            &self.gate,
            remote.ip(),
            certificate,
            ticket,
        ));
        let service = service_fn(|request| {
            let (port, connection) = (self.clone(), connection.clone());
            async move { port.gate.call(&connection, request).await }
        });
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            // HTTP/1.1 has no ping, and a silent exec must not outlive its client for ever.
            let probes = socket2::TcpKeepalive::new()
                .with_time(HEARTBEAT_TIMEOUT)
                .with_interval(HEARTBEAT_INTERVAL);
            drop(socket2::SockRef::from(stream.get_ref().0).set_tcp_keepalive(&probes));
            let served = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HTTP1_IDLE)
                .max_buf_size(MAX_HTTP1_BUFFER)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            return self
                .attend(
                    Box::pin(served).as_mut(),
                    |served| served.graceful_shutdown(),
                    &evicted,
                )
                .await;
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
        self.attend(
            Box::pin(served).as_mut(),
            |served| served.graceful_shutdown(),
            &evicted,
        )
        .await;
    }

    /// Drives a connection to its end, which `shut_down` brings on when the broker stops or needs the room.
    async fn attend<C: Future>(
        &self,
        mut served: Pin<&mut C>,
        shut_down: fn(Pin<&mut C>),
        evicted: &CancellationToken,
    ) {
        let patience = tokio::select! {
            _ = &mut served => return,
            () = self.stop.cancelled() => DRAIN,
            () = evicted.cancelled() => {
                self.gate.broker.metrics.refused("anonymous_connections");
                Duration::from_millis(100)
            }
        };
        shut_down(served.as_mut());
        drop(tokio::time::timeout(patience, served).await);
    }
}
