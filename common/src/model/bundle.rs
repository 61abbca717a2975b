//! Bundles: a Work's content, compressed once and named by its hash.

use std::{cell::RefCell, fmt, io::Read, str::FromStr};

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use towline_proto::v1::Bundle;

use crate::model::{crypto::sha256, manifest::MAX_WORK_BYTES};

/// The manifests, their framing and the rest of the spec.
pub const MAX_BUNDLE_BYTES: usize = MAX_WORK_BYTES + (4 << 20);

/// A SHA-256 hash, written `sha256:HEX`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha256(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = BundleError;
    fn from_str(text: &str) -> Result<Self, BundleError> {
        let mut hash = [0; 32];
        let digits = text.strip_prefix("sha256:").ok_or(BundleError::BadDigest)?;
        hex::decode_to_slice(digits, &mut hash).map_err(|_| BundleError::BadDigest)?;
        Ok(Self(hash))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = BundleError;
    fn try_from(text: String) -> Result<Self, BundleError> {
        text.parse()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("the digest is not of the form sha256:HEX")]
    BadDigest,
    #[error("the bundle cannot be decompressed: {0}")]
    Decompress(#[from] std::io::Error),
    #[error("the bundle does not match its digest")]
    Mismatch,
    #[error("the bundle cannot be decoded: {0}")]
    Decode(#[from] prost::DecodeError),
}

/// A compressed bundle. It may hold Secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct PackedBundle {
    /// Of the bundle before it was compressed.
    pub digest: Digest,
    pub bytes: Bytes,
}

impl PackedBundle {
    pub fn new(bundle: &Bundle) -> Self {
        let encoded = bundle.encode_to_vec();
        Self {
            digest: Digest::of(&encoded),
            bytes: compress(&encoded),
        }
    }

    /// Decompresses the bundle, and checks it against its digest.
    pub fn unpack(&self) -> Result<Bundle, BundleError> {
        Ok(Bundle::decode(&self.encoding()?[..])?)
    }

    /// The size of its encoding, as its header gives it, or else the most that it can be.
    pub fn opened_bytes(&self) -> usize {
        let stated = zstd::zstd_safe::get_frame_content_size(&self.bytes);
        let stated = stated.ok().flatten().unwrap_or(u64::MAX);
        stated.min(MAX_BUNDLE_BYTES as u64) as usize
    }

    /// Like [`Self::unpack`], without decoding.
    pub fn encoding(&self) -> Result<Vec<u8>, BundleError> {
        let encoded = decompress(&self.bytes, MAX_BUNDLE_BYTES)?;
        if Digest::of(&encoded) != self.digest {
            return Err(BundleError::Mismatch);
        }
        Ok(encoded)
    }
}

pub fn compress(bytes: &[u8]) -> Bytes {
    thread_local!(static CONTEXT: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default());
    // Setting up a context costs more than compressing a small bundle; one that has done a large
    // one stays large.
    let compressed = match bytes.len() {
        ..65_536 => CONTEXT.with_borrow_mut(|context| context.compress(bytes)),
        _ => zstd::bulk::compress(bytes, 0),
    };
    Bytes::copy_from_slice(&compressed.expect("compressing into memory cannot fail"))
}

/// Stops after `max_bytes` bytes, whatever the input claims.
pub fn decompress(bytes: &[u8], max_bytes: usize) -> std::io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    zstd::Decoder::with_buffer(bytes)?
        .take(max_bytes as u64)
        .read_to_end(&mut plain)?;
    Ok(plain)
}
