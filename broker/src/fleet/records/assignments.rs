//! The stored form of an assignment: one Work on one cluster.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    names::Name,
    states::{AssignmentState, HELD},
};
use towline_proto::v1::{AssignmentStatus, Soak};

use super::{
    charts::{ClusterChart, RunningChart},
    encoding::{Encoded, is_default},
    holds::{Pin, Withheld, WithheldChange, WithheldDirective},
    removal::RemovalSpec,
    rollouts::{RolloutProgress, Step},
    schedules::{Allotment, Reservation},
};

/// A cluster's share of each number of replicas. None unless they are divided.
pub(crate) type Shares = Option<Arc<BTreeMap<u32, u32>>>;

/// What one cluster is to do about one Work, and what its agent last said of it.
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
    pub(crate) desired: Desired,
    #[serde(rename = "suspend")]
    pub(crate) suspend: bool,
    /// The cluster holds nothing from revisions that were replaced up to this sequence.
    #[serde(rename = "settled")]
    pub(crate) pruned_through: u64,
    #[serde(rename = "report")]
    pub(crate) report: Option<Report>,
    /// Set if the content is made for this cluster. Until that is done, the desired state is the
    /// one from before.
    #[serde(rename = "rendering")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rendering: Option<Arc<Rendering>>,
    /// Set if the Work has a rollout.
    #[serde(rename = "trial", default, skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<RolloutProgress>,
    /// The cluster's share of each number of replicas, where they are divided.
    #[serde(rename = "shares")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shares: Shares,
    /// The cluster's weight, where replicas are divided.
    #[serde(rename = "weight", default, skip_serializing_if = "Option::is_none")]
    pub(crate) weight: Option<u32>,
    /// Set if the cluster holds the Work from a past that the store has lost. It is told nothing
    /// meanwhile.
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
    /// Its agent no longer holds the Work. No rollout moves it on until it has said what it finds
    /// on the cluster.
    #[serde(rename = "resending", default, skip_serializing_if = "is_default")]
    pub(crate) resending: bool,
    /// In a tombstone: that of the revision that the cluster ran, where a rollout had kept a
    /// different one from it.
    #[serde(rename = "running_terms")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) running_removal_spec: Option<RemovalSpec>,
    /// The placement no longer chooses the cluster, which goes on running the Work until its
    /// successor is there.
    #[serde(rename = "retained", default, skip_serializing_if = "is_default")]
    pub(crate) retained: bool,
    /// The Work has moved here, and has yet to be Healthy. Its retained copies wait for that.
    #[serde(rename = "arriving", default, skip_serializing_if = "is_default")]
    pub(crate) arriving: bool,
    /// Set once a chart has been rendered for the cluster.
    #[serde(rename = "chart", default, skip_serializing_if = "Option::is_none")]
    pub(crate) chart: Option<Arc<ClusterChart>>,
    #[serde(rename = "pin", default, skip_serializing_if = "Option::is_none")]
    pub(crate) pin: Option<Arc<Pin>>,
    #[serde(rename = "withheld", default, skip_serializing_if = "Option::is_none")]
    pub(crate) withheld: Option<Arc<Withheld>>,
    /// Its last change is a rollback or an urgent undo, which passes a closed window.
    #[serde(rename = "urgent", default, skip_serializing_if = "is_default")]
    pub(crate) urgent: bool,
    /// It has been Healthy in this desired state. [`Self::has_been_healthy`] also serves format 1.
    #[serde(rename = "was_healthy", default, skip_serializing_if = "is_default")]
    pub(crate) was_healthy: bool,
    /// The checks that its agent is to make.
    #[serde(rename = "soak", default, skip_serializing_if = "Option::is_none")]
    pub(crate) soak: Option<Encoded<Soak>>,
    /// The `checks` of the report in which one was breached, and a `message` about it.
    #[serde(rename = "breach", default, skip_serializing_if = "Option::is_none")]
    pub(crate) breach: Option<Encoded<AssignmentStatus>>,
    /// The rendered bundle that the agent had before this one, until it has this one. A delta is
    /// made from it.
    #[serde(
        rename = "delta_base",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub(crate) delta_base: Option<Arc<Digest>>,
    /// Set only under [`Work::is_scheduled`](super::Work::is_scheduled).
    #[serde(rename = "allotment", default, skip_serializing_if = "Option::is_none")]
    pub(crate) allotment: Option<Arc<Allotment>>,
}

