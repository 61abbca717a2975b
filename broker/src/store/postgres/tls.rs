//! What each `sslmode` asks of the database's certificate.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use towline_common::{
    runtime::{
        files,
        net::{Verifier, provider},
    },
    string_enum,
};

use crate::store::error::TlsError;

string_enum! {
    /// libpq's `sslmode`, of which the library has only `disable`, `prefer` and `require`.
    pub(super) enum Mode {
        Disable = "disable",
        Allow = "allow",
        Prefer = "prefer",
        Require = "require",
        VerifyCa = "verify-ca",
        VerifyFull = "verify-full",
    }
}

impl Mode {
    /// The second, if there is one, is for a server whose rules turn the first away.
    pub(super) fn attempts(self) -> (SslMode, Option<SslMode>) {
        match self {
            Self::Disable => (SslMode::Disable, None),
            Self::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Self::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (SslMode::Require, None),
        }
    }
}

/// How a server is reached.
pub(super) enum Transport {
    Socket,
    Loopback,
    Network,
}

/// The TLS settings of a connection string.
pub(super) struct Tls {
    /// As the user set it.
    pub(super) mode: Option<Mode>,
    /// By JDBC's `ssl=true`.
    pub(super) is_required: bool,
    /// The path of the trusted authorities. Without one, `verify-full` trusts the system's.
    pub(super) roots: Option<String>,
    pub(super) identity: Option<IdentityFiles>,
}

/// The paths of a client certificate and of its key.
pub(super) struct IdentityFiles {
    pub(super) certificate: String,
    pub(super) key: String,
}

fn read_certificates(
    parameter: &'static str,
    path: &str,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let unreadable = |cause| TlsError::UnreadableCertificates {
        parameter,
        path: path.into(),
        cause,
    };
    let text =
        files::read_text(Path::new(path)).map_err(|cause| unreadable(pem::Error::Io(cause)))?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let certificates = certificates.map_err(unreadable)?;
    if certificates.is_empty() {
        return Err(TlsError::NoCertificate {
            parameter,
            path: path.into(),
        });
    }
    Ok(certificates)
}

fn read_key(path: &str) -> Result<PrivateKeyDer<'static>, TlsError> {
    let text = files::read_text(Path::new(path)).map_err(|cause| TlsError::UnreadableKey {
        path: path.into(),
        cause,
    })?;
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| TlsError::NoKey { path: path.into() })
}

impl Tls {
    pub(super) fn mode_for(&self, transport: Transport) -> Mode {
        match (transport, self.mode) {
            (Transport::Socket, _) => Mode::Disable,
            (_, Some(mode)) => mode,
            (Transport::Loopback, None) if self.is_required => Mode::Require,
            (Transport::Loopback, None) => Mode::Prefer,
            (Transport::Network, None) => Mode::VerifyFull,
        }
    }

    /// Reads the files anew, so that each connection uses what was last renewed.
    pub(super) fn connector(&self, mode: Mode) -> Result<MakeRustlsConnect, TlsError> {
        let trusted = match (&self.roots, mode) {
            (_, Mode::Disable) => None,
            (Some(path), _) => Some(read_certificates("sslrootcert", path)?),
            (None, Mode::VerifyFull) => Some(rustls_native_certs::load_native_certs().certs),
            (None, _) => None,
        };
        let verifier = match trusted {
            // libpq too encrypts without asking who answers, below `verify-ca`.
            None => Verifier::unchecked(),
            Some(trusted) if mode == Mode::VerifyFull => Verifier::trusting(trusted),
            Some(trusted) => Verifier::trusting(trusted).under_any_name(),
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(TlsError::Protocol)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(identity) if mode != Mode::Disable => {
                let key = read_key(&identity.key)?;
                let chain = read_certificates("sslcert", &identity.certificate)?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(TlsError::Identity)?
            }
            _ => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}
