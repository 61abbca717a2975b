//! Carries out the planner's actions.

use towline_common::model::text::{count, list_some};

use super::{
    planner::{RolloutAction, next_rollout_action},
    progress::set_step,
    soaks::{Breaches, follow_soak},
    turn::take_turn,
};
use crate::fleet::{
    assignment::{
        issue::{Notify, issue},
        status::{explain_override, shown_override},
    },
    model::{event::Event, fleet::Fleet, rollout_index::Category, tx::Tx},
    records::{Assignment, AssignmentKey, Key, Phase, Rollout, Step, Work},
};

/// Why a rollout got no further.
#[derive(PartialEq)]
pub(crate) enum Advanced {
    /// Nothing more is due.
    Idle,
    /// It has just halted or rolled back. Its Work must be placed again, which gives each cluster
    /// the revision that it is to stay at.
    Stopped,
}

pub(crate) fn advance_until_stop(tx: &mut Tx, key: &Key) -> Advanced {
    while let Some(work) = tx.works.get(key).cloned()
        && let Some(action) = next_rollout_action(tx, key, &work, &tx.stopwatch)
    {
        let stops = matches!(action, RolloutAction::Halt | RolloutAction::RollBack);
        carry_out(tx, key, &work, action);
        if stops {
            return Advanced::Stopped;
        }
    }
    Advanced::Idle
}

fn carry_out(tx: &mut Tx, key: &Key, work: &Work, action: RolloutAction) {
    let sequence = tx.sequence;
    let revision = work.latest.number;
    match action {
        RolloutAction::Start(cluster) => take_turn(tx, &AssignmentKey::new(key, &cluster), work),
        RolloutAction::Expire(cluster) => {
            let at = AssignmentKey::new(key, &cluster);
            set_step(tx, &at, work, Step::TimedOut, Some(revision));
            let message =
                format!("revision {revision} was not Healthy within the rollout's deadline");
            tx.record_state(Event::new("AssignmentFailed", message).on_assignment(&at));
        }
        RolloutAction::Extend(cluster) => {
            let at = AssignmentKey::new(key, &cluster);
            set_step(tx, &at, work, Step::Progressing(sequence), Some(revision));
        }
        RolloutAction::StartSoak(stage) => {
            edit_rollout(tx, key, |rollout| {
                rollout.stop_soak();
                rollout.soaking = Some((stage, sequence));
            });
        }
        RolloutAction::SpoilSoak => edit_rollout(tx, key, |rollout| rollout.unchecked = true),
        RolloutAction::StopSoak => edit_rollout(tx, key, Rollout::stop_soak),
        RolloutAction::Confirm(stage) => ask_to_confirm(tx, key, stage),
        RolloutAction::Pass(stage) => {
            let message = format!("revision {revision} passed stage {stage}");
            tx.record_state(Event::new("StagePassed", message).on_work(key));
            edit_rollout(tx, key, |rollout| rollout.pass(stage));
        }
        RolloutAction::Complete => {
            let message = format!("revision {revision}");
            tx.record_state(Event::new("RolloutCompleted", message).on_work(key));
            edit_rollout(tx, key, |rollout| rollout.phase = Phase::Completed);
        }
        RolloutAction::Halt => {
            let why = describe_failures(tx, key, revision);
            tx.record_state(Event::new("RolloutHalted", &why).on_work(key));
            edit_rollout(tx, key, |rollout| rollout.stop(Phase::Halted(why)));
        }
        RolloutAction::RollBack => {
            let why = describe_failures(tx, key, revision);
            tx.record_state(Event::new("RolloutRolledBack", &why).on_work(key));
            edit_rollout(tx, key, |rollout| rollout.stop(Phase::RolledBack(why)));
        }
    }
}

/// Heartbeats are not stored, so the stage's clusters are told the revision again, and must answer
/// that.
fn ask_to_confirm(tx: &mut Tx, key: &Key, stage: u8) {
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.work_assignments(key) {
        if let Some(progress) = assignment.progress
            && progress.stage == stage
            && progress.step == Step::WasHealthy
        {
            issue(tx, at, Assignment::clone(assignment), Notify::Always);
        }
    }
    edit_rollout(tx, key, |rollout| rollout.confirming = true);
}

fn edit_rollout(tx: &mut Tx, key: &Key, edit: impl FnOnce(&mut Rollout)) {
    tx.edit_work(key, |work| edit(work.rollout.get_or_insert_default()));
    follow_soak(tx, key, Breaches::Keep);
}

/// A rollback replaces the reports that say what went wrong, so the first is kept here.
fn describe_failures(fleet: &Fleet, key: &Key, revision: u32) -> String {
    let connected = fleet.rollout_index.queue(key, Category::Failed);
    let silent = fleet.rollout_index.queue(key, Category::FailedSilent);
    let failed: Vec<_> = connected.chain(silent).map(|(_, name)| name).collect();
    let cause = match failed.first() {
        Some(cluster) => cause_of_failure(fleet, &AssignmentKey::new(key, cluster)),
        None => String::new(),
    };
    format!(
        "revision {revision} failed on {} ({}): {cause}",
        count(failed.len(), "cluster"),
        list_some(&failed)
    )
}

fn cause_of_failure(fleet: &Fleet, key: &AssignmentKey) -> String {
    let assignment = &fleet.assignments[key];
    // Only a divergence comes with a hint, and a cluster that has diverged does not count as
    // failed.
    if let Some(cause) = shown_override(assignment, fleet.connectivity(&key.cluster)) {
        return explain_override(fleet, key, assignment, cause).message.text;
    }
    let report = assignment.report.as_ref();
    report.map_or_else(String::new, |report| report.status.decode().message)
}