impl Assignment {
    pub(crate) fn new(sequence: u64, desired: Desired) -> Self {
        Self {
            sequence,
            ordered_at: None,
            lacks_health_rules: false,
            desired,
            suspend: false,
            pruned_through: sequence,
            report: None,
            rendering: None,
            progress: None,
            shares: None,
            weight: None,
            divergence: None,
            previous: None,
            rollback_to: None,
            missed_rollback_to: None,
            resending: false,
            running_removal_spec: None,
            retained: false,
            arriving: false,
            chart: None,
            pin: None,
            withheld: None,
            urgent: false,
            was_healthy: false,
            soak: None,
            breach: None,
            delta_base: None,
            allotment: None,
        }
    }

    /// The revision that the cluster is meant to run, even if its content is still being rendered.
    pub(crate) fn revision(&self) -> Option<u32> {
        match &self.rendering {
            Some(rendering) => Some(rendering.revision),
            None => self.desired.revision(),
        }
    }

    pub(crate) fn digest(&self) -> Option<Digest> {
        if let Desired::Run { digest, .. } = self.desired {
            Some(digest)
        } else {
            None
        }
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.retained || self.has_tombstone()
    }

    pub(crate) fn has_tombstone(&self) -> bool {
        matches!(self.desired, Desired::Remove { .. })
    }

    /// By its last report, which may be from before the cluster fell silent.
    pub(crate) fn is_healthy(&self) -> bool {
        self.has_content()
            && self.breach.is_none()
            && self
                .valid_answer()
                .is_some_and(|report| report.state == AssignmentState::Healthy)
    }

    /// The answer, if the agent gave it under the health rules that now hold.
    pub(crate) fn valid_answer(&self) -> Option<&Report> {
        self.answer()
            .filter(|report| !report.is_carried && !self.lacks_health_rules)
    }

    /// Its agent is to be given the directive anew, with the health rules that now hold.
    pub(crate) fn reissue_at(&mut self, sequence: u64) {
        self.sequence = sequence;
        self.ordered_at = None;
        self.lacks_health_rules = false;
    }

    /// Those that must stay in the store for it.
    pub(crate) fn bundles(&self) -> impl Iterator<Item = Digest> {
        let outputs = self.chart.iter().flat_map(|chart| &chart.outputs);
        let objects = self.report.as_ref().and_then(|report| report.objects);
        outputs
            .map(|output| output.bundle)
            .chain(self.digest())
            .chain(self.delta_base.as_deref().copied())
            .chain(objects)
    }

    pub(crate) fn running_chart(&self) -> Option<&RunningChart> {
        self.chart.as_ref()?.running.as_ref()
    }

    pub(crate) fn render_state(&self) -> Option<&RenderState> {
        self.rendering.as_ref().map(|rendering| &rendering.state)
    }

    /// Does nothing unless its content is made for the cluster.
    pub(crate) fn set_render_state(&mut self, state: RenderState) {
        if let Some(rendering) = &mut self.rendering {
            Arc::make_mut(rendering).state = state;
        }
    }

    pub(crate) fn awaits_rendering(&self) -> bool {
        self.render_state() == Some(&RenderState::NotYet)
    }

    pub(crate) fn awaits_share(&self) -> bool {
        self.render_state() == Some(&RenderState::AwaitsShare)
    }

    pub(crate) fn reservation(&self) -> Option<Reservation> {
        self.allotment.as_ref()?.reservation
    }

    /// It will be rendered again, though its inputs stay the same.
    pub(crate) fn is_render_stalled(&self) -> bool {
        matches!(
            self.render_state(),
            Some(
                RenderState::AwaitsCluster
                    | RenderState::AwaitsDependency(_)
                    | RenderState::Retrying(_)
            )
        )
    }

