//! An agent's message, made ready for a decision. The session does that, so that the writer spends
//! no time on what it does not read.

use std::{mem, sync::Arc};

use prost::Message;
use towline_common::model::{bundle::Digest, names::Labels, states::AssignmentState};
use towline_proto::v1::{AssignmentStatus, ClusterFacts};

use crate::fleet::{
    assignment::redaction::{has_secrets, redact_status},
    model::fleet::Fleet,
    records::{AgentStatus, Encoded, Key, Platform},
};

/// A list of objects up to this size stays in its report, as storing it apart would cost more.
const MAX_INLINE_OBJECTS_BYTES: usize = 256;

/// One message of an agent, already checked against the limits.
#[derive(Default)]
pub(crate) struct StatusUpdate {
    /// None if the message does not say, and `Some(None)` if the API server is ready.
    pub(crate) api_problem: Option<Option<String>>,
    /// Counts with `api_problem`.
    pub(crate) cannot_write: bool,
    pub(crate) facts: Option<DecisiveFacts>,
    pub(crate) clock_skew_seconds: Option<i32>,
    /// The agent has reported on all that it holds.
    pub(crate) caught_up: bool,
    pub(crate) works: Vec<WorkUpdate>,
}

impl StatusUpdate {
    pub(crate) fn is_empty(&self) -> bool {
        self.api_problem.is_none()
            && self.facts.is_none()
            && self.clock_skew_seconds.is_none()
            && !self.caught_up
            && self.works.is_empty()
    }
}

/// The facts that no decision reads: nodes, resources, the endpoint and warnings. They are in no
/// record.
pub(crate) struct ObservedFacts {
    /// The owner's record.
    pub(crate) cluster: Key,
    /// The session that reported them. They never replace those of a later one.
    pub(crate) session: u64,
    pub(crate) facts: ClusterFacts,
}

/// The facts that decisions read.
pub(crate) struct DecisiveFacts {
    pub(super) digest: Digest,
    pub(super) platform: Platform,
    pub(super) claims: Labels,
}

impl DecisiveFacts {
    /// Leaves the others in `facts`.
    pub(crate) fn take_from(facts: &mut ClusterFacts) -> Self {
        let version = mem::take(&mut facts.kubernetes_version);
        let platform = Platform::new(version, mem::take(&mut facts.apis));
        Self {
            digest: platform.digest(),
            platform,
            claims: mem::take(&mut facts.claims),
        }
    }

    pub(crate) fn differ_from(&self, agent: &AgentStatus) -> bool {
        agent.platform != Some(self.digest) || self.claims != *agent.claims
    }

    /// Returns the platform, which must be added to the fleet.
    pub(super) fn put_in(self, agent: &mut AgentStatus) -> (Digest, Platform) {
        agent.platform = Some(self.digest);
        if self.claims != *agent.claims {
            agent.claims = Arc::new(self.claims);
        }
        (self.digest, self.platform)
    }
}

/// An agent's answer to the directive with this `sequence`.
pub(crate) struct WorkUpdate {
    pub(crate) work: Key,
    pub(crate) sequence: u64,
    pub(crate) state: AssignmentState,
    pub(crate) status: ReportedStatus,
    /// A tombstone has been carried out.
    pub(crate) removed: bool,
}

/// A status with its secrets hidden, and a long list of objects set apart.
pub(crate) struct ReportedStatus {
    pub(super) summary: Encoded<AssignmentStatus>,
    pub(super) objects: Option<ObjectList>,
    /// It has a `last_repair`. Most reports are stored without being decoded.
    pub(super) has_repair: bool,
}

/// An `AssignmentStatus` with only its `objects`.
pub(super) struct ObjectList {
    pub(super) digest: Digest,
    pub(super) encoded: Vec<u8>,
}

impl ReportedStatus {
    /// `cluster` is the record in the Work's workspace. An agent can only quote a secret that this
    /// broker has sent it, so `fleet` need not be the latest.
    pub(crate) fn new(fleet: &Fleet, cluster: &Key, mut status: AssignmentStatus) -> Self {
        if has_secrets(fleet, cluster) {
            redact_status(fleet, cluster, &mut status);
        }
        let list = AssignmentStatus {
            objects: mem::take(&mut status.objects),
            ..AssignmentStatus::default()
        };
        let encoded = list.encode_to_vec();
        let mut objects = None;
        if encoded.len() > MAX_INLINE_OBJECTS_BYTES {
            let digest = Digest::of(&encoded);
            objects = Some(ObjectList { digest, encoded });
        } else {
            status.objects = list.objects;
        }
        Self {
            has_repair: status.last_repair.is_some(),
            summary: Encoded::new(&status),
            objects,
        }
    }
}
