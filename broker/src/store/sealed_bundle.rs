//! Turns a bundle into what a database keeps, and back: zstd, sealed with its digest.

use bytes::Bytes;
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
};

use super::{
    cipher::Cipher,
    error::{Corruption, StoreError},
};

/// A delta starts with a skippable frame of zstd that holds its base's digest. This is that frame's
/// magic number and length. No whole bundle starts so.
const DELTA_HEADER: [u8; 8] = [0x50, 0x2a, 0x4d, 0x18, 32, 0, 0, 0];

pub(super) enum StoredBundle {
    Whole(PackedBundle),
    Delta(Delta),
}

pub(super) fn seal_whole(bundle: &PackedBundle, cipher: &Cipher) -> Vec<u8> {
    cipher.seal(&bundle.digest.0, &bundle.bytes)
}

pub(super) fn seal_delta(digest: &Digest, delta: &Delta, cipher: &Cipher) -> Vec<u8> {
    let plain = [&DELTA_HEADER[..], &delta.base.0, &delta.bytes].concat();
    cipher.seal(&digest.0, &plain)
}

pub(super) fn open(
    digest: Digest,
    sealed: Vec<u8>,
    cipher: &Cipher,
) -> Result<StoredBundle, StoreError> {
    let plain = cipher.open(&digest.0, sealed);
    let bytes = Bytes::from(plain.ok_or(Corruption::Bundle(digest))?);
    let Some(rest) = bytes.strip_prefix(&DELTA_HEADER) else {
        return Ok(StoredBundle::Whole(PackedBundle { digest, bytes }));
    };
    let (base, frame) = rest.split_first_chunk().ok_or(Corruption::Bundle(digest))?;
    Ok(StoredBundle::Delta(Delta {
        base: Digest(*base),
        bytes: bytes.slice_ref(frame),
    }))
}
