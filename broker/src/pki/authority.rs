//! The certificate authority and its rotation.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber, SubjectPublicKeyInfo,
};
use time::OffsetDateTime;
use towline_common::{
    model::{
        clock::Time,
        crypto::{random, sha256},
    },
    runtime::net::{BROKER_NAME, CA_NAME, fingerprint, new_key, parse_certificates},
};
use x509_parser::{
    certification_request::X509CertificationRequest, pem::parse_x509_pem, prelude::FromDer,
};

use super::error::{CsrError, PkiError};
use crate::fleet::records::{Authority, Generation, Key};

/// Certificates start this early, so that a clock which is behind still accepts them.
pub(super) const BACKDATING: Duration = Duration::from_hours(1);
const CA_LIFETIME: Duration = Duration::from_hours(30 * 366 * 24);
/// A broker makes a new certificate for each connection to another.
const PEER_LIFETIME: Duration = Duration::from_hours(1);
/// Verifiers follow at most six intermediates, and each generation adds one.
const KEPT_GENERATIONS: usize = 6;
/// Followed by `WORKSPACE/CLUSTER/IDENTITY`.
pub(super) const IDENTITY_URI: &str = "towline://cluster/";
/// Names any broker of the store.
pub(super) const PEER_URI: &str = "towline://broker";

/// A certificate, followed by any intermediates, and its private key. Both are in PEM.
pub(crate) struct PemKeyPair {
    pub(crate) chain: String,
    pub(crate) key: String,
}

/// All that is taken from a certificate signing request.
pub(crate) struct PublicKey {
    pub(super) key: SubjectPublicKeyInfo,
    /// SHA-256 of the key in DER, in hex.
    pub(crate) hash: String,
}

impl PublicKey {
    pub(crate) fn from_csr(pem: &str) -> Result<Self, CsrError> {
        let (_, pem) = parse_x509_pem(pem.as_bytes()).map_err(|_| CsrError::Malformed)?;
        let (_, request) =
            X509CertificationRequest::from_der(&pem.contents).map_err(|_| CsrError::Malformed)?;
        request
            .verify_signature()
            .map_err(|_| CsrError::BadSignature)?;
        let der = request.certification_request_info.subject_pki.raw;
        let key =
            SubjectPublicKeyInfo::from_der(der).map_err(|_| CsrError::UnsupportedAlgorithm)?;
        Ok(Self {
            key,
            hash: hex::encode(sha256(der)),
        })
    }
}

