//! Tells which objects a bundle lacks, in four bytes for each that it has.

use bytes::Bytes;
use serde::Deserialize;

use super::ObjectId;
use crate::model::crypto::sha256;

type Hash = [u8; 4];

/// The sorted hashes of objects' kinds and names, as `Chunk.object_hashes` has them.
#[derive(Clone)]
pub struct ObjectHashes(pub Bytes);

#[derive(Deserialize)]
struct Named {
    kind: String,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

fn hash(kind: &str, name: &str) -> Hash {
    let [first, second, third, fourth, ..] = sha256(format!("{kind}/{name}").as_bytes());
    [first, second, third, fourth]
}

impl ObjectHashes {
    /// Each manifest is one object, in JSON.
    pub fn of(manifests: &[String]) -> Result<Self, serde_json::Error> {
        let mut hashes = Vec::new();
        for manifest in manifests {
            let object: Named = serde_json::from_str(manifest)?;
            hashes.push(hash(&object.kind, &object.metadata.name));
        }
        hashes.sort_unstable();
        hashes.dedup();
        Ok(Self(hashes.into_flattened().into()))
    }

    /// False only if the object is certainly not among them.
    pub fn may_include(&self, id: &ObjectId) -> bool {
        let (hashes, _) = self.0.as_chunks();
        hashes.binary_search(&hash(&id.kind, &id.name)).is_ok()
    }
}
