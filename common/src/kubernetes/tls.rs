//! TLS settings that take what Go's take.

use std::sync::Arc;

use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

use crate::runtime::net::{Verifier, provider};

#[derive(Debug, Clone, thiserror::Error)]
pub enum TlsError {
    #[error("the certificate authority holds no certificate in PEM form")]
    NoAuthority,
    #[error("the client certificate is not a certificate in PEM form")]
    NoCertificate,
    #[error("the client key is not an unencrypted private key in PEM form")]
    NoKey,
    #[error("the client key is not supported; use RSA of 2048 bits or more, ECDSA or Ed25519")]
    UnsupportedKey,
    #[error("the client key does not belong to the client certificate")]
    Mismatch,
    #[error("cannot set up TLS: {0}")]
    Setup(rustls::Error),
}

/// A client certificate and its key, in PEM. Either may hold the other as well.
#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

/// Whom to trust for the server's certificate.
#[derive(Clone, PartialEq)]
pub(super) enum Authorities {
    System,
    Pem(Vec<u8>),
    /// `insecure-skip-tls-verify`.
    Unchecked,
}

/// All that a TLS configuration is made from. While it is equal, connections can be kept.
#[derive(Clone, PartialEq)]
pub(super) struct Tls {
    pub(super) authorities: Authorities,
    pub(super) identity: Option<Identity>,
}

impl Tls {
    /// Blocks, as it may read the system's roots.
    pub(super) fn config(&self) -> Result<Arc<ClientConfig>, TlsError> {
        let verifier = Arc::new(self.authorities.verifier()?);
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(TlsError::Setup)?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some(identity) => {
                let resolver = SingleCertAndKey::from(identity.load()?);
                builder.with_client_cert_resolver(Arc::new(resolver))
            }
        };
        Ok(Arc::new(config))
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect()
}

impl Identity {
    /// rustls's own check of the pair refuses X.509 v1, which `openssl x509 -req` has long made.
    fn load(&self) -> Result<CertifiedKey, TlsError> {
        let chain = certificates(&self.certificate);
        let leaf = chain.first().ok_or(TlsError::NoCertificate)?;
        let (_, leaf) = parse_x509_certificate(leaf).map_err(|_| TlsError::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| TlsError::NoKey)?;
        let key = provider()
            .key_provider
            .load_private_key(key)
            .map_err(|_| TlsError::UnsupportedKey)?;
        if key
            .public_key()
            .is_some_and(|public| !public.ends_with(&leaf.public_key().subject_public_key.data))
        {
            return Err(TlsError::Mismatch);
        }
        Ok(CertifiedKey::new(chain, key))
    }
}

impl Authorities {
    fn verifier(&self) -> Result<Verifier, TlsError> {
        let trusted = match self {
            Self::Unchecked => return Ok(Verifier::unchecked()),
            Self::System => rustls_native_certs::load_native_certs().certs,
            Self::Pem(pem) => certificates(pem),
        };
        let verifier = Verifier::trusting(trusted);
        if matches!(self, Self::Pem(_)) && verifier.has_no_roots() {
            Err(TlsError::NoAuthority)
        } else {
            Ok(verifier)
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair};
    use rustls::{client::danger::ServerCertVerifier, pki_types::UnixTime};

    use super::*;

    fn self_signed(key: &KeyPair, last_year: i32) -> Certificate {
        let mut params = CertificateParams::new(["k8s".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        params.self_signed(key).unwrap()
    }

    #[test]
    fn a_listed_certificate_is_trusted_as_a_servers_own_for_its_names_and_dates() {
        let key = KeyPair::generate().unwrap();
        let good = self_signed(&key, 4000);
        let expired = self_signed(&key, 2000);
        let stranger = self_signed(&KeyPair::generate().unwrap(), 4000);
        let verifier = Authorities::Pem((good.pem() + &expired.pem()).into())
            .verifier()
            .unwrap();
        let is_trusted = |shown: &Certificate, name: &'static str| {
            verifier
                .verify_server_cert(
                    shown.der(),
                    &[],
                    &name.try_into().unwrap(),
                    &[],
                    UnixTime::now(),
                )
                .is_ok()
        };
        assert!(is_trusted(&good, "k8s"));
        assert!(!is_trusted(&good, "other"));
        assert!(!is_trusted(&expired, "k8s"));
        assert!(!is_trusted(&stranger, "k8s"));
    }

    fn pem(label: &str, der: &[u8]) -> Vec<u8> {
        format!(
            "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
            BASE64_STANDARD.encode(der)
        )
        .into()
    }

    #[test]
    fn keys_in_the_older_forms_are_taken() {
        for (label, algorithm) in [
            ("RSA PRIVATE KEY", &rcgen::PKCS_RSA_SHA256),
            ("EC PRIVATE KEY", &rcgen::PKCS_ECDSA_P256_SHA256),
        ] {
            let key = KeyPair::generate_for(algorithm).unwrap();
            // PKCS#8 wraps the older form, as its third field.
            let wrapped = x509_parser::der_parser::parse_der(key.serialized_der())
                .unwrap()
                .1;
            let bare = pem(label, wrapped.as_sequence().unwrap()[2].as_slice().unwrap());
            let file = [pem("EC PARAMETERS", b"curve"), bare].concat();
            assert!(
                Identity {
                    certificate: self_signed(&key, 4000).pem().into(),
                    key: file
                }
                .load()
                .is_ok(),
                "{label}"
            );
        }
    }

    #[test]
    fn a_client_certificate_may_be_of_version_1() {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
        let key = KeyPair::generate().unwrap();
        let mut der = CertificateParams::default()
            .self_signed(&key)
            .unwrap()
            .der()
            .to_vec();
        let at = der.windows(5).position(|bytes| bytes == VERSION_3).unwrap();
        der[at + 4] = 0;
        assert!(
            Identity {
                certificate: pem("CERTIFICATE", &der),
                key: key.serialize_pem().into()
            }
            .load()
            .is_ok()
        );
    }

    #[test]
    fn a_pair_may_share_a_file_and_must_match() {
        let key = KeyPair::generate().unwrap();
        let both = format!(
            "Bag Attributes\n{}{}",
            key.serialize_pem(),
            self_signed(&key, 4000).pem()
        )
        .into_bytes();
        assert!(
            Identity {
                certificate: both.clone(),
                key: both.clone()
            }
            .load()
            .is_ok()
        );
        let other = KeyPair::generate().unwrap().serialize_pem().into_bytes();
        assert!(matches!(
            Identity {
                certificate: both,
                key: other
            }
            .load(),
            Err(TlsError::Mismatch)
        ));
    }
}
