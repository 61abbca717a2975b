//! Opens one connection to a broker, through HTTPS_PROXY if that applies.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::Tunnel},
    rt::TokioIo,
};
use rustls::{CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::{BoxError, ServiceExt};

use super::{
    limits::{HANDSHAKE_TIMEOUT, HEARTBEAT_TIMEOUT},
    proxy::{BadProxy, Proxies},
    tls::{TlsSetupError, parse_certificates, parse_key, provider},
    trust::Trust,
};
use crate::model::address::Address;
use crate::model::text::causes;

/// A client that offers this beside h2 asks for the certificate of the broker's own CA, even where
/// another is served.
pub const OWN_CA_ALPN: &[u8] = b"towline-ca";
/// One that offers this asks for the certificate of the fallback CA, which outlasts a store that
/// has lost a rotation.
pub const FALLBACK_CA_ALPN: &[u8] = b"towline-fallback-ca";

/// What a large bundle may have in flight, and so the most that a heartbeat or a small Work waits
/// behind.
const STREAM_WINDOW: u32 = 256 << 10;
const TCP_KEEPALIVE_DELAY: Duration = Duration::from_secs(60);

/// Why one address would not do.
#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error("{}", causes(.0))]
    Uri(#[from] http::uri::InvalidUri),
    #[error("{}", causes(&**.0))]
    Socket(BoxError),
    #[error(transparent)]
    BadProxy(#[from] BadProxy),
    #[error(
        "the proxy {0} is not supported; HTTPS_PROXY must be an http:// proxy that allows CONNECT"
    )]
    UnsupportedProxy(Uri),
    #[error("through the proxy {proxy}: {}", causes(&**cause))]
    Proxy { proxy: Uri, cause: BoxError },
    #[error("{0}")]
    Untrusted(rustls::OtherError),
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error("{}", causes(.0))]
    Http2(#[from] tonic::transport::Error),
    #[error("no handshake within {} s", HANDSHAKE_TIMEOUT.as_secs())]
    TimedOut,
}

impl ConnectError {
    fn from_handshake(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) => {
                Self::Untrusted(cause.clone())
            }
            _ => Self::Tls(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum FailedAttempt {
    #[error("cannot reach the broker at {address}: {cause}")]
    Unreachable {
        address: Address,
        cause: ConnectError,
    },
    #[error("cannot trust the broker at {address}: {cause}")]
    Untrusted {
        address: Address,
        cause: ConnectError,
    },
}

impl FailedAttempt {
    fn new(address: Address, cause: ConnectError) -> Self {
        match cause {
            ConnectError::Untrusted(_) => Self::Untrusted { address, cause },
            _ => Self::Unreachable { address, cause },
        }
    }

    fn is_untrusted(&self) -> bool {
        matches!(self, Self::Untrusted { .. })
    }
}

/// Why none of the addresses would do.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(FailedAttempt::to_string).collect::<Vec<_>>().join("; "))]
pub struct DialError(Vec<FailedAttempt>);

impl DialError {
    /// Every address answered with the wrong certificate, so trying again is unlikely to help.
    pub fn is_untrusted(&self) -> bool {
        self.0.iter().all(FailedAttempt::is_untrusted)
    }

    /// Some address answered with the wrong certificate.
    pub fn met_untrusted(&self) -> bool {
        self.0.iter().any(FailedAttempt::is_untrusted)
    }
}

/// The TLS settings with which to reach a broker.
pub struct Dialer {
    config: Arc<ClientConfig>,
    local_address: Option<IpAddr>,
}

impl Dialer {
    /// `identity` is a client certificate and its key, in PEM.
    pub fn new(trust: Trust, identity: Option<(&str, &str)>) -> Result<Self, TlsSetupError> {
        let mut protocols = vec![b"h2".to_vec()];
        if trust.is_brokers_own() {
            protocols.push(OWN_CA_ALPN.to_vec());
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(TlsSetupError::Setup)?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let mut config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(parse_certificates(certificate)?, parse_key(key)?)
                .map_err(TlsSetupError::Setup)?,
        };
        config.alpn_protocols = protocols;
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            config: Arc::new(config),
            local_address: None,
        })
    }

