//! The stored form of a Work, and what can be read from it alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use towline_common::model::{
    bundle::Digest,
    clock::{Time, parse_duration},
    names::Name,
    states::{DivideBy, RevisionOutcome, WindowPolicy, WorkState},
};
use towline_proto::v1::{self, Placement, WorkSpec};

use super::{
    assignments::Assignment,
    encoding::{as_protobuf, is_default},
    history::History,
    holds::WithheldChange,
    meta::Meta,
    revisions::Revision,
    rollouts::{LAST_STAGE, Phase, Rollout},
    schedules::Schedule,
};

/// Manifests, the clusters that they belong on, and the revisions that they have had.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Work {
    #[serde(rename = "meta")]
    pub(crate) meta: Meta,
    /// Without manifests, chart and overrides, which may hold secrets and are in the bundle.
    #[serde(rename = "spec", with = "as_protobuf")]
    pub(crate) spec: Arc<WorkSpec>,
    #[serde(rename = "latest")]
    pub(crate) latest: Revision,
    /// Oldest first.
    #[serde(rename = "earlier")]
    pub(crate) earlier: Vec<Revision>,
    #[serde(rename = "history")]
    pub(crate) history: Arc<History>,
    #[serde(rename = "deletion")]
    pub(crate) deletion: Option<DeleteRequest>,
    /// The sequence of the last apply, deletion or recovery. It overrules what agents hold from
    /// before it.
    #[serde(rename = "decided")]
    pub(crate) decided: u64,
    /// Of the latest revision.
    #[serde(rename = "rollout")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<Rollout>,
    /// Clusters whose place others have taken. They keep what they run until those are Healthy.
    #[serde(rename = "failed_over")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failed_over: BTreeSet<Name>,
    /// Clusters that a move is to, and that cannot take it yet. Its retained copies wait for them.
    #[serde(rename = "awaited", default, skip_serializing_if = "is_default")]
    pub(crate) awaited: BTreeSet<Name>,
    /// It was rebuilt from agents, and takes in further clusters that turn out to hold it.
    #[serde(rename = "rebuilt", default, skip_serializing_if = "is_default")]
    pub(crate) rebuilt: bool,
    /// It was deleted, and a cluster's own restore has brought it back. Its objects stay until it
    /// is deleted again.
    #[serde(rename = "revived", default, skip_serializing_if = "is_default")]
    pub(crate) revived: bool,
    /// The clusters that edits have lately taken it off, and when. The brake adds them up.
    #[serde(rename = "recent_losses")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recent_losses: BTreeMap<Name, Time>,
    /// The W3C trace context of the last request about it that wrote it, if that was traced.
    #[serde(rename = "traceparent")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) traceparent: Option<Arc<str>>,
    #[serde(rename = "owner", default, skip_serializing_if = "is_default")]
    pub(crate) owner: Option<Owner>,
    /// Of the document that its Source last applied, from when it lost that owner until it is
    /// edited. A Source that takes it with the same document leaves it as it is.
    #[serde(rename = "released_document")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) released_document: Option<Digest>,
    /// The last state of the latest revision that an event has told of.
    #[serde(rename = "announced", default, skip_serializing_if = "is_default")]
    pub(crate) announced: Option<WorkState>,
    /// Empty unless [`Work::is_scheduled`].
    #[serde(rename = "schedule", default, skip_serializing_if = "is_default")]
    pub(crate) schedule: Arc<Schedule>,
}

/// The Source, or the `--owner` of the apply, that manages a Work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// "source/NAME" for a Source. Any other is a DNS label.
    #[serde(rename = "name")]
    pub(crate) name: String,
    /// Of the document that a Source last applied.
    #[serde(rename = "applied", default, skip_serializing_if = "is_default")]
    pub(crate) applied: Option<Digest>,
}

impl Owner {
    const SOURCE_PREFIX: &str = "source/";

    /// The `name` under which a Source owns its Works.
    pub(crate) fn name_of_source(source: &Name) -> String {
        format!("{}{source}", Self::SOURCE_PREFIX)
    }

