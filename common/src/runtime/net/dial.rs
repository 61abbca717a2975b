//! Opens one connection to a broker, through HTTPS_PROXY if that applies.

use std::{io, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::{
    CertificateError, ClientConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use super::{
    Address, FALLBACK_CA_ALPN, HANDSHAKE_TIMEOUT, HEARTBEAT_TIMEOUT, OWN_CA_ALPN, Trust,
    TrustError, parse_certificates, provider,
};
use crate::model::text::causes;

/// What a large bundle may have in flight, and so the most that a heartbeat or a small Work waits behind.
const STREAM_WINDOW: u32 = 256 << 10;

#[derive(Debug, thiserror::Error)]
enum Miss {
    #[error("cannot reach the broker at {address}: {cause}")]
    Unreachable { address: Address, cause: String },
    #[error("cannot trust the broker at {address}: {cause}")]
    Untrusted { address: Address, cause: String },
}

/// Why none of the addresses would do.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Miss::to_string).collect::<Vec<_>>().join("; "))]
pub struct DialError(Vec<Miss>);

impl DialError {
    /// Every address answered with the wrong certificate, so trying again is unlikely to help.
    pub fn is_untrusted(&self) -> bool {
        self.0
            .iter()
            .all(|miss| matches!(miss, Miss::Untrusted { .. }))
    }

    /// Some address answered with the wrong certificate.
    pub fn met_untrusted(&self) -> bool {
        self.0
            .iter()
            .any(|miss| matches!(miss, Miss::Untrusted { .. }))
    }
}

pub struct Dialer(Arc<ClientConfig>);

impl Dialer {
    /// `identity` is a client certificate and its key, in PEM.
    pub fn new(trust: Trust, identity: Option<(&str, &str)>) -> Result<Self, TrustError> {
        let unusable = |error: rustls::Error| TrustError(format!("cannot set up TLS: {error}"));
        let protocols = [
            Some(b"h2".to_vec()),
            trust.is_brokers_own().then(|| OWN_CA_ALPN.to_vec()),
        ];
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(trust));
        let mut config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                    .map_err(|_| TrustError("there is no private key in PEM form".into()))?;
                builder
                    .with_client_auth_cert(parse_certificates(certificate)?, key)
                    .map_err(unusable)?
            }
        };
        config.alpn_protocols = protocols.into_iter().flatten().collect();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    /// Asks the broker for the certificate of its fallback CA.
    pub fn for_fallback_ca(mut self) -> Self {
        Arc::make_mut(&mut self.0)
            .alpn_protocols
            .push(FALLBACK_CA_ALPN.to_vec());
        self
    }

    /// Tries each address in order. The channel never reconnects by itself: its holder decides when to dial again.
    pub async fn dial_any(&self, addresses: &[Address]) -> Result<(Address, Channel), DialError> {
        let mut errors = Vec::new();
        for address in addresses {
            match self.dial(address).await {
                Ok(channel) => return Ok((address.clone(), channel)),
                Err(error) => errors.push(error),
            }
        }
        Err(DialError(errors))
    }

    async fn dial(&self, address: &Address) -> Result<Channel, Miss> {
        let unreachable = |cause: String| Miss::Unreachable {
            address: address.clone(),
            cause,
        };
        let connect = async {
            let uri: Uri = format!("https://{address}")
                .parse()
                .map_err(|error| unreachable(causes(&error)))?;
            let socket = open_socket(uri.clone()).await.map_err(unreachable)?;
            let stream = TlsConnector::from(self.0.clone())
                .connect(address.server_name(), socket)
                .await
                .map_err(
                    |error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                        Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) => {
                            Miss::Untrusted {
                                address: address.clone(),
                                cause: cause.to_string(),
                            }
                        }
                        _ => unreachable(format!("the TLS handshake failed: {error}")),
                    },
                )?;
            let mut stream = Some(TokioIo::new(stream));
            let once = tower::service_fn(move |_| {
                std::future::ready(
                    stream
                        .take()
                        .ok_or_else(|| io::Error::other("it was closed")),
                )
            });
            // TLS is already done, so tonic must not be told of it; `origin` puts the right scheme on requests.
            Endpoint::from_static("http://broker")
                .origin(uri)
                .initial_stream_window_size(STREAM_WINDOW)
                .http2_keep_alive_interval(HEARTBEAT_TIMEOUT / 2)
                .keep_alive_timeout(HEARTBEAT_TIMEOUT / 2)
                .connect_with_connector(once)
                .await
                .map_err(|error| unreachable(causes(&error)))
        };
        let late = || {
            unreachable(format!(
                "no handshake within {} s",
                HANDSHAKE_TIMEOUT.as_secs()
            ))
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, connect)
            .await
            .unwrap_or_else(|_| Err(late()))
    }
}

async fn open_socket(target: Uri) -> Result<TcpStream, String> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(Duration::from_secs(60)));
    let Some(proxy) = Matcher::from_env().intercept(&target) else {
        return connector
            .oneshot(target)
            .await
            .map(TokioIo::into_inner)
            .map_err(|error| causes(&error));
    };
    // The matcher has taken the password out of this address.
    let address = proxy.uri().clone();
    if address.scheme_str() != Some("http") {
        return Err(format!(
            "the proxy {address} is not supported; HTTPS_PROXY must be an http:// proxy that allows CONNECT"
        ));
    }
    let mut tunnel = Tunnel::new(address.clone(), connector);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    tunnel
        .oneshot(target)
        .await
        .map(TokioIo::into_inner)
        .map_err(|error| format!("through the proxy {address}: {}", causes(&error)))
}
