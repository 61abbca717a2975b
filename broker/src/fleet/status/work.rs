//! The state of a Work, and the reason for it.

use towline_common::model::{
    names::Name,
    states::{AssignmentState, HELD, RolloutState, WorkState},
    text::{count, list_some},
};

use super::rollout::{NO_TARGETS, RolloutCondition, rollout_condition};
use crate::fleet::{
    model::{
        assignment_state::StateCounts,
        fleet::Fleet,
        message::{Condition, Hint, Message},
    },
    records::{Key, Phase, Work},
    rollout::snapshot::RolloutSnapshot,
};

/// A Work takes the first state that fits.
pub(crate) fn work_condition(fleet: &Fleet, key: &Key, work: &Work) -> Condition<WorkState> {
    let counts = fleet.state_counts(key);
    if let Some(condition) = deleting_condition(key, work, counts) {
        return condition;
    }
    let snapshot = RolloutSnapshot::of(fleet, key, work);
    let rollout = snapshot.as_ref().map(rollout_condition);
    failed_condition(key, counts, rollout.as_ref())
        .or_else(|| degraded_condition(key, counts))
        .or_else(|| pending_condition(fleet, key, work, counts))
        .unwrap_or_else(|| placed_condition(work, counts, rollout))
}

fn of_targets(number: u32, counts: StateCounts) -> String {
    format!("{number} of {}", count(counts.targets(), "cluster"))
}

fn deleting_condition(key: &Key, work: &Work, counts: StateCounts) -> Option<Condition<WorkState>> {
    let clusters = || count(counts.of(AssignmentState::Deleting), "cluster");
    if work.revived {
        let text = format!(
            "it was deleted, and a restore of their own has brought it back on {}",
            clusters()
        );
        let hint = Hint::DeleteRevivedWork {
            work: key.name.clone(),
        };
        let message = Message::with_hint(text, hint);
        Some(Condition::new(WorkState::Deleting, "Revived", message))
    } else if work.deletion.is_some() {
        let message = format!("waiting for {} to confirm the removal", clusters());
        Some(Condition::new(WorkState::Deleting, "Deleting", message))
    } else {
        None
    }
}

fn failed_condition(
    key: &Key,
    counts: StateCounts,
    rollout: Option<&RolloutCondition>,
) -> Option<Condition<WorkState>> {
    let failure = |reason, message: Message| Condition::new(WorkState::Failed, reason, message);
    if let Some(RolloutCondition { state, message }) = rollout {
        match state {
            RolloutState::Halted => return Some(failure("RolloutHalted", message.as_str().into())),
            RolloutState::RolledBack => {
                return Some(failure("RolledBack", message.as_str().into()));
            }
            _ => {}
        }
    }
    let failed = counts.of(AssignmentState::Failed) + counts.of(AssignmentState::Diverged);
    if failed == 0 {
        return None;
    }
    let text = format!("failed or diverged on {}", of_targets(failed, counts));
    let hint = Hint::FindCauseOfFailure {
        work: key.name.clone(),
    };
    Some(failure("AssignmentFailed", Message::with_hint(text, hint)))
}

fn degraded_condition(key: &Key, counts: StateCounts) -> Option<Condition<WorkState>> {
    let degraded = counts.of(AssignmentState::Degraded);
    if degraded == 0 {
        return None;
    }
    let text = format!("no longer Healthy on {}", of_targets(degraded, counts));
    let hint = Hint::FindCauseOfFailure {
        work: key.name.clone(),
    };
    let message = Message::with_hint(text, hint);
    Some(Condition::new(
        WorkState::Degraded,
        "AssignmentDegraded",
        message,
    ))
}

