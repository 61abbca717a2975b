//! The stored form of a rollout, and of each cluster's progress through it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towline_common::model::states::AssignmentState;

use super::encoding::is_default;

/// The name of the last stage, which has the clusters that no other takes.
pub(crate) const LAST_STAGE: &str = "rest";

/// How far the latest revision has got. Stages go by name, as their list may be edited on the way.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollout {
    #[serde(rename = "phase")]
    pub(crate) phase: Phase,
    #[serde(rename = "paused")]
    pub(crate) paused: bool,
    /// The last revision that completed before this one.
    #[serde(rename = "last_good")]
    pub(crate) last_good: Option<u32>,
    #[serde(rename = "passed")]
    pub(crate) passed: BTreeSet<String>,
    #[serde(rename = "approved")]
    pub(crate) approved: BTreeSet<String>,
    /// The stage that soaks, and the sequence at which that began.
    #[serde(rename = "soaking")]
    pub(crate) soaking: Option<(String, u64)>,
    /// The soak is over, and the stage's clusters have been asked to report again.
    #[serde(rename = "confirming", default, skip_serializing_if = "is_default")]
    pub(crate) confirming: bool,
    /// During the soak a check has gone without an answer, or repair was stopped. The soak starts
    /// over when that has ended.
    #[serde(rename = "unchecked", default, skip_serializing_if = "is_default")]
    pub(crate) unchecked: bool,
    /// Failures that somebody has resumed past.
    #[serde(rename = "tolerated")]
    pub(crate) tolerated: u32,
    /// Clusters that fell silent with the revision, and that somebody has promoted past.
    #[serde(rename = "excused", default, skip_serializing_if = "is_default")]
    pub(crate) excused: u32,
    /// It skips soaks and approvals.
    #[serde(rename = "urgent", default, skip_serializing_if = "is_default")]
    pub(crate) urgent: bool,
}

impl Rollout {
    /// Why it has halted or was rolled back, if it has or was.
    pub(crate) fn stopped(&self) -> Option<&str> {
        if let Phase::Halted(why) | Phase::RolledBack(why) = &self.phase {
            Some(why)
        } else {
            None
        }
    }

    pub(crate) fn pass(&mut self, stage: String) {
        self.passed.insert(stage);
        self.stop_soak();
    }

    pub(crate) fn stop(&mut self, phase: Phase) {
        self.phase = phase;
        self.stop_soak();
    }

    pub(crate) fn stop_soak(&mut self) {
        self.soaking = None;
        self.confirming = false;
        self.unchecked = false;
    }
}

/// Whether a rollout goes on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    #[serde(rename = "Running")]
    Running,
    /// These two say why.
    #[serde(rename = "Halted")]
    Halted(String),
    #[serde(rename = "RolledBack")]
    RolledBack(String),
    #[serde(rename = "Completed")]
    Completed,
}

/// Where one cluster is in a rollout.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RolloutProgress {
    /// An index into the spec's stages. One past them is the last stage.
    #[serde(rename = "stage")]
    pub(crate) stage: u8,
    #[serde(rename = "step")]
    pub(crate) step: Step,
    /// An earlier revision that it took, that never completed, and since which it has been silent.
    #[serde(rename = "lost_with")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lost_with: Option<u32>,
}

impl RolloutProgress {
    /// After the agent has reported `state` on the latest revision, which is recorded at
    /// `sequence`.
    pub(crate) fn on_report(&mut self, state: AssignmentState, rollout: &Rollout, sequence: u64) {
        self.step = match self.step {
            _ if state == AssignmentState::Healthy => Step::WasHealthy,
            Step::Sent { since, .. } => Step::Progressing(since),
            // Once the rollout is over, a cluster's later troubles are not the revision's.
            Step::WasHealthy if rollout.phase == Phase::Running => Step::Progressing(sequence),
            step => step,
        }
    }

    /// The last revision that the cluster is known to have taken in a rollout, if it was given
    /// `running`.
    pub(crate) fn last_taken(self, running: Option<u32>) -> Option<u32> {
        match self.step {
            Step::Progressing(_) | Step::WasHealthy | Step::TimedOut => running,
            Step::Waiting | Step::Sent { .. } => self.lost_with,
        }
    }

    pub(crate) fn restart_deadline(&mut self, sequence: u64) {
        if let Step::Progressing(since) | Step::Sent { since, .. } = &mut self.step {
            *since = sequence;
        }
    }
}

/// How far one cluster has got with the latest revision.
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
    /// It has been Healthy with the revision, whatever it has reported since.
    #[serde(rename = "Proved")]
    WasHealthy,
    /// It missed the deadline.
    #[serde(rename = "Late")]
    TimedOut,
}
