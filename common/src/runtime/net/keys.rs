//! The keys of every certificate that Towline makes.

use rcgen::KeyPair;

/// rcgen's default is P-384, which makes each handshake several times as costly.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
