//! The TLS provider, and certificates in PEM form.

use std::sync::{Arc, LazyLock};

use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::model::crypto::sha256;

/// Why certificates or a key cannot be used to set up TLS.
#[derive(Debug, thiserror::Error)]
pub enum TlsSetupError {
    #[error("there is no certificate in PEM form")]
    NoCertificate,
    #[error("there is no private key in PEM form")]
    NoKey,
    #[error("a CA certificate is not valid: {0}")]
    InvalidCa(rustls::Error),
    #[error("cannot set up TLS: {0}")]
    Setup(rustls::Error),
}

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

/// At least one, or an error.
pub fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsSetupError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(TlsSetupError::NoCertificate),
    }
}

pub(crate) fn parse_key(pem: &str) -> Result<PrivateKeyDer<'static>, TlsSetupError> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| TlsSetupError::NoKey)
}

/// SHA-256 of a certificate's public key, which a CA keeps however it is signed.
pub fn fingerprint(certificate: &CertificateDer<'_>) -> Option<[u8; 32]> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(sha256(parsed.public_key().raw))
}

pub(crate) fn root_store(
    certificates: impl IntoIterator<Item = CertificateDer<'static>>,
) -> Result<RootCertStore, TlsSetupError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates {
        roots.add(certificate).map_err(TlsSetupError::InvalidCa)?;
    }
    Ok(roots)
}

/// Empty on a system that has none.
pub(crate) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