/// For a Work that has less than its placement asks for, or is yet to be scheduled.
fn pending_condition(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    counts: StateCounts,
) -> Option<Condition<WorkState>> {
    let pending = |reason, message: String| Condition::new(WorkState::Pending, reason, message);
    let placement = work.placement();
    let targets = counts.targets();
    if work.schedule.due.is_some() {
        let message = "the broker is choosing its clusters";
        return Some(Condition::new(
            WorkState::Progressing,
            "Scheduling",
            message,
        ));
    }
    if let Some(shortfall) = work
        .schedule
        .shortfall
        .as_ref()
        .filter(|it| it.has_prospects)
    {
        return Some(pending("InsufficientCapacity", shortfall.message.clone()));
    }
    if let Some(wanted) = placement.count
        && (1..wanted).contains(&targets)
    {
        let message = format!("placement.count is {wanted}, and only {targets} qualify");
        return Some(pending("TooFewClusters", message));
    }
    if placement.count.is_none() && placement.clusters.len() > targets as usize {
        let has_joined = |name: &str| {
            let Ok(name) = Name::cluster(name) else {
                return false;
            };
            let cluster = fleet.clusters.get(&key.beside(&name));
            cluster.is_some_and(|cluster| cluster.is_active_member())
        };
        let missing = list_some(placement.clusters.iter().filter(|name| !has_joined(name)));
        if !missing.is_empty() {
            let message = format!("named in the placement, but not joined: {missing}");
            return Some(pending("ClusterMissing", message));
        }
    }
    (targets == 0).then(|| pending("NoTargets", NO_TARGETS.into()))
}

/// For a Work that has its clusters, and has failed on none.
fn placed_condition(
    work: &Work,
    counts: StateCounts,
    rollout: Option<RolloutCondition>,
) -> Condition<WorkState> {
    let progressing =
        |reason, message: String| Condition::new(WorkState::Progressing, reason, message);
    let behind = counts.of(AssignmentState::Pending) + counts.of(AssignmentState::Progressing);
    if behind > 0 {
        let message = format!("not yet Healthy on {}", of_targets(behind, counts));
        let is_busy = rollout.as_ref().is_some_and(|rollout| {
            !matches!(
                rollout.state,
                RolloutState::Progressing | RolloutState::Completed
            )
        });
        return match rollout {
            _ if work.spec.suspend => progressing("Suspended", message),
            _ if behind == counts.held && !is_busy => {
                progressing(HELD, format!("held on {}", of_targets(behind, counts)))
            }
            Some(rollout) if rollout.state != RolloutState::Completed => progressing(
                rollout.state.as_str(),
                format!("{message}; {}", rollout.message),
            ),
            _ => progressing("Progressing", message),
        };
    }
    let silent = counts.of(AssignmentState::Unknown);
    if silent > 0 {
        let message = format!("no word from {}", of_targets(silent, counts));
        return Condition::new(WorkState::Unknown, "ClusterSilent", message);
    }
    match rollout {
        // A rollout that is still under way may yet take the revision back.
        Some(rollout) if work.is_rolling_out() => {
            progressing(rollout.state.as_str(), rollout.message)
        }
        _ => Condition::new(WorkState::Healthy, "", ""),
    }
}

/// Whether the latest revision's rollout is over or, without one, it is Healthy wherever it has
/// been heard of, and no hold keeps it back.
pub(crate) fn latest_has_completed(fleet: &Fleet, key: &Key, work: &Work) -> bool {
    if let Some(rollout) = &work.rollout {
        return rollout.phase == Phase::Completed;
    }
    let counts = fleet.state_counts(key);
    let healthy = counts.of(AssignmentState::Healthy);
    let deferred = counts.of(AssignmentState::Unknown) + counts.held;
    if healthy == 0 || work.schedule.held_back.is_some() || healthy + deferred != counts.targets() {
        return false;
    }
    // Silence does not clear what a cluster has said against it.
    fleet
        .work_assignments(key)
        .filter(|(_, assignment)| !assignment.is_leaving() && assignment.withheld.is_none())
        .filter_map(|(_, assignment)| assignment.answer())
        .all(|answer| answer.state == AssignmentState::Healthy)
}
