//! What each `sslmode` asks of the database's certificate.

use std::sync::Arc;

use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use towline_common::{
    runtime::net::{Verifier, provider},
    string_enum,
};

string_enum! {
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
pub(super) enum Route {
    Socket,
    Loopback,
    Network,
}

pub(super) struct Tls {
    /// As the user set it.
    pub(super) mode: Option<Mode>,
    /// By JDBC's `ssl=true`.
    pub(super) is_required: bool,
    /// The path of the trusted authorities. Without one, `verify-full` trusts the system's.
    pub(super) roots: Option<String>,
    /// The paths of a client certificate and of its key.
    pub(super) identity: Option<(String, String)>,
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(format!("{parameter} {path} has no certificate in PEM form"))
        }
        found => found.map_err(|error| format!("{parameter} {path}: {error}")),
    }
}

impl Tls {
    pub(super) fn mode_for(&self, route: Route) -> Mode {
        match (route, self.mode) {
            (Route::Socket, _) => Mode::Disable,
            (_, Some(mode)) => mode,
            (Route::Loopback, None) if self.is_required => Mode::Require,
            (Route::Loopback, None) => Mode::Prefer,
            (Route::Network, None) => Mode::VerifyFull,
        }
    }

    /// Reads the files anew, so that each connection uses what was last renewed.
    pub(super) fn connector(&self, mode: Mode) -> Result<MakeRustlsConnect, String> {
        let trusted = match (&self.roots, mode) {
            (_, Mode::Disable) => None,
            (Some(path), _) => Some(certificates("sslrootcert", path)?),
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
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity.as_ref().filter(|_| mode != Mode::Disable) {
            None => builder.with_no_client_auth(),
            Some((certificate, path)) => {
                // The reader's own errors may quote a line of the key.
                let pem = std::fs::read(path).map_err(|error| format!("sslkey {path}: {error}"))?;
                let key = PrivateKeyDer::from_pem_slice(&pem)
                    .map_err(|_| format!("sslkey {path} has no unencrypted key in PEM form"))?;
                (builder.with_client_auth_cert(certificates("sslcert", certificate)?, key))
                    .map_err(|error| format!("sslcert and sslkey cannot be used: {error}"))?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}
