//! Opens TCP connections to addresses that the guard has passed, directly or through a proxy.

use std::{convert::Infallible, future::ready, io, net::SocketAddr, time::Duration};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, dns::Name, proxy::Tunnel},
    proxy::matcher::Intercept,
};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tower::{BoxError, ServiceExt, service_fn};
use towline_common::{model::text::causes, runtime::net::BadProxy};

use super::guard::{Guard, Refusal};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot resolve {host}: {cause}")]
    Resolve { host: String, cause: io::Error },
    #[error("cannot connect: {}", causes(&**.0))]
    Connect(BoxError),
    #[error(transparent)]
    BadProxy(#[from] BadProxy),
    #[error("the proxy {0} is not supported; it must be an http:// proxy")]
    UnsupportedProxy(Uri),
    #[error("through the proxy {proxy}: {}", causes(&**cause))]
    Proxy { proxy: Uri, cause: BoxError },
}

impl DialError {
    pub(crate) fn is_transient(&self) -> bool {
        !matches!(
            self,
            Self::Refused(_) | Self::BadProxy(_) | Self::UnsupportedProxy(_)
        )
    }
}

/// The host's addresses that the guard passes. It is an error if that refuses them all.
pub(super) async fn permitted(
    guard: &Guard,
    host: &str,
    port: u16,
) -> Result<Vec<SocketAddr>, DialError> {
    let mut passed = Vec::new();
    let mut refusal = None;
    for address in resolve(host, port).await? {
        match guard.check(host, address) {
            Ok(()) => passed.push(address),
            Err(error) => refusal = Some(error),
        }
    }
    if let Some(refusal) = refusal.filter(|_| passed.is_empty()) {
        return Err(refusal.into());
    }
    Ok(passed)
}

/// The name is resolved once, so the addresses that are checked are those that are dialled.
pub(super) async fn direct(guard: &Guard, host: &str, port: u16) -> Result<TcpStream, DialError> {
    let passed = permitted(guard, host, port).await?;
    // The connector races IPv6 against IPv4. It is given a name that only this resolver answers.
    let resolver =
        service_fn(move |_: Name| ready(Ok::<_, Infallible>(passed.clone().into_iter())));
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    match connector.oneshot(Uri::from_static("http://checked")).await {
        Ok(socket) => Ok(socket.into_inner()),
        Err(cause) => Err(DialError::Connect(cause.into())),
    }
}

/// A connection to the proxy, which for an https:// `target` is a tunnel to that.
pub(super) async fn through_proxy(
    guard: &Guard,
    proxy: &Intercept,
    target: &Uri,
    port: u16,
) -> Result<TcpStream, DialError> {
    let host = target.host().unwrap_or_default();
    // The proxy may pick any of the addresses. A name that only it can resolve is left to it.
    for address in resolve(host, port).await.unwrap_or_default() {
        guard.check(host, address)?;
    }
    let address = proxy.uri().clone();
    if address.scheme_str() != Some("http") {
        return Err(DialError::UnsupportedProxy(address));
    }
    match timeout(CONNECT_TIMEOUT, open_proxy(proxy, target)).await {
        Ok(Ok(socket)) => Ok(socket),
        Ok(Err(cause)) => Err(DialError::Proxy {
            proxy: address,
            cause,
        }),
        Err(elapsed) => Err(DialError::Proxy {
            proxy: address,
            cause: io::Error::from(elapsed).into(),
        }),
    }
}

async fn open_proxy(proxy: &Intercept, target: &Uri) -> Result<TcpStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    if target.scheme_str() == Some("http") {
        return Ok(connector.oneshot(proxy.uri().clone()).await?.into_inner());
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    Ok(tunnel.oneshot(target.clone()).await?.into_inner())
}

async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    let name = host.trim_matches(['[', ']']);
    // Some resolvers take these for loopback (RFC 6761), so a proxy may where this host does not.
    let is_local = name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
    let name = if is_local { "localhost" } else { name };
    let found = timeout(CONNECT_TIMEOUT, lookup_host((name, port))).await;
    match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(addresses) => Ok(addresses.collect()),
        Err(cause) => Err(DialError::Resolve {
            host: host.into(),
            cause,
        }),
    }
}
