//! Why a certificate cannot be made, read or served.

use std::{io, path::PathBuf};

use towline_common::runtime::net::TlsSetupError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PkiError {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("the stored CA certificate cannot be read")]
    UnreadableCa,
    #[error("cannot derive the key of the fallback CA")]
    FallbackKey,
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    /// Of `--tls-cert-file` and `--tls-key-file`.
    #[error("{} and {}: {cause}", certificate.display(), key.display())]
    SuppliedPair {
        certificate: PathBuf,
        key: PathBuf,
        cause: KeyPairError,
    },
    /// Of a certificate that the broker issued itself.
    #[error(transparent)]
    IssuedPair(KeyPairError),
    #[error(transparent)]
    Tls(rustls::Error),
}

/// Why a certificate and a key cannot be served together.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyPairError {
    #[error(transparent)]
    Certificate(#[from] TlsSetupError),
    /// The PEM reader's own error may quote a line of the key.
    #[error("there is no private key in PEM form")]
    NoKey,
    #[error("the key does not fit the certificate ({0})")]
    Mismatch(rustls::Error),
}

/// Why an agent's certificate signing request is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CsrError {
    #[error("this is not a certificate signing request in PEM form")]
    Malformed,
    #[error("the request is not signed by its own key")]
    BadSignature,
    #[error("the key's algorithm is not supported; use ECDSA P-256")]
    UnsupportedAlgorithm,
}
