//! The part that all certificate verifiers have in common: checking the handshake's signature.

/// Writes the three methods on signatures that rustls asks of a `ServerCertVerifier` and of a
/// `ClientCertVerifier`. They are separate traits, so no default implementation can serve both.
#[macro_export]
macro_rules! verify_handshake_signatures {
    () => {
        $crate::verify_handshake_signatures!(tls13 = rustls::crypto::verify_tls13_signature);
    };
    (tls13 = $verify_tls13:path) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &rustls::pki_types::CertificateDer<'_>,
            signed: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = $crate::runtime::net::provider().signature_verification_algorithms;
            rustls::crypto::verify_tls12_signature(message, certificate, signed, &algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &rustls::pki_types::CertificateDer<'_>,
            signed: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = $crate::runtime::net::provider().signature_verification_algorithms;
            $verify_tls13(message, certificate, signed, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            let algorithms = $crate::runtime::net::provider().signature_verification_algorithms;
            algorithms.supported_schemes()
        }
    };
}
