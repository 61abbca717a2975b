//! Works, their revisions and their rollouts as the API shows them.

use std::cmp::Ordering;

use towline_common::model::states::{AssignmentState, HELD, StageState, WorkState};
use towline_proto::v1::{self, WorkSpec};

use super::{holds::work_hold_views, metadata::metadata_view};
use crate::{
    fleet::{
        model::{assignment_state::StateCounts, fleet::Fleet, rollout_index::Category},
        records::{Key, Revision, Work},
        rollout::snapshot::RolloutSnapshot,
        status::{rollout::rollout_condition, work::work_condition},
    },
    hints::message_text,
};

/// Without manifests, overrides and chart.
pub(crate) fn work_view(fleet: &Fleet, key: &Key, work: &Work) -> v1::Work {
    let condition = work_condition(fleet, key, work);
    let snapshot = RolloutSnapshot::of(fleet, key, work);
    let holds = work_hold_views(fleet, key);
    let mut message = message_text(condition.message);
    let waits = matches!(
        condition.state,
        WorkState::Progressing | WorkState::Deleting
    );
    if let Some(first) = holds.first().filter(|_| waits) {
        let lead = if condition.reason == HELD {
            ","
        } else {
            "; held"
        };
        message += &format!("{lead} by {}", first.message);
    }
    let mut clusters = counts_view(fleet.state_counts(key));
    // A rollout that is frozen gives no cluster the turn at which it would be found held.
    if let Some(frozen) = snapshot.as_ref().filter(|it| it.is_frozen) {
        let waiting = frozen.total.of(Category::Waiting);
        clusters.held = clusters.pending.min(clusters.held + waiting);
    }
    let status = v1::WorkStatus {
        holds,
        state: condition.state.to_string(),
        reason: condition.reason.into(),
        message,
        revision: work.latest.number,
        digest: work.latest.digest.to_string(),
        objects: work.latest.objects,
        clusters: Some(clusters),
        rollout: snapshot.as_ref().map(rollout_view),
        chart: chart_title(&work.latest),
    };
    v1::Work {
        metadata: work_metadata_view(key, work),
        spec: Some(WorkSpec::clone(&work.spec)),
        status: Some(status),
    }
}

pub(crate) fn work_metadata_view(key: &Key, work: &Work) -> Option<v1::Metadata> {
    let owner = work.owner.as_ref().map(|owner| owner.name.clone());
    Some(v1::Metadata {
        owner: owner.unwrap_or_default(),
        ..metadata_view(key, &work.meta)?
    })
}

fn chart_title(revision: &Revision) -> String {
    let title = revision.chart().map(|chart| chart.title.clone());
    title.unwrap_or_default()
}

fn counts_view(counts: StateCounts) -> v1::AssignmentCounts {
    v1::AssignmentCounts {
        targets: counts.targets(),
        pending: counts.of(AssignmentState::Pending),
        progressing: counts.of(AssignmentState::Progressing),
        healthy: counts.of(AssignmentState::Healthy),
        failed: counts.of(AssignmentState::Failed),
        diverged: counts.of(AssignmentState::Diverged),
        deleting: counts.of(AssignmentState::Deleting),
        unknown: counts.of(AssignmentState::Unknown),
        degraded: counts.of(AssignmentState::Degraded),
        held: counts.held,
        healthy_before: counts.healthy_before,
    }
}

fn rollout_view(snapshot: &RolloutSnapshot<'_>) -> v1::RolloutStatus {
    let condition = rollout_condition(snapshot);
    let stages = 0..snapshot.config.stages.len();
    v1::RolloutStatus {
        state: condition.state.to_string(),
        message: condition.message,
        last_good_revision: snapshot.state.last_good.unwrap_or_default(),
        stages: stages.map(|index| stage_view(snapshot, index)).collect(),
        paused: snapshot.state.paused,
        held_by_silence: snapshot.is_held_by_silence(),
        needs_attention: snapshot.needs_attention(),
    }
}

fn stage_view(snapshot: &RolloutSnapshot<'_>, index: usize) -> v1::StageStatus {
    let stage = &snapshot.config.stages[index];
    let counts = snapshot.counts[index];
    let soak_end = snapshot.soak_end().filter(|_| index == snapshot.current);
    let soaks = snapshot.soak_start().is_some();
    let state = match index.cmp(&snapshot.current) {
        Ordering::Less => StageState::Passed,
        Ordering::Greater => StageState::Pending,
        Ordering::Equal if snapshot.state.stopped().is_some() => StageState::Halted,
        Ordering::Equal if snapshot.awaits_approval() => StageState::AwaitingApproval,
        Ordering::Equal if soaks => StageState::Soaking,
        Ordering::Equal => StageState::Progressing,
    };
    v1::StageStatus {
        name: stage.name.into(),
        state: state.to_string(),
        clusters: counts.all(),
        waiting: counts.of(Category::Waiting),
        deferred: counts.silent() + counts.held(),
        held: counts.held(),
        in_flight: counts.of(Category::InFlight) + counts.undecided(),
        healthy: counts.of(Category::Healthy),
        failed: counts.failed(),
        min_healthy: stage.needs(counts.all()),
        soak_end_time: soak_end.map(Into::into),
    }
}

pub(crate) fn revision_views(work: &Work) -> Vec<v1::Revision> {
    let view = |revision: &Revision| v1::Revision {
        number: revision.number,
        digest: revision.digest.to_string(),
        objects: revision.objects,
        create_time: Some(revision.created.into()),
        author: revision.author.clone(),
        outcome: revision
            .outcome
            .unwrap_or_else(|| work.latest_outcome())
            .to_string(),
        note: revision.note.clone(),
        message: revision.message.clone(),
        chart: chart_title(revision),
    };
    work.revisions().map(view).collect()
}
