//! The stored form of an assignment: one Work on one cluster.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use towline_common::model::{bundle::Digest, clock::Time, states::AssignmentState};
use towline_proto::v1::AssignmentStatus;

use super::{Encoded, RemovalSpec, is_default};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// When the directive last changed.
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
    /// Set if only its health rules have changed since this earlier sequence.
    #[serde(rename = "ordered_at")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ordered_at: Option<u64>,
    /// It has got health rules since its directive, and its agent cannot be told them.
    #[serde(rename = "lacks_health_rules")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lacks_health_rules: bool,
    #[serde(rename = "order")]
    pub(crate) order: Desired,
    #[serde(rename = "suspend")]
    pub(crate) suspend: bool,
    /// The cluster holds nothing from revisions that were replaced up to this sequence.
    #[serde(rename = "settled")]
    pub(crate) settled: u64,
    #[serde(rename = "report")]
    pub(crate) report: Option<Report>,
    /// Set if the content is made for this cluster. Until that is done, `order` is the one from before.
    #[serde(rename = "rendering")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rendering: Option<Arc<Rendering>>,
    /// Set if the Work has a rollout.
    #[serde(rename = "trial", default, skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<RolloutProgress>,
    /// The cluster's share of each number of replicas, where they are divided.
    #[serde(rename = "shares")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shares: Option<Arc<BTreeMap<u32, u32>>>,
    /// Set if the cluster holds the Work from a past that the store has lost. It is told nothing meanwhile.
    #[serde(rename = "divergence")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) divergence: Option<Divergence>,
    /// The earlier revision that the cluster had before this one, to which a rollback returns it.
    #[serde(rename = "previous")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) previous: Option<u32>,
    /// Set if this revision takes later ones back: the one whose content returns.
    #[serde(rename = "rollback_to")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rollback_to: Option<u32>,
    /// The same, of a rollback that was replaced before the cluster answered it.
    #[serde(rename = "missed_rollback_to")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) missed_rollback_to: Option<u32>,
    /// Its agent no longer holds the Work. No rollout moves it on until it has said what it finds on the cluster.
    #[serde(rename = "resending", default, skip_serializing_if = "is_default")]
    pub(crate) resending: bool,
    /// In a tombstone: those of the revision that the cluster ran, where a rollout had kept other ones from it.
    #[serde(rename = "running_terms")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) running_removal_spec: Option<RemovalSpec>,
    /// The placement no longer chooses the cluster, which goes on running the Work until its successor is there.
    #[serde(rename = "retained", default, skip_serializing_if = "is_default")]
    pub(crate) retained: bool,
    /// The Work has moved here, and has yet to be Healthy. Its retained copies wait for that.
    #[serde(rename = "arriving", default, skip_serializing_if = "is_default")]
    pub(crate) arriving: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Divergence {
    #[serde(rename = "Open")]
    Open,
    /// It ends when the cluster is given the latest revision, so that it never steps back to an older one.
    #[serde(rename = "Decided")]
    Decided,
}

impl Assignment {
    /// The revision that the cluster is meant to run.
    pub(crate) fn revision(&self) -> Option<u32> {
        let ordered = if let Desired::Run { revision, .. } = self.order {
            Some(revision)
        } else {
            None
        };
        self.rendering
            .as_ref()
            .map(|rendering| rendering.revision)
            .or(ordered)
    }

    pub(crate) fn digest(&self) -> Option<Digest> {
        if let Desired::Run { digest, .. } = self.order {
            Some(digest)
        } else {
            None
        }
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.retained || self.has_tombstone()
    }

    pub(in crate::fleet) fn has_tombstone(&self) -> bool {
        matches!(self.order, Desired::Remove { .. })
    }

    /// By its last report, which may be from before the cluster fell silent.
    pub(in crate::fleet) fn is_healthy(&self) -> bool {
        self.has_content()
            && self
                .valid_answer()
                .is_some_and(|report| report.state == AssignmentState::Healthy)
    }

    /// The answer, if the agent gave it under the health rules that now hold.
    pub(in crate::fleet) fn valid_answer(&self) -> Option<&Report> {
        self.answer()
            .filter(|report| !report.is_carried && !self.lacks_health_rules)
    }

    /// Its agent is to be given the order anew, with the health rules that now hold.
    pub(in crate::fleet) fn reissue_at(&mut self, sequence: u64) {
        self.sequence = sequence;
        self.ordered_at = None;
        self.lacks_health_rules = false;
    }

