//! The stored form of a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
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

use super::{
    encoding::{Encoded, is_default},
    holds::Window,
    meta::Meta,
};

/// A cluster as one workspace knows it: the owner's record (the host), or a guest's.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cluster {
    #[serde(rename = "meta")]
    pub(crate) meta: Meta,
    #[serde(rename = "member")]
    pub(crate) member: Option<Member>,
    /// Waits for approval, to join or to replace the member.
    #[serde(rename = "applicant")]
    pub(crate) applicant: Option<Applicant>,
    /// Set in a guest's record, which has no member and no agent of its own.
    #[serde(rename = "share")]
    pub(crate) share: Option<Share>,
    /// Its tombstones are being waited for.
    #[serde(rename = "removing")]
    pub(crate) removing: bool,
    /// Blank in a guest's record. `Fleet::agent` reads the owner's in its place.
    #[serde(rename = "link")]
    pub(crate) agent: AgentStatus,
    #[serde(rename = "settings", default, skip_serializing_if = "is_default")]
    pub(crate) settings: ClusterSettings,
    /// Who last changed `settings.windows`.
    #[serde(rename = "windows_author", default, skip_serializing_if = "is_default")]
    pub(crate) windows_author: String,
    /// By Work: what its agent holds from a past that the store has lost.
    #[serde(rename = "strays", default, skip_serializing_if = "is_default")]
    pub(crate) diverged_works: BTreeMap<Name, DivergedWork>,
}

impl Cluster {
    /// It has joined or been accepted as a share, and is not being removed. Taints and silence
    /// change nothing here.
    pub(crate) fn is_active_member(&self) -> bool {
        !self.removing
            && (self.member.is_some() || self.share.as_ref().is_some_and(|share| share.accepted))
    }

    /// The member, and then whoever asks to become it.
    pub(crate) fn member_and_applicant(&self) -> impl Iterator<Item = &Member> {
        let applicant = self.applicant.as_ref().map(|applicant| &applicant.member);
        self.member.iter().chain(applicant)
    }
}

/// What users say of a cluster, beside its labels and secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterSettings {
    #[serde(rename = "taints")]
    pub(crate) taints: BTreeSet<Taint>,
    #[serde(rename = "vars")]
    pub(crate) vars: BTreeMap<String, String>,
    #[serde(rename = "windows", default, skip_serializing_if = "is_default")]
    pub(crate) windows: Vec<Window>,
    /// Quantities by resource name.
    #[serde(rename = "headroom", default, skip_serializing_if = "is_default")]
    pub(crate) headroom: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Taint {
    #[serde(rename = "key")]
    pub(crate) key: String,
    #[serde(rename = "value")]
    pub(crate) value: String,
    #[serde(rename = "effect")]
    pub(crate) effect: TaintEffect,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// A cluster's secrets. They are a record of their own, which is encrypted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterSecrets(pub(crate) BTreeMap<String, String>);

/// A revision that an agent holds, and that a restored store has lost.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct DivergedWork {
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
    #[serde(rename = "digest")]
    pub(crate) digest: Digest,
}

/// The real cluster that has joined under a record's name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Named in its certificates.
    #[serde(rename = "identity")]
    pub(crate) identity: String,
    #[serde(rename = "member_uid")]
    pub(crate) member_uid: String,
    /// The hash of the key that it joined with, and the token: together they recognise a retry.
    /// Both are empty if it came back to a store that had lost its record.
    #[serde(rename = "join_key")]
    pub(crate) join_key: String,
    #[serde(rename = "join_token")]
    pub(crate) join_token: String,
    /// The newest CA generation that it has connected with, 0 until it has. Certificates from older
    /// ones no longer count.
    #[serde(rename = "generation")]
    pub(crate) generation: u32,
}

impl Member {
    /// It came with a certificate whose record the store had lost, and not with a token.
    pub(crate) fn has_returned(&self) -> bool {
        self.join_token.is_empty()
    }
}

/// A request to join that waits for approval.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Applicant {
    #[serde(rename = "member")]
    pub(crate) member: Member,
    /// From its token. They take effect with the approval.
    #[serde(rename = "labels")]
    pub(crate) labels: Labels,
    /// The record exists only because of this request, and goes if it is denied.
    #[serde(rename = "made_record")]
    pub(crate) made_record: bool,
}

/// The terms on which a guest workspace may use a cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Share {
    #[serde(rename = "account")]
    pub(crate) account: Account,
    #[serde(rename = "accepted")]
    pub(crate) accepted: bool,
}

/// What is known of a cluster's agent and its connection.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentStatus {
    /// The fencing number of the latest session.
    #[serde(rename = "session")]
    pub(crate) session: u64,
    /// The latest session in which the agent caught up. It is that one's end that makes the cluster
    /// silent.
    #[serde(rename = "confirmed")]
    pub(crate) confirmed: u64,
    #[serde(rename = "connected")]
    pub(crate) connected: bool,
    /// As of the last connect or disconnect. Heartbeats do not come here.
    #[serde(rename = "last_seen")]
    pub(crate) last_seen: Option<Time>,
    /// The sequence at which it last fell silent.
    #[serde(rename = "silent_since")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) silent_since: u64,
    #[serde(rename = "agent_version")]
    pub(crate) agent_version: String,
    #[serde(rename = "capabilities")]
    pub(crate) capabilities: BTreeSet<Capability>,
    #[serde(rename = "certificate_expiry")]
    pub(crate) certificate_expiry: Option<Time>,
    #[serde(rename = "clock_skew_seconds")]
    pub(crate) clock_skew_seconds: i32,
    /// Why its API server is not ready, if it is not.
    #[serde(rename = "api_problem")]
    pub(crate) api_problem: Option<String>,
    /// That problem is with the agent's own namespace, Lease or Secrets.
    #[serde(rename = "cannot_write")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cannot_write: bool,
    /// Only until the migration from format 1, which kept them all here.
    #[serde(rename = "facts", default, skip_serializing_if = "Option::is_none")]
    pub(crate) unmigrated_facts: Option<Encoded<ClusterFacts>>,
    /// None until the agent has sent its first facts. Decisions read only this and the claims, so
    /// the other facts are in no record.
    #[serde(rename = "platform", default, skip_serializing_if = "Option::is_none")]
    pub(crate) platform: Option<Digest>,
    #[serde(rename = "claims", default, skip_serializing_if = "is_default")]
    pub(crate) claims: Arc<Labels>,
    /// The id of the broker that has the latest session. Empty unless the store is shared.
    #[serde(rename = "broker", default, skip_serializing_if = "is_default")]
    pub(crate) broker: String,
}
