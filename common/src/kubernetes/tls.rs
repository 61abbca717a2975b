//! TLS settings that take what Go's take.

use std::sync::Arc;

use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

use crate::net::{Verifier, provider};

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

#[derive(Clone, PartialEq)]
pub(super) enum Authorities {
    System,
    Pem(Vec<u8>),
    /// `insecure-skip-tls-verify`.
    Unchecked,
}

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
        let builder = builder.with_safe_default_protocol_versions().map_err(TlsError::Setup)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        Ok(Arc::new(match &self.identity {
            None => builder.with_no_client_auth(),
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?))),
        }))
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect()
}

impl Identity {
    /// rustls's own check of the pair refuses X.509 v1, which `openssl x509 -req` has long made.
    fn load(&self) -> Result<CertifiedKey, TlsError> {
        let chain = certificates(&self.certificate);
        let leaf = chain.first().ok_or(TlsError::NoCertificate)?;
        let leaf = parse_x509_certificate(leaf).map_err(|_| TlsError::NoCertificate)?.1;
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| TlsError::NoKey)?;
        let key = provider().key_provider.load_private_key(key).map_err(|_| TlsError::UnsupportedKey)?;
        if key.public_key().is_some_and(|public| !public.ends_with(&leaf.public_key().subject_public_key.data)) {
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
        if matches!(self, Self::Pem(_)) && verifier.has_no_roots() { Err(TlsError::NoAuthority) } else { Ok(verifier) }
    }
}
