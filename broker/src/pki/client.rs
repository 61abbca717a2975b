//! Reads who an agent or another broker is from its certificate.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use towline_common::model::clock::Time;
use x509_parser::{
    certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate,
    pem::parse_x509_pem,
};

use super::authority::{BACKDATING, IDENTITY_URI, PEER_URI};
use crate::fleet::{
    auth::identity::Identity,
    records::{Authority, Key},
};

/// What a client certificate that the broker issued says of its agent.
#[derive(Debug, Clone)]
pub(crate) struct AgentCertificate {
    pub(crate) identity: Identity,
    pub(crate) issued: Time,
    pub(crate) expires: Time,
}

/// `root` is in PEM.
pub(super) fn is_signed_by(certificate: &X509Certificate<'_>, root: &str) -> bool {
    let Ok((_, pem)) = parse_x509_pem(root.as_bytes()) else {
        return false;
    };
    pem.parse_x509().is_ok_and(|root| {
        root.subject() == certificate.issuer()
            && certificate
                .verify_signature(Some(root.public_key()))
                .is_ok()
    })
}

pub(super) fn only_uri<'a>(certificate: &X509Certificate<'a>) -> Option<&'a str> {
    let names = certificate.subject_alternative_name().ok()??;
    match names.value.general_names[..] {
        [GeneralName::URI(uri)] => Some(uri),
        _ => None,
    }
}

/// The generation of the broker's CA that signed a certificate, and the one URI that it names.
fn generation_and_uri<'a>(
    certificate: &X509Certificate<'a>,
    authority: &Authority,
) -> Option<(u32, &'a str)> {
    let signer = authority
        .generations
        .iter()
        .rev()
        .find(|generation| is_signed_by(certificate, &generation.root))?;
    Some((signer.number, only_uri(certificate)?))
}

/// Only the current CA counts, so that whoever stole an earlier key cannot pass for a broker on a
/// new connection.
pub(crate) fn is_peer(certificate: &CertificateDer<'_>, authority: &Authority) -> bool {
    parse_x509_certificate(certificate).is_ok_and(|(_, certificate)| {
        certificate.validity().is_valid()
            && generation_and_uri(&certificate, authority)
                == Some((authority.generation(), PEER_URI))
    })
}

impl AgentCertificate {
    /// None unless one of the broker's CAs issued it to an agent. Expiry and revocation are for
    /// each request to check.
    pub(crate) fn read(certificate: &CertificateDer<'_>, authority: &Authority) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let (generation, uri) = generation_and_uri(&certificate, authority)?;
        Self::from_uri_path(uri.strip_prefix(IDENTITY_URI)?, generation, &certificate)
    }

    /// `path` is `WORKSPACE/CLUSTER/IDENTITY`.
    pub(super) fn from_uri_path(
        path: &str,
        generation: u32,
        certificate: &X509Certificate<'_>,
    ) -> Option<Self> {
        let [workspace, name, id] = path.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let cluster = Key::parse_host(workspace, name).ok()?;
        Some(Self {
            identity: Identity {
                cluster,
                id: id.into(),
                generation,
            },
            issued: Time::from_seconds(certificate.validity().not_before.timestamp()) + BACKDATING,
            expires: Time::from_seconds(certificate.validity().not_after.timestamp()),
        })
    }

    /// The broker decides this, so that an agent's wrong clock cannot make it renew late.
    pub(crate) fn until_renewal(&self, authority: &Authority, now: Time) -> Duration {
        if self.identity.generation < authority.generation() {
            return Duration::ZERO;
        }
        let lifetime = self.expires.since(self.issued);
        let due = self.issued + lifetime * 2 / 3;
        due.since(now)
    }
}
