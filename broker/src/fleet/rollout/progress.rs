//! One cluster's progress through a rollout, and the revision that it runs meanwhile.

use towline_common::model::states::AssignmentState;

use super::{config::stage_of, snapshot::RolloutSnapshot};
use crate::fleet::{
    assignment::{
        content::point_at_revision,
        issue::{Notify, issue},
        withheld_change::is_urgent_undo,
    },
    hold::barrier::Barrier,
    model::{assignment_state::Connectivity, fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Cluster, Key, Phase, RolloutProgress, Step, Work},
};

/// Sets a cluster's progress in the rollout, and returns the revision that it is to run for now.
pub(crate) fn update_progress(
    fleet: &Fleet,
    key: &AssignmentKey,
    next: &mut Assignment,
    work: &Work,
    cluster: &Cluster,
) -> Option<u32> {
    let latest = Some(work.latest.number);
    let running = next.revision();
    let rollback_target = work.rolled_back_to(next);
    let old = next.progress.take();
    let Some(rollout) = &work.rollout else {
        return latest;
    };
    let stage = stage_of(work.rollout_spec(), &cluster.meta.labels);
    let connectivity = fleet.connectivity(&key.cluster);
    let is_healthy = next
        .answer()
        .is_some_and(|report| report.state == AssignmentState::Healthy);
    let is_rolled_back = matches!(rollout.phase, Phase::RolledBack(_));
    let is_at_rest = next.rollback_to.is_some() || connectivity != Connectivity::Silent;
    let while_waiting = |running| revision_while_waiting(fleet, key, work, stage, running);
    let (step, revision) = match old.map_or(Step::Waiting, |old| old.step) {
        _ if rollback_target.is_some() => (Step::Waiting, rollback_target),
        Step::Waiting if running == latest && is_healthy => (Step::WasHealthy, latest),
        Step::Waiting if running == latest => (Step::Progressing(fleet.sequence), latest),
        step if running == latest => (step, latest),
        // It has gone back already, or never took the revision.
        Step::Waiting if is_rolled_back && is_at_rest => {
            (Step::Waiting, running.or(rollout.last_good))
        }
        // It never got the revision that has now been superseded, and need not.
        Step::Sent { from, .. } => (Step::Waiting, while_waiting(from)),
        _ => (Step::Waiting, while_waiting(running)),
    };
    // A later revision may well have whatever cut the cluster off. An undo does not.
    let is_lost =
        step == Step::Waiting && work.latest.restores.is_none() && connectivity != Connectivity::Up;
    let last_taken = old.and_then(|old| old.last_taken(running));
    let lost_with = last_taken.filter(|taken| is_lost && Some(*taken) > rollout.last_good);
    next.progress = Some(RolloutProgress {
        stage,
        step,
        lost_with,
    });
    revision
}

/// A cluster whose turn is about to come is left as it is. Any other is brought up to the last good
/// revision.
fn revision_while_waiting(
    fleet: &Fleet,
    key: &AssignmentKey,
    work: &Work,
    stage: u8,
    running: Option<u32>,
) -> Option<u32> {
    let last_good = work.rollout.as_ref().and_then(|rollout| rollout.last_good);
    let is_next = || {
        let snapshot = RolloutSnapshot::of(fleet, &key.work_key(), work);
        snapshot.is_some_and(|snapshot| snapshot.is_open_to(stage))
    };
    if running >= last_good || is_next() {
        running
    } else {
        last_good
    }
}

/// Whoever calls this for a new revision has asked whether a hold forbids it.
pub(crate) fn set_step(
    tx: &mut Tx,
    key: &AssignmentKey,
    work: &Work,
    step: Step,
    revision: Option<u32>,
) {
    let mut next = Assignment::clone(&tx.assignments[key]);
    if let Some(progress) = &mut next.progress {
        progress.step = step;
        progress.lost_with = None;
    }
    if revision != next.revision() {
        next.urgent = is_urgent_undo(work, &next, revision);
        point_at_revision(tx, key, &mut next, work, revision);
    }
    issue(tx, key, next, Notify::IfChanged);
}

/// A cluster that fell silent with a revision on its way has come back. It goes on if the revision
/// arrived, and else waits for a new turn.
pub(crate) fn resolve_sent(
    tx: &mut Tx,
    key: &AssignmentKey,
    assignment: &Assignment,
    was_received: bool,
) {
    let Some(progress) = assignment.progress else {
        return;
    };
    let Step::Sent { from, .. } = progress.step else {
        return;
    };
    if assignment.resending {
        return;
    }
    let Some(work) = tx.works.get(&key.work_key()).cloned() else {
        return;
    };
    if was_received && assignment.is_current() {
        let step = Step::Progressing(tx.sequence);
        set_step(tx, key, &work, step, assignment.revision());
    } else {
        let is_free = Barrier::at(tx, key, &work, tx.now).is_absent();
        let revision = match &assignment.pin {
            Some(pin) => Some(pin.revision),
            None if is_free => revision_while_waiting(tx, key, &work, progress.stage, from),
            None => from,
        };
        set_step(tx, key, &work, Step::Waiting, revision);
    }
}

/// A Work has stopped waiting on a cluster, and those that wait for it there must allow it time to
/// start.
pub(crate) fn restart_deadlines_of_dependents(tx: &mut Tx, key: &AssignmentKey) {
    let fleet = Fleet::clone(tx);
    let depends_on_it = |work: &&Key| {
        work.workspace == key.cluster.workspace
            && fleet.works[*work]
                .latest
                .dependencies
                .contains_key(&key.work)
    };
    for work in fleet.timed.iter().filter(depends_on_it) {
        let dependent = AssignmentKey::new(work, &key.cluster.name);
        if let Some(assignment) = fleet.assignments.get(&dependent)
            && assignment.waits_for_dependency()
        {
            let mut next = Assignment::clone(assignment);
            if let Some(progress) = &mut next.progress {
                progress.restart_deadline(tx.sequence);
            }
            issue(tx, &dependent, next, Notify::IfChanged);
        }
    }
}
