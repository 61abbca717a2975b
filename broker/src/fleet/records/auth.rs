//! The stored form of workspaces, tokens and revoked identities.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_common::model::{
    clock::Time,
    names::{Labels, Name},
    states::Role,
};
use towline_proto::v1::HealthRule;

use super::encoding::{each_as_protobuf, is_default};

/// A tenant: its Works, clusters and tokens are hidden from all others.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Workspace {
    #[serde(rename = "uid")]
    pub(crate) uid: String,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "salt")]
    pub(crate) salt: [u8; 16],
    #[serde(rename = "health_rules")]
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        with = "each_as_protobuf"
    )]
    pub(crate) health_rules: Vec<HealthRule>,
    #[serde(rename = "vars", default, skip_serializing_if = "is_default")]
    pub(crate) vars: BTreeMap<String, String>,
    /// None is the default.
    #[serde(rename = "kept_revisions", default, skip_serializing_if = "is_default")]
    pub(crate) kept_revisions: Option<u32>,
}

impl Workspace {
    /// How many of a Work's newest revisions are kept, the latest among them.
    pub(crate) fn revisions_to_keep(&self) -> u32 {
        self.kept_revisions.unwrap_or(10)
    }
}

/// A workspace's secrets. They are a record of their own, which is encrypted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkspaceSecrets(pub(crate) BTreeMap<String, String>);

/// Of a token's secret, only a hash is kept.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    /// None for the broker's admin.
    #[serde(rename = "workspace")]
    pub(crate) workspace: Option<Name>,
    #[serde(rename = "hash")]
    pub(crate) hash: String,
    #[serde(rename = "created")]
    pub(crate) created: Time,
    #[serde(rename = "expires")]
    pub(crate) expires: Option<Time>,
    #[serde(rename = "creator")]
    pub(crate) creator: String,
    #[serde(rename = "grant")]
    pub(crate) grant: Grant,
}

impl Token {
    pub(crate) fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|expiry| expiry <= now)
    }
}

/// What a token allows: a user to call the API, or a cluster to join.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Grant {
    #[serde(rename = "Access")]
    Access {
        #[serde(rename = "user")]
        user: String,
        #[serde(rename = "role")]
        role: Role,
    },
    #[serde(rename = "Join")]
    Join(JoinGrant),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinGrant {
    #[serde(rename = "cluster")]
    pub(crate) cluster: Option<Name>,
    #[serde(rename = "replace")]
    pub(crate) replace: bool,
    #[serde(rename = "labels")]
    pub(crate) labels: Labels,
    #[serde(rename = "manual_approval")]
    pub(crate) manual_approval: bool,
    #[serde(rename = "uses")]
    pub(crate) uses: u32,
    #[serde(rename = "used")]
    pub(crate) used: u32,
    /// Hashes of the keys whose requests were denied, so that their retries spend nothing.
    #[serde(rename = "denied")]
    pub(crate) denied: BTreeSet<String>,
}

/// Tells a certificate that was revoked from one that this store has never heard of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revocation {
    #[serde(rename = "time")]
    pub(crate) time: Time,
    #[serde(rename = "replaced")]
    pub(crate) replaced: bool,
}
