//! The stored form of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    names::{Account, Labels, Name},
    states::{Capability, TaintEffect},
};
use towline_proto::v1::ClusterFacts;

use super::{Encoded, Meta, is_default};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) meta: Meta,
    pub(crate) member: Option<Member>,
    /// Waits for approval, to join or to replace the member.
    pub(crate) applicant: Option<Applicant>,
    /// Set in a guest's record, which has no member and no link of its own.
    pub(crate) share: Option<Share>,
    /// Its tombstones are being waited for.
    pub(crate) removing: bool,
    pub(crate) link: Link,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) settings: Settings,
    /// By Work: what its agent holds from a past that the store has lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) strays: BTreeMap<Name, Stray>,
}

/// What operators say of a cluster, beside its labels and secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) taints: BTreeSet<Taint>,
    pub(crate) vars: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Taint {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) effect: TaintEffect,
}

/// A cluster's secrets. They are a record of their own, which is encrypted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vault(pub(crate) BTreeMap<String, String>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stray {
    pub(crate) sequence: u64,
    pub(crate) revision: u32,
    pub(crate) digest: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Named in its certificates.
    pub(crate) identity: String,
    pub(crate) member_uid: String,
    /// The hash of the key that it joined with, and the token: together they recognise a retry.
    /// Both are empty if it came back to a store that had lost its record.
    pub(crate) join_key: String,
    pub(crate) join_token: String,
    /// The newest CA generation that it has connected with, 0 until it has. Certificates from older ones no longer count.
    pub(crate) generation: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Applicant {
    pub(crate) member: Member,
    /// From its token. They take effect with the approval.
    pub(crate) labels: Labels,
    /// The record exists only because of this request, and goes if it is denied.
    pub(crate) made_record: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) account: Account,
    pub(crate) accepted: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    /// The fencing number of the latest session.
    pub(crate) session: u64,
    /// The latest session in which the agent caught up. It is that one's end that makes the cluster silent.
    pub(crate) confirmed: u64,
    pub(crate) connected: bool,
    /// As of the last connect or disconnect. Heartbeats do not come here.
    pub(crate) last_seen: Option<Time>,
    /// The sequence at which it last fell silent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) silent_since: u64,
    pub(crate) agent_version: String,
    pub(crate) capabilities: BTreeSet<Capability>,
    pub(crate) certificate_expiry: Option<Time>,
    pub(crate) clock_skew_seconds: i32,
    /// Why its API server is not ready, if it is not.
    pub(crate) api_problem: Option<String>,
    /// That problem is with the agent's own namespace, Lease or Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cannot_write: bool,
    pub(crate) facts: Option<Encoded<ClusterFacts>>,
    /// Those of `facts`, at hand for placement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) claims: Arc<Labels>,
    /// The id of the broker that has the latest session. Empty unless the store is shared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) broker: String,
}