    pub(crate) fn render_failure(&self) -> Option<&str> {
        self.render_state()?.failure()
    }

    pub(crate) fn sent_in_place_of(&self) -> Option<u32> {
        if let Step::Sent { from, .. } = self.progress?.step {
            from
        } else {
            None
        }
    }

    /// A rollout has not given it the latest revision yet: [`Step::Waiting`].
    pub(crate) fn awaits_turn(&self) -> bool {
        self.progress
            .is_some_and(|progress| progress.step == Step::Waiting)
    }

    /// A rollout or a hold keeps from it the revision that it is to have in the end.
    pub(crate) fn is_behind(&self) -> bool {
        self.awaits_turn() || self.withheld_change() == Some(WithheldChange::Revision)
    }

    /// Whether the desired state is the last word on the Work, with no other revision to come.
    pub(crate) fn is_current(&self) -> bool {
        !self.is_behind() && self.has_content()
    }

    pub(crate) fn withheld_change(&self) -> Option<WithheldChange> {
        self.withheld.as_ref()?.change
    }

    pub(crate) fn withheld_directive(&self) -> Option<WithheldDirective> {
        self.withheld.as_ref()?.directive
    }

    /// A hold keeps its directive from the agent.
    pub(crate) fn is_unsent(&self) -> bool {
        matches!(
            self.withheld_directive(),
            Some(WithheldDirective::Unsent { .. })
        )
    }

    /// A mark that says nothing any more is dropped.
    pub(crate) fn edit_withheld(&mut self, edit: impl FnOnce(&mut Withheld)) {
        let mut withheld = self.withheld.as_deref().cloned().unwrap_or_default();
        edit(&mut withheld);
        let says_something = withheld.change.is_some() || withheld.directive.is_some();
        self.withheld = says_something.then(|| Arc::new(withheld));
    }

    /// While an urgent change is being rendered, the directive is still the one from before it.
    pub(crate) fn has_urgent_directive(&self) -> bool {
        self.urgent && self.desired.revision() == self.revision()
    }

    pub(crate) fn has_been_healthy(&self) -> bool {
        let answered = self.answer().map(|report| report.state);
        self.was_healthy || answered == Some(AssignmentState::Healthy)
    }

    /// Whether the cluster has begun on the content that it is to run, by its last report.
    pub(crate) fn has_started(&self) -> bool {
        let (Some(digest), Some(report)) = (self.digest(), &self.report) else {
            return false;
        };
        let is_under_way = !matches!(
            report.state,
            AssignmentState::Pending | AssignmentState::Diverged
        );
        self.was_healthy || is_under_way && report.status.decode().digest == digest.to_string()
    }

    /// Like [`Self::is_healthy`], also of what it runs while its directive is withheld.
    pub(crate) fn runs_well(&self) -> bool {
        let reported = self.report.as_ref().map(|report| report.state);
        let is_withheld = self.withheld_directive().is_some();
        self.is_healthy() || is_withheld && reported == Some(AssignmentState::Healthy)
    }

    /// What it runs was Healthy, and its last report says that it is broken.
    pub(crate) fn has_broken(&self) -> bool {
        if self.withheld_directive().is_some() {
            let state = self.report.as_ref().map(|report| report.state);
            return state == Some(AssignmentState::Degraded);
        }
        let state = self.valid_answer().map(|report| report.state);
        self.was_healthy
            && matches!(
                state,
                Some(AssignmentState::Degraded | AssignmentState::Failed)
            )
    }

    pub(crate) fn has_content(&self) -> bool {
        self.rendering
            .as_ref()
            .is_none_or(|rendering| rendering.state == RenderState::Done)
    }

    pub(crate) fn waits_for_dependency(&self) -> bool {
        self.render_awaits_dependency() || self.answer().is_some_and(Report::waits_for_dependency)
    }

    /// It is the broker that waits, and not the agent.
    pub(crate) fn render_awaits_dependency(&self) -> bool {
        matches!(self.render_state(), Some(RenderState::AwaitsDependency(_)))
    }

