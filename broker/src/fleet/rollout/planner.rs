//! The next action of a rollout, as a function of the fleet and the time.

use std::collections::BTreeSet;

use towline_common::model::names::Name;

use super::{config::OnFailure, snapshot::RolloutSnapshot};
use crate::fleet::{
    model::{
        fleet::Fleet,
        rollout_index::{Category, StageCounts},
        stopwatch::Stopwatch,
    },
    records::{Key, Phase, Step, Work},
};

/// One step of a rollout. A `Name` is a cluster's, and a `String` a stage's.
pub(crate) enum RolloutAction {
    /// The cluster gets the latest revision, or is deferred if it is held.
    Start(Name),
    /// The cluster has missed the deadline.
    Expire(Name),
    /// The cluster waits for a dependency's own rollout, so its deadline starts again.
    Extend(Name),
    StartSoak(String),
    StopSoak,
    /// A check gets no answer, or repair is stopped, so the soak so far proves nothing.
    SpoilSoak,
    /// The soak of this stage is over, and its clusters are to say that they are still Healthy.
    Confirm(u8),
    Pass(String),
    Complete,
    Halt,
    RollBack,
}

pub(crate) fn next_rollout_action(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    stopwatch: &Stopwatch,
) -> Option<RolloutAction> {
    if work.spec.suspend {
        return None;
    }
    let snapshot = RolloutSnapshot::of(fleet, key, work)?;
    let RolloutSnapshot {
        config,
        state,
        total,
        ..
    } = &snapshot;

    if let Some((oldest, cluster)) = fleet.rollout_index.queue(key, Category::InFlight).next()
        && stopwatch.has_run_out(oldest.since, config.deadline)
    {
        if awaits_dependency(fleet, key, cluster) {
            return Some(RolloutAction::Extend(cluster.clone()));
        }
        return Some(RolloutAction::Expire(cluster.clone()));
    }
    if state.stopped().is_some() {
        return None;
    }
    let allowed_failures = config.max_failures.of(total.all()).max(state.tolerated);
    if state.phase == Phase::Running && total.failed() > allowed_failures {
        if config.on_failure == OnFailure::Rollback && can_roll_back(fleet, key, work) {
            return Some(RolloutAction::RollBack);
        }
        return Some(RolloutAction::Halt);
    }

    let mut in_flight = total.of(Category::InFlight);
    if stopwatch.agents_may_be_reconnecting() {
        in_flight += total.of(Category::SentSilent);
    }
    if let Some((next, cluster)) = fleet.rollout_index.queue(key, Category::Waiting).next()
        && snapshot.is_open_to(next.stage)
        && in_flight < config.max_concurrent.of(total.all())
        && !snapshot.stands_still()
        && !snapshot.is_held_by_silence()
    {
        return Some(RolloutAction::Start(cluster.clone()));
    }
    end_of_stage(&snapshot, stopwatch)
}

/// The action that takes the current stage towards passing, or the rollout to its end.
fn end_of_stage(snapshot: &RolloutSnapshot<'_>, stopwatch: &Stopwatch) -> Option<RolloutAction> {
    let RolloutSnapshot { state, total, .. } = snapshot;
    let must_wait = |counts: &StageCounts| {
        snapshot.stands_still() || (stopwatch.agents_may_be_reconnecting() && counts.silent() > 0)
    };
    let Some((stage, counts)) = snapshot.stage() else {
        let has_healthy = total.is_settled() && total.of(Category::Healthy) > 0;
        let is_done = state.phase == Phase::Running && has_healthy && !snapshot.is_mostly_held();
        return (is_done && !must_wait(total)).then_some(RolloutAction::Complete);
    };
    let undecided = counts.undecided();
    let has_enough = counts.of(Category::Healthy) + undecided >= stage.needs(counts.all());
    let is_ready =
        has_enough && undecided == 0 && counts.is_settled() && !snapshot.awaits_approval();
    let is_blind = counts.of(Category::Unchecked) > 0 || snapshot.is_repair_stopped;
    match snapshot.soak_start() {
        Some(_) if !has_enough => Some(RolloutAction::StopSoak),
        Some(_) if is_blind && !state.unchecked => Some(RolloutAction::SpoilSoak),
        _ if !is_ready || is_blind => None,
        Some(_) if state.unchecked => Some(RolloutAction::StartSoak(stage.name.into())),
        None if !stage.soak.is_zero() => Some(RolloutAction::StartSoak(stage.name.into())),
        Some(since) if !state.confirming => (stopwatch.since(since) >= stage.soak)
            .then_some(RolloutAction::Confirm(snapshot.current as u8)),
        _ => (!must_wait(&counts) && snapshot.silenced().is_none())
            .then(|| RolloutAction::Pass(stage.name.into())),
    }
}

/// Whether the rollout of a dependency, or of one of theirs, has yet to get through a cluster, as
/// it has deadlines of its own; or whether a hold keeps that dependency back there.
fn awaits_dependency(fleet: &Fleet, key: &Key, cluster: &Name) -> bool {
    let mut pending = vec![key.clone()];
    let mut seen = BTreeSet::from([&key.name]);
    while let Some(next) = pending.pop() {
        let Some(work) = fleet.works.get(&next) else {
            continue;
        };
        let Some(assignment) = fleet.assignment(&next, cluster) else {
            continue;
        };
        let is_on_its_way = assignment
            .progress
            .is_some_and(|progress| !matches!(progress.step, Step::WasHealthy | Step::TimedOut));
        let is_held = assignment.withheld.is_some();
        let agent_waits = assignment.waits_for_dependency() && assignment.is_current();
        if agent_waits || assignment.render_awaits_dependency() {
            for name in work.latest.dependencies.keys() {
                if seen.insert(name) {
                    pending.push(key.beside(name));
                }
            }
        } else if next != *key && (work.is_rolling_out() && is_on_its_way || is_held) {
            return true;
        }
    }
    false
}

/// Whether some cluster has something to go back to. An undo never goes back to the halt that it
/// was to end.
fn can_roll_back(fleet: &Fleet, key: &Key, work: &Work) -> bool {
    let targets: Vec<_> = fleet
        .work_assignments(key)
        .map(|(_, assignment)| assignment)
        .filter(|it| !it.is_leaving() && it.revision() == Some(work.latest.number))
        .filter_map(|assignment| work.rollback_target(assignment))
        .collect();
    let returns_to_halt =
        work.latest.restores.is_some() && targets.iter().any(|revision| revision.has_stopped());
    !targets.is_empty() && !returns_to_halt
}