    /// Without an address, the system chooses which to dial from.
    pub fn with_local_address(self, local_address: Option<IpAddr>) -> Self {
        Self {
            local_address,
            ..self
        }
    }

    /// Asks the broker for the certificate of its fallback CA.
    pub fn for_fallback_ca(mut self) -> Self {
        Arc::make_mut(&mut self.config)
            .alpn_protocols
            .push(FALLBACK_CA_ALPN.to_vec());
        self
    }

    /// Tries each address in order. The channel never reconnects by itself: its holder decides when
    /// to dial again.
    pub async fn dial_any(&self, addresses: &[Address]) -> Result<(Address, Channel), DialError> {
        let mut attempts = Vec::new();
        for address in addresses {
            let cause = match self.dial(address).await {
                Ok(channel) => return Ok((address.clone(), channel)),
                Err(cause) => cause,
            };
            attempts.push(FailedAttempt::new(address.clone(), cause));
        }
        Err(DialError(attempts))
    }

    /// A busy broker makes a client wait for a place in its backlog, and then in it. Each wait has
    /// its own time, or the client would give up just as its turn came, and waste the broker's work.
    async fn dial(&self, address: &Address) -> Result<Channel, ConnectError> {
        let uri: Uri = format!("https://{address}").parse()?;
        let socket = in_time(open_socket(uri.clone(), self.local_address)).await?;
        in_time(self.shake_hands(address, uri, socket)).await
    }

    async fn shake_hands(
        &self,
        address: &Address,
        uri: Uri,
        socket: TcpStream,
    ) -> Result<Channel, ConnectError> {
        let stream = TlsConnector::from(self.config.clone())
            .connect(address.server_name(), socket)
            .await
            .map_err(ConnectError::from_handshake)?;
        let mut unused_stream = Some(TokioIo::new(stream));
        let connect_once = tower::service_fn(move |_| {
            let stream = unused_stream.take();
            std::future::ready(stream.ok_or_else(|| io::Error::other("it was closed")))
        });
        // TLS is already done, so tonic must not be told of it; `origin` puts the right scheme on
        // requests.
        let endpoint = Endpoint::from_static("http://broker")
            .origin(uri)
            .initial_stream_window_size(STREAM_WINDOW)
            .http2_keep_alive_interval(HEARTBEAT_TIMEOUT / 2)
            .keep_alive_timeout(HEARTBEAT_TIMEOUT / 2);
        Ok(endpoint.connect_with_connector(connect_once).await?)
    }
}

async fn in_time<T>(
    step: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, step).await;
    outcome.unwrap_or(Err(ConnectError::TimedOut))
}

async fn open_socket(
    target: Uri,
    local_address: Option<IpAddr>,
) -> Result<TcpStream, ConnectError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_local_address(local_address);
    connector.set_keepalive(Some(TCP_KEEPALIVE_DELAY));
    let Some(intercept) = Proxies::from_environment().before(&target)? else {
        return match connector.oneshot(target).await {
            Ok(socket) => Ok(socket.into_inner()),
            Err(cause) => Err(ConnectError::Socket(cause.into())),
        };
    };
    let proxy = intercept.uri().clone();
    if proxy.scheme_str() != Some("http") {
        return Err(ConnectError::UnsupportedProxy(proxy));
    }
    let mut tunnel = Tunnel::new(proxy.clone(), connector);
    if let Some(credentials) = intercept.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    match tunnel.oneshot(target).await {
        Ok(socket) => Ok(socket.into_inner()),
        Err(cause) => Err(ConnectError::Proxy {
            proxy,
            cause: cause.into(),
        }),
    }
}
