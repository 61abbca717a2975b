//! Encrypts what is secret in the store, with AES-256-GCM-SIV.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::model::{crypto::random, encoding};

/// The first byte of what is sealed, so that another scheme or key can follow.
const SCHEME: u8 = 1;

type Key = [u8; 32];

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum KeyError {
    #[error(
        "the key must be 32 random bytes in base64; `head -c 32 /dev/urandom | base64` makes one"
    )]
    Malformed,
    /// A store of format 1 may have been encrypted with such a file.
    #[error("it holds {}, and a key must be 32 random bytes in base64", .0.description())]
    Convertible(LegacyForm),
    #[error("{0}. A key must be 32 random bytes in base64")]
    NotText(encoding::NotText),
}

/// A form of key file that only `convert-key` reads.
#[derive(Debug, PartialEq)]
pub(crate) enum LegacyForm {
    Raw,
    Hex,
}

impl LegacyForm {
    fn description(&self) -> &'static str {
        match self {
            Self::Raw => "a password or raw bytes",
            Self::Hex => "hex digits",
        }
    }
}

/// The characters of a file, whatever line ends it was saved with.
fn characters(content: &[u8]) -> Option<String> {
    let text = encoding::decode(content).ok()?;
    Some(text.split_whitespace().collect())
}

/// Why a file holds no key in any form. A store may depend on one that was only saved wrongly.
fn refusal(content: &[u8]) -> KeyError {
    match encoding::decode(content) {
        Err(error) if error.problem == encoding::NotText::HoldsNul => {
            KeyError::NotText(error.problem)
        }
        _ => KeyError::Malformed,
    }
}

fn from_base64(content: &[u8]) -> Option<Key> {
    let bytes = STANDARD.decode(characters(content)?).ok()?;
    bytes.try_into().ok()
}

/// The key in a file that is not base64, and which form it has.
fn from_legacy_form(content: &[u8]) -> Option<(Key, LegacyForm)> {
    if let Ok(key) = content.try_into() {
        return Some((key, LegacyForm::Raw));
    }
    let bytes = hex::decode(characters(content)?).ok()?;
    Some((bytes.try_into().ok()?, LegacyForm::Hex))
}

fn key_file(key: Key) -> String {
    format!("{}\n", STANDARD.encode(key))
}