    /// The rollback that the cluster is not known to have heard of.
    pub(crate) fn unanswered_rollback(&self) -> Option<u32> {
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

    /// It has been given a rollout's revision, and has not been Healthy with it.
    pub(crate) fn has_yet_to_become_healthy(&self) -> bool {
        self.progress
            .is_some_and(|progress| !matches!(progress.step, Step::Waiting | Step::WasHealthy))
    }
}

/// Whether anybody has said what is to happen to a revision that the store has lost.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Divergence {
    #[serde(rename = "Open")]
    Open,
    /// It ends when the cluster is given the latest revision, so that it never steps back to an
    /// older one.
    #[serde(rename = "Decided")]
    Decided,
}

/// The making of one cluster's own content from a revision.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rendering {
    #[serde(rename = "revision")]
    pub(crate) revision: u32,
    /// A salted hash of all that goes into the content.
    #[serde(rename = "inputs")]
    pub(crate) inputs: Digest,
    #[serde(rename = "progress")]
    pub(crate) state: RenderState,
    /// The sequence of the change that asked for it, if all that this change asked of the cluster
    /// must reach it together. Zero otherwise, and once it has been tried.
    #[serde(rename = "change", default, skip_serializing_if = "is_default")]
    pub(crate) change: u64,
    /// It may prune most of what the cluster has.
    #[serde(rename = "confirmed", default, skip_serializing_if = "is_default")]
    pub(crate) confirmed: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum RenderState {
    #[serde(rename = "NotYet")]
    NotYet,
    /// It takes claims or has a chart, and the cluster's agent has yet to send its first facts.
    #[serde(rename = "AwaitsClaims")]
    AwaitsClaims,
    /// The scheduler has yet to divide the revision's replicas.
    #[serde(rename = "AwaitsShare")]
    AwaitsShare,
    #[serde(rename = "Done")]
    Done,
    #[serde(rename = "Failed")]
    Failed(String),
    /// It has failed in a way that may pass, such as over what a `lookup` found.
    #[serde(rename = "Retrying")]
    Retrying(String),
    /// It would prune most of what the cluster has, and nobody has confirmed that.
    #[serde(rename = "Held")]
    Held(String),
    /// The chart needs an answer that the cluster has not given.
    #[serde(rename = "AwaitsCluster")]
    AwaitsCluster,
    /// The chart reads the cluster, where this Work has yet to be Healthy.
    #[serde(rename = "AwaitsDependency")]
    AwaitsDependency(Name),
}

impl RenderState {
    pub(crate) fn failure(&self) -> Option<&str> {
        match self {
            Self::Failed(problem) | Self::Retrying(problem) | Self::Held(problem) => Some(problem),
            _ => None,
        }
    }
}

/// What the cluster is to do with the Work.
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

impl Desired {
    /// There is nothing to run, and the agent has never been told anything.
    pub(crate) const UNSENT: Self = Self::Wait { was_told: false };

    pub(crate) fn revision(self) -> Option<u32> {
        match self {
            Self::Run { revision, .. } => Some(revision),
            Self::Remove { .. } | Self::Wait { .. } => None,
        }
    }
}

/// What an agent said of an assignment.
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
    /// Set if `status` lacks its list of objects, which no decision reads. That is stored as a
    /// bundle is, once for all the clusters that report the same.
    #[serde(rename = "objects", default, skip_serializing_if = "Option::is_none")]
    pub(crate) objects: Option<Digest>,
    /// It answered the same desired state under other health rules.
    #[serde(rename = "is_carried", default, skip_serializing_if = "is_default")]
    pub(crate) is_carried: bool,
}

impl Report {
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        self.status == other.status && self.objects == other.objects
    }

    pub(crate) fn waits_for_dependency(&self) -> bool {
        self.state == AssignmentState::Pending
            && self.status.decode().reason == "WaitingForDependency"
    }

    /// The agent has the change, and a freeze or a closed window keeps it from starting.
    pub(crate) fn is_held(&self) -> bool {
        self.state != AssignmentState::Healthy && self.status.decode().reason == HELD
    }
}
