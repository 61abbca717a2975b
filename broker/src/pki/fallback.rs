//! The CA by which an agent and its broker still know each other when the store has lost a
//! rotation.
//!
//! Its key follows from the store's encryption key, so a store of any age has it, and the key of a
//! rotated CA does not lead to it. Its certificates are good for one thing: a renewal.

use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use rcgen::{Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use towline_common::{
    model::clock::Time,
    runtime::net::{CA_NAME, new_key},
};
use x509_parser::parse_x509_certificate;

use super::{
    authority::{PemKeyPair, PublicKey, agent_parameters, ca_parameters, serving_parameters},
    client::{AgentCertificate, is_signed_by, only_uri},
    error::PkiError,
};
use crate::{
    fleet::records::{Authority, Generation, Key},
    store::Cipher,
};

/// Followed by `GENERATION/FINGERPRINT/WORKSPACE/CLUSTER/IDENTITY`.
const FALLBACK_URI: &str = "towline://fallback/";

/// The same CA for every broker of a store, however often the ordinary one is rotated.
pub(crate) struct FallbackCa {
    issuer: Issuer<'static, KeyPair>,
    /// PEM. Each start signs another, with the same name and key.
    root: String,
}

/// The broker's own record of a certificate that it issued, kept by the agent.
#[derive(Debug)]
pub(crate) struct FallbackCertificate {
    /// What the ordinary certificate beside it says.
    pub(crate) agent: AgentCertificate,
    /// The fingerprint of the CA that signed the ordinary one.
    signer: [u8; 32],
}

impl FallbackCa {
    pub(crate) fn derive(cipher: &Cipher, broker_id: &str, now: Time) -> Result<Self, PkiError> {
        // Agents know the key that follows from these words, so they cannot change.
        let seed = cipher.derive(format!("fallback CA of {broker_id}").as_bytes());
        let seeded =
            Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| PkiError::FallbackKey)?;
        let document = seeded.to_pkcs8v1().map_err(|_| PkiError::FallbackKey)?;
        let key = KeyPair::try_from(document.as_ref())?;
        let parameters = ca_parameters(&format!("{CA_NAME} {broker_id} fallback"), now);
        let root = parameters.self_signed(&key)?.pem();
        Ok(Self {
            issuer: Issuer::new(parameters, key),
            root,
        })
    }

    pub(crate) fn root(&self) -> &str {
        &self.root
    }

    /// Goes with the certificate that `authority` issues for the same arguments.
    pub(crate) fn issue_agent(
        &self,
        authority: &Authority,
        key: &PublicKey,
        cluster: &Key,
        identity: &str,
        now: Time,
        lifetime: Duration,
    ) -> Result<String, PkiError> {
        let signer = hex::encode(authority.fingerprint()?);
        let uri = format!(
            "{FALLBACK_URI}{}/{signer}/{cluster}/{identity}",
            authority.generation()
        );
        Ok(agent_parameters(cluster, uri, now, lifetime)?
            .signed_by(&key.key, &self.issuer)?
            .pem())
    }

    pub(super) fn issue_serving(
        &self,
        now: Time,
        lifetime: Duration,
    ) -> Result<PemKeyPair, PkiError> {
        let key = new_key()?;
        let certificate = serving_parameters(&[], now, lifetime)?.signed_by(&key, &self.issuer)?;
        Ok(PemKeyPair {
            chain: certificate.pem(),
            key: key.serialize_pem(),
        })
    }

    /// None unless this CA issued it to an agent.
    pub(crate) fn read(&self, certificate: &CertificateDer<'_>) -> Option<FallbackCertificate> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        if !is_signed_by(&certificate, &self.root) {
            return None;
        }
        let (generation, rest) = only_uri(&certificate)?
            .strip_prefix(FALLBACK_URI)?
            .split_once('/')?;
        let (signer, path) = rest.split_once('/')?;
        Some(FallbackCertificate {
            agent: AgentCertificate::from_uri_path(path, generation.parse().ok()?, &certificate)?,
            signer: hex::decode(signer).ok()?.try_into().ok()?,
        })
    }
}

impl FallbackCertificate {
    /// Whether the store lacks a CA that it would still have if it had never gone back.
    pub(crate) fn proves_lost_rotation(&self, authority: &Authority) -> bool {
        let generation = self.agent.identity.generation;
        let kept = &authority.generations;
        let is_recent = kept
            .first()
            .is_some_and(|oldest| oldest.number <= generation);
        let is_signer = |ca: &Generation| ca.fingerprint() == Some(self.signer);
        is_recent && !kept.iter().any(is_signer)
    }
}