/// The store's encryption key. A sealed value is the scheme, a nonce, the ciphertext and a tag.
pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    /// The content of a new key file.
    pub(crate) fn generate_key() -> String {
        key_file(random())
    }

    pub(crate) fn from_key_file(content: &[u8]) -> Result<Self, KeyError> {
        let Some(key) = from_base64(content) else {
            return Err(match from_legacy_form(content) {
                Some((_, form)) => KeyError::Convertible(form),
                None => refusal(content),
            });
        };
        let key = UnboundKey::new(&AES_256_GCM_SIV, &key).map_err(|_| KeyError::Malformed)?;
        Ok(Self(LessSafeKey::new(key)))
    }

    /// The content of a file that [`Self::from_key_file`] accepts, with the same key.
    pub(crate) fn convert_key_file(content: &[u8]) -> Result<String, KeyError> {
        if let Some(key) = from_base64(content) {
            return Ok(key_file(key));
        }
        let (key, _) = from_legacy_form(content).ok_or_else(|| refusal(content))?;
        Ok(key_file(key))
    }

    /// `location` names where the value is kept, so that it cannot be moved to another row.
    pub(crate) fn seal(&self, location: &[u8], plain: &[u8]) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        let mut sealed =
            Vec::with_capacity(1 + NONCE_LEN + plain.len() + AES_256_GCM_SIV.tag_len());
        sealed.push(SCHEME);
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(plain);
        let tag = self.0.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(location),
            &mut sealed[1 + NONCE_LEN..],
        );
        let tag = tag.expect("a bundle is far below the cipher's limit");
        sealed.extend_from_slice(tag.as_ref());
        sealed
    }

    /// None if the key or the location is another, or the value is damaged.
    pub(crate) fn open(&self, location: &[u8], mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = *sealed.strip_prefix(&[SCHEME])?.first_chunk()?;
        let nonce = Nonce::assume_unique_for_key(nonce);
        let ciphertext = 1 + NONCE_LEN..;
        let plain = self
            .0
            .open_within(nonce, Aad::from(location), &mut sealed, ciphertext)
            .ok()?;
        let length = plain.len();
        sealed.truncate(length);
        Some(sealed)
    }

    /// A secret that follows from the key and `purpose` alone, and tells nothing of the key.
    pub(crate) fn derive(&self, purpose: &[u8]) -> [u8; 32] {
        // GCM-SIV's stream depends on the associated data, and a repeated nonce gives away only
        // that inputs were equal.
        let mut secret = [0; 32];
        let nonce = Nonce::assume_unique_for_key([0; NONCE_LEN]);
        let _tag = self
            .0
            .seal_in_place_separate_tag(nonce, Aad::from(purpose), &mut secret)
            .expect("32 bytes are far below the cipher's limit");
        secret
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_is_read_however_it_was_saved_and_a_value_stays_in_its_row() {
        let base64 = key_file([0xab; 32]);
        let sealed = Cipher::from_key_file(base64.as_bytes())
            .unwrap()
            .seal(b"here", b"text");
        for file in [
            base64.trim().to_owned(),
            format!("\u{feff}{}\r\n", base64.trim()),
        ] {
            let cipher = Cipher::from_key_file(file.as_bytes()).unwrap();
            assert_eq!(cipher.open(b"here", sealed.clone()).unwrap(), b"text");
            assert_eq!(cipher.open(b"there", sealed.clone()), None);
        }
    }

    #[test]
    fn a_key_in_utf16_is_read_with_a_mark_and_refused_by_name_without_one() {
        let base64 = key_file([0xab; 32]);
        let hex = "ab".repeat(32);
        for byte_order in [u16::to_le_bytes, u16::to_be_bytes] {
            let saved =
                |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(byte_order).collect() };
            for key in [&base64, &hex] {
                let marked = saved(&format!("\u{feff}{key}\r\n"));
                assert_eq!(Cipher::convert_key_file(&marked).unwrap(), base64);
                let refusal = Cipher::from_key_file(&saved(key)).err().unwrap();
                assert!(refusal.to_string().contains("UTF-16 without"), "{refusal}");
            }
        }
    }

    #[test]
    fn raw_bytes_that_look_like_text_are_still_raw() {
        for start in [[b'a', 0], [0, b'a'], [0xff, 0xfe], [b'a', b'b']] {
            let key: Key = start.repeat(16).try_into().unwrap();
            assert_eq!(Cipher::convert_key_file(&key), Ok(key_file(key)));
        }
    }

    #[test]
    fn any_other_form_is_refused_and_one_that_held_a_key_converts_to_the_same() {
        let password = *b"correct horse battery staple 31\n";
        let hex = format!("{}\r\n", "AB".repeat(32));
        for (file, key) in [
            (&password[..], password),
            (&[0xab; 32], [0xab; 32]),
            (hex.as_bytes(), [0xab; 32]),
        ] {
            assert!(matches!(
                Cipher::from_key_file(file),
                Err(KeyError::Convertible(_))
            ));
            let converted = Cipher::convert_key_file(file).unwrap();
            assert_eq!(from_base64(converted.as_bytes()), Some(key));
            assert_eq!(
                Cipher::convert_key_file(converted.as_bytes()),
                Ok(converted)
            );
        }
        for file in [
            String::new(),
            "hunter2\n".into(),
            STANDARD.encode([1; 16]),
            STANDARD.encode([1; 64]),
        ] {
            assert_eq!(
                Cipher::from_key_file(file.as_bytes()).err(),
                Some(KeyError::Malformed)
            );
            assert_eq!(
                Cipher::convert_key_file(file.as_bytes()),
                Err(KeyError::Malformed)
            );
        }
    }

    #[test]
    fn a_binary_file_is_told_what_a_key_looks_like() {
        let message = refusal(&[0; 64]).to_string();
        assert!(message.contains("save it as UTF-8"), "{message}");
        assert!(message.contains("32 random bytes in base64"), "{message}");
    }
}
