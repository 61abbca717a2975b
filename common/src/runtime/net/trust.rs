//! Decides whether a server is our broker, and says whom it met when it is not.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::{BROKER_NAME, CA_NAME};
use crate::model::{
    clock::Time,
    crypto::sha256,
    text::{clip, quote},
};

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TrustError(pub(super) String);

/// At least one, or an error.
pub fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TrustError> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    certificates
        .filter(|all| !all.is_empty())
        .ok_or_else(|| TrustError("there is no certificate in PEM form".into()))
}

/// SHA-256 of a certificate's public key, which a CA keeps however it is signed.
pub fn fingerprint(certificate: &CertificateDer<'_>) -> Option<[u8; 32]> {
    Some(sha256(
        x509_parser::parse_x509_certificate(certificate)
            .ok()?
            .1
            .public_key()
            .raw,
    ))
}

#[derive(Debug)]
pub enum Trust {
    /// The CA that a join token names. The server shows it in its chain.
    Pinned([u8; 32]),
    Authorities(RootCertStore),
    /// For a broker that serves a certificate from a public CA.
    System(RootCertStore),
}

impl Trust {
    pub fn bundle(pem: &str) -> Result<Self, TrustError> {
        Self::roots(parse_certificates(pem)?)
    }

    /// Only the first CA of a broker's bundle, as the others are retired. The broker's chain leads from later ones to it.
    pub fn newest(pem: &str) -> Result<Self, TrustError> {
        Self::roots(parse_certificates(pem)?.into_iter().take(1))
    }

    fn roots(
        certificates: impl IntoIterator<Item = CertificateDer<'static>>,
    ) -> Result<Self, TrustError> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates {
            roots
                .add(certificate)
                .map_err(|error| TrustError(format!("a CA certificate is not valid: {error}")))?;
        }
        Ok(Self::Authorities(roots))
    }

    /// An empty `pem` means the system's roots.
    pub fn bundle_or_system(pem: &str) -> Result<Self, TrustError> {
        if pem.is_empty() {
            Ok(Self::system())
        } else {
            Self::bundle(pem)
        }
    }

    fn system() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::System(roots)
    }

    /// The same authorities, used as any HTTPS client would: for the certificate that is served, and the name dialled.
    pub fn plain(self) -> Self {
        match self {
            Self::Authorities(roots) => Self::System(roots),
            other => other,
        }
    }

    /// Whether the trusted CA is a broker's own, and not one that signs for others too.
    pub fn is_brokers_own(&self) -> bool {
        match self {
            Self::Pinned(_) => true,
            Self::Authorities(roots) => roots.roots.iter().all(|root| {
                root.subject
                    .windows(CA_NAME.len())
                    .any(|text| text == CA_NAME.as_bytes())
            }),
            Self::System(_) => false,
        }
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let mut pinned = RootCertStore::empty();
        let roots = match self {
            Self::Authorities(roots) | Self::System(roots) => roots,
            Self::Pinned(pin) => {
                pinned.add_parsable_certificates(
                    chain
                        .iter()
                        .filter(|ca| fingerprint(ca) == Some(*pin))
                        .cloned(),
                );
                &pinned
            }
        };
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(
            &leaf,
            roots,
            chain,
            now,
            provider().signature_verification_algorithms.all,
        )?;
        match ServerName::try_from(BROKER_NAME) {
            Ok(broker) if self.is_brokers_own() => verify_server_name(&leaf, &broker),
            _ => verify_server_name(&leaf, name),
        }
    }

    fn explain(&self, error: &rustls::Error, leaf: &CertificateDer<'_>, now: UnixTime) -> String {
        use CertificateError::{
            BadSignature, Expired, ExpiredContext, NotValidYet, NotValidYetContext, UnknownIssuer,
        };
        let Ok((_, leaf)) = x509_parser::parse_x509_certificate(leaf) else {
            return "the server's certificate cannot be read".into();
        };
        let issuer = quote(&leaf.issuer().to_string());
        let at = Time::from_seconds;
        match error {
            rustls::Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            ) => format!(
                "the broker's certificate is valid from {} to {}, but the clock here says {}; check the clock on both sides",
                at(leaf.validity().not_before.timestamp()),
                at(leaf.validity().not_after.timestamp()),
                at(now.as_secs() as i64),
            ),
            rustls::Error::InvalidCertificate(UnknownIssuer) if matches!(self, Self::System(_)) => {
                format!(
                    "the server's certificate is from the issuer {issuer}, not from a trusted CA; if that is the broker's \
                 own, give its ca.crt to `towline config set-context NAME --ca-file FILE`"
                )
            }
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
                let (expected, or_else) = match self {
                    Self::Pinned(_) => ("the CA that the join token pins", ""),
                    _ => ("a trusted CA", ", or the wrong ca.crt was given"),
                };
                format!(
                    "the server's certificate is from the issuer {issuer}, not from {expected}; \
                     this is another broker, or a proxy that does not pass TLS through{or_else}"
                )
            }
            _ => format!(
                "the server's certificate, from the issuer {issuer}, is refused: {}",
                clip(&error.to_string(), 300)
            ),
        }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify(leaf, chain, name, now)
            .map(|()| ServerCertVerified::assertion())
            .map_err(|error| {
                CertificateError::Other(rustls::OtherError(Arc::new(TrustError(
                    self.explain(&error, leaf, now),
                ))))
                .into()
            })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            cert,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            cert,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
