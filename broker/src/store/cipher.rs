//! Encrypts what is secret in the store, with AES-256-GCM-SIV.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::{crypto::random, manifest};

/// The first byte of what is sealed, so that another scheme or key can follow.
const SCHEME: u8 = 1;

#[derive(Debug, thiserror::Error)]
#[error("the key must be 32 bytes, as they are or in base64 or hex; `head -c 32 /dev/urandom | base64` makes one")]
pub(crate) struct KeyError;

pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    /// The content of a new key file.
    pub(crate) fn generate_key() -> String {
        format!("{}\n", STANDARD.encode(random::<32>()))
    }

    pub(crate) fn from_key_file(content: &[u8]) -> Result<Self, KeyError> {
        let decoded = || {
            let text: String = manifest::decode(content.to_vec()).ok()?.split_whitespace().collect();
            hex::decode(&text).ok().or_else(|| STANDARD.decode(&text).ok())
        };
        let key = if content.len() == 32 { content.to_vec() } else { decoded().ok_or(KeyError)? };
        UnboundKey::new(&AES_256_GCM_SIV, &key).map(|key| Self(LessSafeKey::new(key))).map_err(|_| KeyError)
    }

    /// `place` names where the value is kept, so that it cannot be moved to another row.
    pub(crate) fn seal(&self, place: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        let mut sealed = Vec::with_capacity(1 + NONCE_LEN + plain.len() + AES_256_GCM_SIV.tag_len());
        sealed.extend([&[SCHEME][..], &nonce, plain].into_iter().flatten());
        let tag = self.0.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(place),
            &mut sealed[1 + NONCE_LEN..],
        );
        sealed.extend(tag.expect("a bundle is far below the cipher's limit").as_ref());
        sealed
    }

    pub(crate) fn open(&self, place: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = *sealed.strip_prefix(&[SCHEME])?.first_chunk()?;
        let length = self
            .0
            .open_within(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut sealed, 1 + NONCE_LEN..)
            .ok()?
            .len();
        sealed.truncate(length);
        Some(sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_is_read_however_it_was_saved_and_a_value_stays_in_its_row() {
        let sealed = Cipher::from_key_file(&[0xab; 32]).unwrap().seal(b"here", b"text");
        let base64 = format!("{}q6s=", "q6ur".repeat(10));
        for file in [format!("{base64}\n"), format!("\u{feff}{base64}\r\n"), "AB".repeat(32)] {
            let cipher = Cipher::from_key_file(file.as_bytes()).unwrap();
            assert_eq!(cipher.open(b"here", sealed.clone()).unwrap(), b"text");
            assert_eq!(cipher.open(b"there", sealed.clone()), None);
        }
        assert!(Cipher::from_key_file(b"hunter2\n").is_err());
    }
}