    pub(in crate::fleet) fn awaits_rendering(&self) -> bool {
        self.rendering
            .as_ref()
            .is_some_and(|rendering| rendering.state == RenderState::NotYet)
    }

    pub(in crate::fleet) fn render_failure(&self) -> Option<&str> {
        if let RenderState::Failed(problem) = &self.rendering.as_ref()?.state {
            Some(problem)
        } else {
            None
        }
    }

    pub(in crate::fleet) fn sent_in_place_of(&self) -> Option<u32> {
        if let Step::Sent { from, .. } = self.progress?.step {
            from
        } else {
            None
        }
    }

    pub(in crate::fleet) fn is_behind(&self) -> bool {
        self.progress
            .is_some_and(|progress| progress.step == Step::Waiting)
    }

    /// Whether `order` is the last word on the Work, with nothing newer to come.
    pub(in crate::fleet) fn is_current(&self) -> bool {
        !self.is_behind() && self.has_content()
    }

    pub(in crate::fleet) fn has_content(&self) -> bool {
        self.rendering
            .as_ref()
            .is_none_or(|rendering| rendering.state == RenderState::Done)
    }

    pub(in crate::fleet) fn waits_for_dependency(&self) -> bool {
        self.answer().is_some_and(Report::waits_for_dependency)
    }

    /// The rollback that the cluster is not known to have heard of.
    pub(in crate::fleet) fn unanswered_rollback(&self) -> Option<u32> {
        let is_unanswered = self.answer().is_none() || !self.has_content();
        self.missed_rollback_to
            .or(self.rollback_to)
            .filter(|_| is_unanswered)
    }

    /// The report on the directive as it now stands.
    pub(crate) fn answer(&self) -> Option<&Report> {
        self.report
            .as_ref()
            .filter(|report| report.sequence == self.sequence)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rendering {
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
    /// A salted hash of all that goes into the content.
    #[serde(rename = "inputs")]
    pub(crate) inputs: Digest,
    #[serde(rename = "progress")]
    pub(crate) state: RenderState,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum RenderState {
    #[serde(rename = "NotYet")]
    NotYet,
    /// It takes claims, and the cluster's agent has yet to send its first facts.
    #[serde(rename = "AwaitsClaims")]
    AwaitsClaims,
    #[serde(rename = "Done")]
    Done,
    #[serde(rename = "Failed")]
    Failed(String),
}

/// A cluster's part in a rollout.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RolloutProgress {
    #[serde(rename = "stage")]
    pub(crate) stage: u8,
    #[serde(rename = "step")]
    pub(crate) step: Step,
    /// An earlier revision that it took, that never completed, and since which it has been silent.
    #[serde(rename = "lost_with")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lost_with: Option<u32>,
}

/// The deadline runs from the sequence that a step holds.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// It has not been given the latest revision.
    #[serde(rename = "Behind")]
    Waiting,
    /// It has been, in place of `from`, but is not known to have got it.
    #[serde(rename = "Offered")]
    Sent {
        #[serde(rename = "since")]
        since: u64,
        #[serde(rename = "from")]
        from: Option<u32>,
    },
    #[serde(rename = "Trying")]
    Progressing(u64),
    /// It has been Healthy with it.
    #[serde(rename = "Proved")]
    Healthy,
    /// It missed the deadline.
    #[serde(rename = "Late")]
    TimedOut,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Desired {
    #[serde(rename = "Run")]
    Run {
        #[serde(rename = "revision")]
        revision: u32,
        #[serde(rename = "digest")]
        digest: Digest,
    },
    #[serde(rename = "Remove")]
    Remove {
        #[serde(rename = "keep_resources")]
        keep_resources: bool,
    },
    /// There is nothing to run yet. `was_told` if the agent may hold something from earlier.
    #[serde(rename = "Wait")]
    Wait {
        #[serde(rename = "was_told")]
        was_told: bool,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Of the directive that it answers.
    #[serde(rename = "sequence")]
    pub(crate) sequence: u64,
    #[serde(rename = "state")]
    pub(crate) state: AssignmentState,
    #[serde(rename = "time")]
    pub(crate) time: Time,
    #[serde(rename = "status")]
    pub(crate) status: Encoded<AssignmentStatus>,
    /// It answered the same order under other health rules.
    #[serde(rename = "is_carried", default, skip_serializing_if = "is_default")]
    pub(crate) is_carried: bool,
}

impl Report {
    pub(in crate::fleet) fn waits_for_dependency(&self) -> bool {
        self.state == AssignmentState::Pending
            && self.status.decode().reason == "WaitingForDependency"
    }
}
