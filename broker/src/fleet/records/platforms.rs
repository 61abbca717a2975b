//! The stored form of a platform: a Kubernetes version and the APIs that are served with it. Many
//! clusters have the same, so it is a record of its own, named by its hash.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::OnceLock,
};

use prost::Message;
use serde::{Deserialize, Serialize};
use towline_common::model::{bundle::Digest, manifest::split_api_version};
use towline_proto::v1::{ClusterFacts, ServedApi};

use super::encoding::Encoded;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Platform {
    #[serde(rename = "kubernetes_version")]
    pub(crate) kubernetes_version: String,
    /// Only its `apis` are set.
    #[serde(rename = "apis")]
    apis: Encoded<ClusterFacts>,
    /// Worked out when a chart first needs them.
    #[serde(skip)]
    api_hashes: OnceLock<Box<[ApiHash]>>,
    /// Sorted. Worked out when the scheduler first needs them.
    #[serde(skip)]
    kind_hashes: OnceLock<Box<[u64]>>,
}

/// Stands for one API version and its kinds.
#[derive(Clone)]
pub(crate) struct ApiHash {
    pub(crate) group: Box<str>,
    pub(crate) hash: Digest,
}

impl Platform {
    pub(crate) fn new(kubernetes_version: String, apis: Vec<ServedApi>) -> Self {
        let apis = ClusterFacts {
            apis,
            ..ClusterFacts::default()
        };
        Self {
            kubernetes_version,
            apis: Encoded::new(&apis),
            api_hashes: OnceLock::new(),
            kind_hashes: OnceLock::new(),
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        let apis = Digest::of(&self.apis.0);
        Digest::of(&[&apis.0, self.kubernetes_version.as_bytes()].concat())
    }

    pub(crate) fn apis(&self) -> Vec<ServedApi> {
        self.apis.decode().apis
    }

    /// The agent has found out both the version and the APIs.
    pub(crate) fn is_complete(&self) -> bool {
        !self.kubernetes_version.is_empty() && !self.apis.0.is_empty()
    }

    /// An API whose kinds are not known is taken to have any.
    pub(crate) fn serves(&self, api_version: &str, kind: &str) -> bool {
        let hash = |api: &str, kind: &str| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((api, kind))
        };
        let hashes = self.kind_hashes.get_or_init(|| {
            let mut hashes = Vec::new();
            for ServedApi {
                group_version,
                kinds,
            } in self.apis()
            {
                hashes.extend(kinds.iter().map(|kind| hash(&group_version, kind)));
                hashes.extend(kinds.is_empty().then(|| hash(&group_version, "")));
            }
            hashes.sort_unstable();
            hashes.into()
        });
        [kind, ""]
            .iter()
            .any(|kind| hashes.binary_search(&hash(api_version, kind)).is_ok())
    }

    pub(crate) fn api_hashes(&self) -> &[ApiHash] {
        let hash = |api: &ServedApi| ApiHash {
            group: split_api_version(&api.group_version).0.into(),
            hash: Digest::of(&api.encode_to_vec()),
        };
        self.api_hashes
            .get_or_init(|| self.apis().iter().map(hash).collect())
    }
}
