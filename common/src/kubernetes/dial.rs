//! Opens and pools connections to one server: TCP, then the proxy if there is one, then TLS.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Extensions, Request, Response, Uri, uri::Scheme};
use hyper::body::Incoming;
use hyper_util::{
    client::{
        legacy::{
            self, Client,
            connect::{
                Connected, Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Intercept,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tower::{BoxError, Service, ServiceExt};

use super::proxy::bare_host;
use crate::{model::text::causes, runtime::net::HANDSHAKE_TIMEOUT};

/// For TCP, the proxy and TLS together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The failures to which the dialer adds words of its own. hyper takes them boxed.
#[derive(Debug, thiserror::Error)]
enum DialError {
    #[error("no handshake within {} s", DIAL_TIMEOUT.as_secs())]
    TimedOut,
    /// The matcher has taken the password out of `proxy`.
    #[error("through the proxy {proxy}: {}", causes(&**.error))]
    Proxy { proxy: Uri, error: BoxError },
    #[error("it was closed")]
    ProxyClosed,
}

/// How a server is reached, whatever the credential.
#[derive(Clone, Default)]
pub(super) struct Route {
    pub(super) proxy: Option<Intercept>,
    /// The name to ask for and to check, if not the URL's host.
    pub(super) server_name: Option<ServerName<'static>>,
    /// How many idle connections are kept.
    pub(super) idle_limit: usize,
}

/// HTTP/1.1 connections that all use one TLS configuration.
#[derive(Clone)]
pub(super) struct Pool(Client<Dialer, Body>);

impl Pool {
    pub(super) fn new(route: Route, tls: Arc<ClientConfig>) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(60))
            .pool_max_idle_per_host(route.idle_limit)
            .http1_max_buf_size(64 << 10)
            .build(Dialer { route, tls });
        Self(client)
    }

    pub(super) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, legacy::Error> {
        let response = self.0.request(request).await?;
        if let Some(HasAnswered(flag)) = response.extensions().get() {
            flag.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }
}

/// Set on a connection once it has carried a response.
#[derive(Clone, Default)]
struct HasAnswered(Arc<AtomicBool>);

/// Whether the request failed on a connection that had answered an earlier one.
pub(super) fn was_reused(error: &legacy::Error) -> bool {
    let mut marks = Extensions::new();
    if let Some(connection) = error.connect_info() {
        connection.get_extras(&mut marks);
    }
    marks
        .get()
        .is_some_and(|HasAnswered(flag)| flag.load(Ordering::Relaxed))
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Connection for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        Connected::new().extra(HasAnswered::default())
    }
}

#[derive(Clone)]
struct Dialer {
    route: Route,
    tls: Arc<ClientConfig>,
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Box<dyn Socket>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move {
            match tokio::time::timeout(DIAL_TIMEOUT, dialer.dial(target)).await {
                Ok(socket) => Ok(TokioIo::new(socket?)),
                Err(_elapsed) => Err(DialError::TimedOut.into()),
            }
        })
    }
}

impl Dialer {
    async fn dial(&self, target: Uri) -> Result<Box<dyn Socket>, BoxError> {
        let socket = match &self.route.proxy {
            None => open_tcp(target.clone()).await?,
            Some(proxy) => {
                let with_context = |error| DialError::Proxy {
                    proxy: proxy.uri().clone(),
                    error,
                };
                self.open_through_proxy(proxy, target.clone())
                    .await
                    .map_err(with_context)?
            }
        };
        self.secure(socket, &target, self.route.server_name.clone())
            .await
    }

    async fn open_through_proxy(
        &self,
        proxy: &Intercept,
        target: Uri,
    ) -> Result<Box<dyn Socket>, BoxError> {
        let address = proxy.uri().clone();
        if matches!(address.scheme_str(), Some("socks5" | "socks5h")) {
            let host = address.host().unwrap_or_default();
            let address =
                format!("socks5://{host}:{}", address.port_u16().unwrap_or(1080)).parse()?;
            let mut socks = SocksV5::new(address, tcp_connector());
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return Ok(Box::new(socks.oneshot(target).await?.into_inner()));
        }
        let socket = self
            .secure(open_tcp(address.clone()).await?, &address, None)
            .await?;
        // The tunnel wants a connector, so this one hands over the socket that is open already.
        let mut socket = Some(TokioIo::new(socket));
        let once = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or(DialError::ProxyClosed))
        });
        let mut tunnel = Tunnel::new(address, once);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(tunnel.call(target).await?.into_inner())
    }

    /// Starts TLS if `url` is HTTPS.
    async fn secure(
        &self,
        socket: Box<dyn Socket>,
        url: &Uri,
        name: Option<ServerName<'static>>,
    ) -> Result<Box<dyn Socket>, BoxError> {
        if url.scheme() != Some(&Scheme::HTTPS) {
            return Ok(socket);
        }
        let name = match name {
            Some(name) => name,
            None => bare_host(url).to_owned().try_into()?,
        };
        Ok(Box::new(
            TlsConnector::from(self.tls.clone())
                .connect(name, socket)
                .await?,
        ))
    }
}

async fn open_tcp(url: Uri) -> Result<Box<dyn Socket>, BoxError> {
    Ok(Box::new(tcp_connector().oneshot(url).await?.into_inner()))
}

/// Without keepalives, a dead watch looks like a quiet one.
fn tcp_connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(HANDSHAKE_TIMEOUT));
    connector.set_keepalive(Some(Duration::from_secs(15)));
    connector.set_keepalive_interval(Some(Duration::from_secs(5)));
    connector.set_keepalive_retries(Some(3));
    connector
}