fn base_parameters(common_name: &str, now: Time, lifetime: Duration) -> CertificateParams {
    let to_date =
        |time: Time| OffsetDateTime::UNIX_EPOCH + Duration::from_secs(time.seconds() as u64);
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    parameters.not_before = to_date(now - BACKDATING);
    parameters.not_after = to_date(now + lifetime);
    parameters.serial_number = Some(SerialNumber::from_slice(&random::<16>()));
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

pub(super) fn ca_parameters(common_name: &str, now: Time) -> CertificateParams {
    let mut parameters = base_parameters(common_name, now, CA_LIFETIME);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    parameters
}

pub(super) fn agent_parameters(
    cluster: &Key,
    uri: String,
    now: Time,
    lifetime: Duration,
) -> Result<CertificateParams, PkiError> {
    let mut parameters = base_parameters(&cluster.name, now, lifetime);
    parameters
        .distinguished_name
        .push(DnType::OrganizationName, &*cluster.workspace);
    parameters.subject_alt_names = vec![SanType::URI(uri.try_into()?)];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(parameters)
}

pub(super) fn serving_parameters(
    hosts: &[String],
    now: Time,
    lifetime: Duration,
) -> Result<CertificateParams, PkiError> {
    let built_in = [BROKER_NAME, "localhost", "127.0.0.1", "::1"];
    let mut names = Vec::from(built_in.map(String::from));
    for host in hosts {
        if !built_in.contains(&host.as_str()) {
            names.push(host.clone());
        }
    }
    let mut parameters = base_parameters("Towline broker", now, lifetime);
    parameters.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(parameters)
}

impl Generation {
    pub(super) fn fingerprint(&self) -> Option<[u8; 32]> {
        fingerprint(parse_certificates(&self.root).ok()?.first()?)
    }
}

impl Authority {
    /// The authority after this one. For the default, which has none yet, that is a new broker's
    /// first.
    pub(crate) fn rotated(&self, now: Time) -> Result<Self, PkiError> {
        self.rotated_past(self.generation(), now)
    }

    /// [`Self::rotated`], to a generation that also outranks `generation`.
    pub(crate) fn rotated_past(&self, generation: u32, now: Time) -> Result<Self, PkiError> {
        let broker_id = if self.broker_id.is_empty() {
            hex::encode(random::<8>())
        } else {
            self.broker_id.clone()
        };
        let number = self.generation().max(generation) + 1;
        let key = new_key()?;
        let parameters = ca_parameters(&format!("{CA_NAME} {broker_id} {number}"), now);
        let root = parameters.self_signed(&key)?.pem();
        // The last CA signs the new one, so that whoever trusts only the last can follow.
        let bridge = if number > 1 {
            Some(parameters.signed_by(&key, &self.issuer()?)?.pem())
        } else {
            None
        };
        let mut generations = self.generations.clone();
        generations.push(Generation {
            number,
            root,
            bridge,
        });
        generations.drain(..generations.len().saturating_sub(KEPT_GENERATIONS));
        Ok(Self {
            broker_id,
            generations,
            key: key.serialize_pem(),
        })
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generations
            .last()
            .map_or(0, |generation| generation.number)
    }

    pub(super) fn root(&self) -> &str {
        self.generations
            .last()
            .map_or("", |generation| &generation.root)
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, PkiError> {
        Ok(Issuer::from_ca_cert_pem(
            self.root(),
            KeyPair::from_pem(&self.key)?,
        )?)
    }

    /// What clients should trust: the signing CA, and the one before it. Agents trust only the
    /// first.
    pub(crate) fn bundle(&self) -> String {
        self.generations
            .iter()
            .rev()
            .take(2)
            .map(|generation| generation.root.as_str())
            .collect()
    }

    pub(crate) fn fingerprint(&self) -> Result<[u8; 32], PkiError> {
        let current = self.generations.last().and_then(Generation::fingerprint);
        current.ok_or(PkiError::UnreadableCa)
    }

    pub(crate) fn issue_agent(
        &self,
        key: &PublicKey,
        cluster: &Key,
        identity: &str,
        now: Time,
        lifetime: Duration,
    ) -> Result<String, PkiError> {
        let parameters = agent_parameters(
            cluster,
            format!("{IDENTITY_URI}{cluster}/{identity}"),
            now,
            lifetime,
        )?;
        Ok(parameters.signed_by(&key.key, &self.issuer()?)?.pem())
    }

    /// For one broker to open a connection to another.
    pub(crate) fn issue_for_peer(&self, now: Time) -> Result<PemKeyPair, PkiError> {
        let mut parameters = base_parameters("Towline broker", now, PEER_LIFETIME);
        parameters.subject_alt_names = vec![SanType::URI(PEER_URI.try_into()?)];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        Ok(PemKeyPair {
            chain: parameters.signed_by(&key, &self.issuer()?)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The chain leads to every kept generation.
    pub(super) fn issue_serving(
        &self,
        hosts: &[String],
        now: Time,
        lifetime: Duration,
    ) -> Result<PemKeyPair, PkiError> {
        let parameters = serving_parameters(hosts, now, lifetime)?;
        let key = new_key()?;
        let mut chain = parameters.signed_by(&key, &self.issuer()?)?.pem();
        for generation in self.generations.iter().rev() {
            chain.push_str(generation.bridge.as_deref().unwrap_or(&generation.root));
        }
        Ok(PemKeyPair {
            chain,
            key: key.serialize_pem(),
        })
    }
}
