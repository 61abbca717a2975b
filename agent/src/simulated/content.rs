//! Opened bundles, which the agents of a process share.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    manifest::ObjectId,
};

/// Bytes that have passed the check against a digest once would pass it again.
static CONTENTS: LazyLock<Shared<Arrival, Content>> = LazyLock::new(Shared::new);
/// The bundles of a Work that is rendered for each cluster mostly name the same objects.
static OBJECT_LISTS: LazyLock<Shared<u64, Vec<Object>>> = LazyLock::new(Shared::new);
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A bundle that matches its digest.
pub(super) struct Content {
    /// Kept as the base of a delta.
    pub(super) packed: PackedBundle,
    /// Workloads first, as a real agent lists them.
    pub(super) objects: Arc<Vec<Object>>,
}

#[derive(Hash)]
pub(super) struct Object {
    pub(super) id: ObjectId,
    /// Set for workloads.
    pub(super) replicas: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct Arrival {
    digest: Digest,
    base: Option<Digest>,
    hash_of_bytes: Digest,
}

impl Content {
    /// `bytes` are a delta if there is a `base`. None if they do not make the bundle of `digest`.
    pub(super) fn open(digest: Digest, bytes: &[u8], base: Option<&Self>) -> Option<Arc<Self>> {
        let arrival = Arrival {
            digest,
            base: base.map(|base| base.packed.digest),
            hash_of_bytes: Digest::of(bytes),
        };
        if let Some(known) = CONTENTS.get(&arrival) {
            return Some(known);
        }
        let bytes = Bytes::copy_from_slice(bytes);
        let packed = match base {
            None => PackedBundle { digest, bytes },
            Some(Self { packed: base, .. }) => {
                let delta = Delta {
                    base: base.digest,
                    bytes,
                };
                delta.apply(base, digest).ok()?
            }
        };
        let objects = objects_in(&packed)?;
        let objects = OBJECT_LISTS.share(HASHER.hash_one(&objects), objects);
        Some(CONTENTS.share(arrival, Self { packed, objects }))
    }
}

/// All that a report needs of a manifest. Skipping the rest is what makes reading it cheap.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: String,
    kind: String,
    metadata: Metadata,
    spec: Option<Spec>,
}

#[derive(Deserialize, Serialize)]
struct Metadata {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Spec {
    replicas: Option<serde_json::Value>,
}

fn objects_in(packed: &PackedBundle) -> Option<Vec<Object>> {
    let spec = packed.unpack().ok()?.spec?;
    let read = |text: &String| read_object(text, &spec.default_namespace);
    let mut objects: Vec<_> = spec.manifests.iter().map(read).collect::<Option<_>>()?;
    objects.sort_by_key(|object| object.replicas.is_none());
    Some(objects)
}

fn read_object(text: &str, default_namespace: &str) -> Option<Object> {
    let manifest: Manifest = serde_json::from_str(text).ok()?;
    let head = json!({
        "apiVersion": manifest.api_version,
        "kind": manifest.kind,
        "metadata": manifest.metadata,
    });
    let id = ObjectId::of(&head, default_namespace).ok()?;
    let is_workload = id.group == "apps" && id.kind != "ControllerRevision";
    let written = manifest.spec.and_then(|spec| spec.replicas?.as_u64());
    let replicas = u32::try_from(written.unwrap_or(1)).ok()?;
    Some(Object {
        id,
        replicas: is_workload.then_some(replicas),
    })
}

/// Values that live for as long as some agent holds them.
struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> Shared<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// The value that `key` has already, or else this one.
    fn share(&self, key: K, value: V) -> Arc<V> {
        let mut values = self.0.lock();
        if let Some(known) = values.get(&key).and_then(Weak::upgrade) {
            return known;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // Room for as many again keeps the sweeps rare.
            let living = values.len();
            values.reserve(living);
        }
        let value = Arc::new(value);
        values.insert(key, Arc::downgrade(&value));
        value
    }
}
