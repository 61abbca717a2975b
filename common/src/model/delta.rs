//! A bundle written as its differences from another: a zstd frame whose prefix is the other's
//! encoding.

use std::io::{self, Read, Write};

use bytes::Bytes;

use super::bundle::{BundleError, Digest, MAX_BUNDLE_BYTES, PackedBundle, compress};

/// A smaller bundle goes whole, as a delta would save less than it costs to make.
pub const MIN_BYTES_FOR_DELTA: usize = 4 << 10;
/// zstd's least.
const MIN_WINDOW_LOG: u32 = 10;

/// It may hold Secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Delta {
    /// The bundle without which it cannot be read.
    pub base: Digest,
    pub bytes: Bytes,
}

/// The window must reach from the end of one bundle back to the start of the other.
fn window_log(bytes: usize) -> u32 {
    bytes.next_power_of_two().ilog2().max(MIN_WINDOW_LOG)
}

impl Delta {
    /// None unless it is under half the size of `target`.
    pub fn between(
        base: &PackedBundle,
        target: &PackedBundle,
    ) -> Result<Option<Self>, BundleError> {
        if target.bytes.len() < MIN_BYTES_FOR_DELTA {
            return Ok(None);
        }
        let bytes = encode(&base.encoding()?, &target.encoding()?)?;
        let is_worthwhile = bytes.len() < target.bytes.len() / 2;
        Ok(is_worthwhile.then(|| Self {
            base: base.digest,
            bytes: Bytes::copy_from_slice(&bytes),
        }))
    }

    /// Makes the bundle with this `digest` again.
    pub fn apply(&self, base: &PackedBundle, digest: Digest) -> Result<PackedBundle, BundleError> {
        let encoded = decode(&base.encoding()?, &self.bytes)?;
        if Digest::of(&encoded) != digest {
            return Err(BundleError::Mismatch);
        }
        Ok(PackedBundle {
            digest,
            bytes: compress(&encoded),
        })
    }
}

fn encode(base: &[u8], target: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), 0, base)?;
    encoder.set_pledged_src_size(Some(target.len() as u64))?;
    encoder.window_log(window_log(base.len() + target.len()))?;
    // The usual tables index only the last part of a large prefix.
    encoder.long_distance_matching(true)?;
    encoder.write_all(target)?;
    encoder.finish()
}

/// Stops at the size of the largest bundle, whatever the input claims.
fn decode(base: &[u8], delta: &[u8]) -> io::Result<Vec<u8>> {
    let mut decoder = zstd::Decoder::with_ref_prefix(delta, base)?;
    decoder.window_log_max(window_log(2 * MAX_BUNDLE_BYTES))?;
    let mut encoded = Vec::new();
    decoder
        .take(MAX_BUNDLE_BYTES as u64)
        .read_to_end(&mut encoded)?;
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::{Bundle, WorkSpec};

    use super::*;

    /// Lines that do not compress well, and are the same for the same seed.
    fn lines(seed: u8, count: u32) -> Vec<String> {
        let line = |index: u32| Digest::of(&[&[seed][..], &index.to_le_bytes()].concat());
        (0..count).map(|index| line(index).to_string()).collect()
    }

    fn pack(lines: &[String]) -> PackedBundle {
        let manifests = lines.chunks(5000).map(|lines| lines.join("\n"));
        PackedBundle::new(&Bundle {
            spec: Some(WorkSpec {
                manifests: manifests.collect(),
                ..WorkSpec::default()
            }),
            ..Bundle::default()
        })
    }

    #[test]
    fn a_changed_line_costs_little_wherever_it_is_and_however_large_the_bundle() {
        for count in [500, 30_000, 200_000] {
            let old = lines(0, count);
            let base = pack(&old);
            for index in [0, old.len() / 2, old.len() - 1] {
                let mut new = old.clone();
                new[index] = "another line, of another length".into();
                let target = pack(&new);
                let delta = Delta::between(&base, &target).unwrap().unwrap();
                assert!(delta.bytes.len() < 4000, "{count}: {}", delta.bytes.len());
                let made = delta.apply(&base, target.digest).unwrap();
                assert_eq!(made.encoding().unwrap(), target.encoding().unwrap());
            }
        }
    }

    #[test]
    fn there_is_none_for_a_small_or_an_unrelated_bundle() {
        let small = pack(&lines(0, 10));
        assert!(Delta::between(&small, &small).unwrap().is_none());
        let base = pack(&lines(0, 1000));
        let unrelated = pack(&lines(1, 1000));
        assert!(Delta::between(&base, &unrelated).unwrap().is_none());
    }

    #[test]
    fn another_base_or_damaged_bytes_give_an_error() {
        let base = pack(&lines(0, 1000));
        let target = pack(&lines(0, 1001));
        let delta = Delta::between(&base, &target).unwrap().unwrap();
        assert!(delta.apply(&pack(&lines(1, 1000)), target.digest).is_err());
        let cut = Delta {
            base: delta.base,
            bytes: delta.bytes.slice(..delta.bytes.len() / 2),
        };
        assert!(cut.apply(&base, target.digest).is_err());
    }
}
