//! What each `sslmode` asks of the database's certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use towline_common::{net::provider, words};

words! {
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
    pub(super) is_demanded: bool,
    /// The path of the trusted authorities. Without one, `verify-full` trusts the system's.
    pub(super) roots: Option<String>,
    /// The paths of a client certificate and of its key.
    pub(super) identity: Option<(String, String)>,
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{parameter} {path} has no certificate in PEM form")),
        found => found.map_err(|error| format!("{parameter} {path}: {error}")),
    }
}

impl Tls {
    pub(super) fn mode_for(&self, route: Route) -> Mode {
        match (route, self.mode) {
            (Route::Socket, _) => Mode::Disable,
            (_, Some(mode)) => mode,
            (Route::Loopback, None) if self.is_demanded => Mode::Require,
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
        let verifier = Verifier { trusted, checks_name: mode == Mode::VerifyFull };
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

#[derive(Debug)]
struct Verifier {
    /// None encrypts without asking who answers, as libpq does below `verify-ca`.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
}

fn parse<'a>(
    certificate: &'a CertificateDer<'_>,
) -> Result<x509_parser::certificate::X509Certificate<'a>, rustls::Error> {
    Ok(x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?.1)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        // A self-signed certificate is commonly its own root, which a path cannot be built for.
        if trusted.iter().any(|root| root == leaf) {
            if !parse(leaf)?.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let algorithms = provider().signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, algorithms)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    /// By the bare key, which also serves the version 1 certificates that `openssl x509 -req` makes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(certificate)?.tbs_certificate.subject_pki.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
