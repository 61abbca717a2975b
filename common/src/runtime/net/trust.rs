//! Decides whether a server is our broker, and says whom it met when it is not.

use std::sync::Arc;

use rustls::{
    CertificateError, RootCertStore,
    client::{
        danger::{ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::{
    oid_registry::OID_X509_COMMON_NAME, prelude::FromDer, x509::RelativeDistinguishedName,
};

use super::tls::{
    TlsSetupError, fingerprint, parse_certificates, provider, root_store, system_roots,
};
use crate::{
    model::{
        clock::Time,
        text::{clip, quote},
    },
    verify_handshake_signatures,
};

/// Every broker's own certificate has this name, so it can be checked at whatever address the
/// broker is reached.
pub const BROKER_NAME: &str = "broker.towline.internal";
/// The start of the common name of every broker's own CA.
pub const CA_NAME: &str = "Towline CA";

/// Why a server is not taken for the broker. An issuer is quoted already.
#[derive(Debug, thiserror::Error)]
enum UntrustedServer {
    #[error("the server's certificate cannot be read")]
    Unreadable,
    #[error(
        "the broker's certificate is valid from {from} to {until}, but the clock here says {now}; \
         check the clock on both sides"
    )]
    OutOfDate { from: Time, until: Time, now: Time },
    #[error(
        "the server's certificate is from the issuer {issuer}, not from a trusted CA; if that is \
         the broker's own, give its ca.crt to `towline config set-context NAME --ca-file FILE`"
    )]
    UnknownToSystem { issuer: String },
    #[error(
        "the server's certificate is from the issuer {issuer}, not from the CA that the join \
         token pins; this is another broker, or a proxy that does not pass TLS through"
    )]
    NotPinned { issuer: String },
    #[error(
        "the server's certificate is from the issuer {issuer}, not from a trusted CA; this is \
         another broker, or a proxy that does not pass TLS through, or the wrong ca.crt was given"
    )]
    OtherIssuer { issuer: String },
    #[error(
        "the server's certificate, from the issuer {issuer}, is refused: {}",
        clip(&cause.to_string(), 300)
    )]
    Refused {
        issuer: String,
        cause: rustls::Error,
    },
}

/// The certificate authorities from which a broker's certificate may come.
#[derive(Debug)]
pub enum Trust {
    /// The CA that a join token names. The server shows it in its chain.
    Pinned([u8; 32]),
    Authorities(RootCertStore),
    /// For a broker that serves a certificate from a public CA.
    System(RootCertStore),
}

impl Trust {
    pub fn bundle(pem: &str) -> Result<Self, TlsSetupError> {
        root_store(parse_certificates(pem)?).map(Self::Authorities)
    }

    /// Only the first CA of a broker's bundle, as the others are retired. The broker's chain leads
    /// from later ones to it.
    pub fn newest(pem: &str) -> Result<Self, TlsSetupError> {
        let first = parse_certificates(pem)?.into_iter().take(1);
        root_store(first).map(Self::Authorities)
    }

    /// An empty `pem` means the system's roots.
    pub fn bundle_or_system(pem: &str) -> Result<Self, TlsSetupError> {
        if pem.is_empty() {
            Ok(Self::System(system_roots()))
        } else {
            Self::bundle(pem)
        }
    }

    /// The same authorities, used as any HTTPS client would: for the certificate that is served,
    /// and the name dialled.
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
            Self::Authorities(roots) => roots.roots.iter().all(is_brokers_ca),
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
                let named = chain.iter().filter(|ca| fingerprint(ca) == Some(*pin));
                pinned.add_parsable_certificates(named.cloned());
                &pinned
            }
        };
        let leaf = ParsedCertificate::try_from(leaf)?;
        let algorithms = provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, roots, chain, now, algorithms)?;
        match ServerName::try_from(BROKER_NAME) {
            Ok(broker) if self.is_brokers_own() => verify_server_name(&leaf, &broker),
            _ => verify_server_name(&leaf, name),
        }
    }

    fn explain(
        &self,
        cause: rustls::Error,
        leaf: &CertificateDer<'_>,
        now: UnixTime,
    ) -> UntrustedServer {
        use CertificateError::{
            BadSignature, Expired, ExpiredContext, NotValidYet, NotValidYetContext, UnknownIssuer,
        };
        let Ok((_, leaf)) = x509_parser::parse_x509_certificate(leaf) else {
            return UntrustedServer::Unreadable;
        };
        let issuer = quote(&leaf.issuer().to_string());
        let rustls::Error::InvalidCertificate(problem) = &cause else {
            return UntrustedServer::Refused { issuer, cause };
        };
        match (problem, self) {
            (Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }, _) => {
                UntrustedServer::OutOfDate {
                    from: Time::from_seconds(leaf.validity().not_before.timestamp()),
                    until: Time::from_seconds(leaf.validity().not_after.timestamp()),
                    now: Time::from_seconds(now.as_secs() as i64),
                }
            }
            (UnknownIssuer, Self::System(_)) => UntrustedServer::UnknownToSystem { issuer },
            (UnknownIssuer | BadSignature, Self::Pinned(_)) => {
                UntrustedServer::NotPinned { issuer }
            }
            (UnknownIssuer | BadSignature, _) => UntrustedServer::OtherIssuer { issuer },
            _ => UntrustedServer::Refused { issuer, cause },
        }
    }
}

fn is_brokers_ca(root: &TrustAnchor<'_>) -> bool {
    // An anchor holds the parts of its subject without the sequence around them.
    let mut unread: &[u8] = &root.subject;
    while let Ok((rest, part)) = RelativeDistinguishedName::from_der(unread) {
        let common_name = part
            .iter()
            .find(|attribute| *attribute.attr_type() == OID_X509_COMMON_NAME);
        if let Some(common_name) = common_name {
            return common_name
                .as_str()
                .is_ok_and(|name| name.starts_with(CA_NAME));
        }
        unread = rest;
    }
    false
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
        if let Err(cause) = self.verify(leaf, chain, name, now) {
            let explanation = Arc::new(self.explain(cause, leaf, now));
            return Err(CertificateError::Other(rustls::OtherError(explanation)).into());
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_handshake_signatures!();
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType};

    use super::*;
    use crate::runtime::net::new_key;

    fn trust_in(organisation: &str, common_name: &str) -> Trust {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = DistinguishedName::new();
        parameters
            .distinguished_name
            .push(DnType::OrganizationName, organisation);
        parameters
            .distinguished_name
            .push(DnType::CommonName, common_name);
        let ca = parameters.self_signed(&new_key().unwrap()).unwrap();
        Trust::bundle(&ca.pem()).unwrap()
    }

    #[test]
    fn only_the_start_of_its_common_name_makes_a_ca_a_brokers_own() {
        assert!(trust_in("Example", "Towline CA 1234 1").is_brokers_own());
        assert!(!trust_in("Towline CA team", "Example root").is_brokers_own());
        assert!(!trust_in("Example", "Not a Towline CA").is_brokers_own());
    }
}
