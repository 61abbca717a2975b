//! The broker's side of a handshake with a client certificate.

use rustls::{
    DistinguishedName,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use towline_common::verify_handshake_signatures;

/// Lets any client finish the handshake, having proved only that it holds its certificate's key.
///
/// Who issued the certificate is checked afterwards, where a refusal can say why and an expired one
/// can still renew.
#[derive(Debug)]
pub(super) struct PossessionOnly;

impl ClientCertVerifier for PossessionOnly {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_handshake_signatures!();
}