    /// The name of the Source, if it is one. That is in the Work's workspace.
    pub(crate) fn source(&self) -> Option<&str> {
        self.name.strip_prefix(Self::SOURCE_PREFIX)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeleteRequest {
    #[serde(rename = "keep_resources")]
    pub(crate) keep_resources: bool,
    #[serde(rename = "forced")]
    pub(crate) forced: bool,
}

impl Work {
    pub(crate) fn new(meta: Meta, spec: Arc<WorkSpec>, latest: Revision) -> Self {
        Self {
            decided: meta.version,
            meta,
            spec,
            latest,
            earlier: Vec::new(),
            history: Arc::default(),
            deletion: None,
            rollout: None,
            failed_over: BTreeSet::new(),
            awaited: BTreeSet::new(),
            rebuilt: false,
            revived: false,
            recent_losses: BTreeMap::new(),
            traceparent: None,
            owner: None,
            released_document: None,
            announced: None,
            schedule: Arc::default(),
        }
    }

    /// Stands in for a Work that the store does not have, so that tombstones can be sent for it.
    pub(crate) fn blank(meta: Meta) -> Self {
        let latest = Revision::blank(meta.created);
        Self {
            deletion: Some(DeleteRequest {
                keep_resources: false,
                forced: true,
            }),
            ..Self::new(meta, Arc::default(), latest)
        }
    }

    /// The name of the Source that owns it.
    pub(crate) fn source(&self) -> Option<&str> {
        self.owner.as_ref()?.source()
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.deletion.is_some_and(|deletion| deletion.forced)
    }

    /// It stands only for tombstones of a Work that the store has lost, and has no content.
    pub(crate) fn is_blank(&self) -> bool {
        self.latest.number == 0
    }

    pub(crate) fn revisions(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.earlier
            .iter()
            .chain([&self.latest])
            .filter(|revision| revision.number > 0)
    }

    pub(crate) fn revision(&self, number: u32) -> Option<&Revision> {
        self.revisions()
            .rev()
            .find(|revision| revision.number == number)
    }

    /// Puts the parts of the spec that no revision covers around a revision's content.
    pub(crate) fn spec_with(&self, content: WorkSpec) -> WorkSpec {
        let WorkSpec {
            placement,
            rollout,
            suspend,
            ..
        } = &*self.spec;
        WorkSpec {
            placement: placement.clone(),
            rollout: rollout.clone(),
            suspend: *suspend,
            ..content
        }
    }

    /// What an undo goes back to, unless it is told: other content that completed, and has not
    /// halted since.
    pub(crate) fn undo_target(&self) -> Option<&Revision> {
        let mut ruled_out = BTreeSet::from([self.latest.digest]);
        for revision in self.earlier.iter().rev() {
            if revision.has_stopped() {
                ruled_out.insert(revision.digest);
            } else if revision.has_completed() && !ruled_out.contains(&revision.digest) {
                return Some(revision);
            }
        }
        None
    }

    pub(crate) fn latest_outcome(&self) -> RevisionOutcome {
        if let Some(outcome) = self.latest.outcome {
            return outcome;
        }
        match self.phase() {
            Some(Phase::Halted(_)) => RevisionOutcome::Halted,
            Some(Phase::RolledBack(_)) => RevisionOutcome::RolledBack,
            Some(Phase::Completed) => RevisionOutcome::Completed,
            None | Some(Phase::Running) => RevisionOutcome::Progressing,
        }
    }

    pub(crate) fn placement(&self) -> &Placement {
        static NOWHERE: LazyLock<Placement> = LazyLock::new(Placement::default);
        self.spec.placement.as_ref().unwrap_or(&NOWHERE)
    }

    /// Whether the placement lists the cluster. The list is sorted when the Work is applied.
    pub(crate) fn names_cluster(&self, cluster: &Name) -> bool {
        let listed = &self.placement().clusters;
        listed
            .binary_search_by(|name| name.as_str().cmp(cluster))
            .is_ok()
    }

    /// Whether two clusters may get different content from the latest revision.
    pub(crate) fn is_rendered(&self) -> bool {
        self.latest.template.is_some() || self.divides_replicas()
    }

    /// Whether any revision that is kept has a chart.
    pub(crate) fn has_charts(&self) -> bool {
        self.revisions().any(|revision| revision.chart().is_some())
    }

    pub(crate) fn divides_replicas(&self) -> bool {
        self.placement().divide_replicas.is_some()
    }

    pub(crate) fn divides_by(&self) -> Option<DivideBy> {
        let division = self.placement().divide_replicas.as_ref()?;
        Some(division.by.parse().unwrap_or(DivideBy::Weights))
    }

    /// Whether a cluster must say that it has room before it gets any of the Work.
    pub(crate) fn asks_for_room(&self) -> bool {
        let placement = self.placement();
        placement.fit
            || self
                .divides_by()
                .is_some_and(|by| by != DivideBy::Weights || !placement.prefer.is_empty())
    }

    /// Whether every cluster that it is allowed on, and fits, gets it.
    pub(crate) fn goes_everywhere(&self) -> bool {
        self.placement().count.is_none() && !(self.divides_replicas() && self.asks_for_room())
    }

    /// Whether the scheduler chooses its clusters, in a later commit than the one that calls for it.
    pub(crate) fn is_scheduled(&self) -> bool {
        let placement = self.placement();
        let timers = [
            &placement.reschedule_after,
            &placement.failover_unhealthy_after,
            &placement.fail_back_after,
        ];
        let has_own_shares =
            || self.divides_replicas() && self.revisions().any(|it| it.divides_by_workload);
        self.deletion.is_none()
            && (self.asks_for_room()
                || !placement.prefer.is_empty()
                || timers.iter().any(|it| !it.is_empty())
                || has_own_shares())
    }

    /// The revision that its clusters are to run in the end.
    pub(crate) fn goal_revision(&self) -> &Revision {
        let rolled_back = self
            .rollout
            .as_ref()
            .filter(|it| matches!(it.phase, Phase::RolledBack(_)));
        rolled_back
            .and_then(|it| self.revision(it.last_good?))
            .unwrap_or(&self.latest)
    }

    pub(crate) fn failover_after(&self) -> Option<Duration> {
        match self.placement().failover_after.as_str() {
            "" => None,
            text => parse_duration(text).ok(),
        }
    }

    /// Whether the passing of time can change anything about it.
    pub(crate) fn is_timed(&self) -> bool {
        self.rollout.is_some() || self.failover_after().is_some()
    }

    /// A rollout that has stopped stays so even if the spec no longer asks for one.
    pub(crate) fn rollout_spec(&self) -> &v1::Rollout {
        static AT_ONCE: LazyLock<v1::Rollout> = LazyLock::new(v1::Rollout::default);
        self.spec.rollout.as_ref().unwrap_or(&AT_ONCE)
    }

    pub(crate) fn ignores_windows(&self) -> bool {
        self.rollout_spec().windows.parse() == Ok(WindowPolicy::Ignore)
    }

    pub(crate) fn phase(&self) -> Option<&Phase> {
        self.rollout.as_ref().map(|rollout| &rollout.phase)
    }

    pub(crate) fn is_rolling_out(&self) -> bool {
        matches!(self.phase(), Some(Phase::Running))
    }

    pub(crate) fn has_stopped_rollout(&self) -> bool {
        matches!(self.phase(), Some(Phase::Halted(_) | Phase::RolledBack(_)))
    }

    /// For a cluster that took the latest revision: what it ran before that or, if it is new, the
    /// last good one.
    pub(crate) fn rollback_target(&self, assignment: &Assignment) -> Option<&Revision> {
        let known = [
            assignment.previous,
            assignment.sent_in_place_of(),
            self.rollout.as_ref()?.last_good,
        ];
        known
            .into_iter()
            .flatten()
            .find_map(|number| self.revision(number))
    }

    /// Where a cluster that still has a revision that was rolled back is to go.
    pub(crate) fn rolled_back_to(&self, assignment: &Assignment) -> Option<u32> {
        let is_rolled_back = matches!(self.phase(), Some(Phase::RolledBack(_)));
        if !is_rolled_back || assignment.revision() != Some(self.latest.number) {
            return None;
        }
        self.rollback_target(assignment)
            .map(|revision| revision.number)
    }

    /// Empty without a rollout.
    pub(crate) fn stage_name(&self, assignment: &Assignment) -> &str {
        let Some(progress) = assignment.progress else {
            return "";
        };
        let stage = self.rollout_spec().stages.get(usize::from(progress.stage));
        stage.map_or(LAST_STAGE, |stage| &stage.name)
    }

    /// Whether a copy is as good as it will get: Healthy at the latest revision or, once that has
    /// stopped, at its own.
    pub(crate) fn has_arrived(&self, assignment: &Assignment) -> bool {
        assignment.is_healthy()
            && assignment.withheld_change() != Some(WithheldChange::Rendering)
            && (self.has_stopped_rollout() || !assignment.is_behind())
    }
}
