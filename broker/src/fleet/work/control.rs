//! Applies a user's command to a Work's rollout.

use towline_common::model::text::count;

use crate::fleet::{
    brake::charts::confirm_held,
    due::rollouts::advance_rollout,
    model::{
        error::{DecisionError, Result, check_version},
        event::Event,
        tx::Tx,
    },
    records::{Key, Phase},
    rollout::{
        commands::{RolloutCommand, decide_command},
        soaks::{Breaches, follow_soak},
    },
};

pub(crate) fn control_rollout(
    tx: &mut Tx,
    key: &Key,
    command: &RolloutCommand,
    expected_version: &str,
) -> Result<()> {
    let work = tx.work(key)?;
    check_version("work", key, expected_version, Some(work.meta.version))?;
    let resumes = matches!(command, RolloutCommand::Resume { keeps_halt: false });
    // Whoever ends a pause may not know of what is held.
    let is_paused = work.rollout.as_ref().is_some_and(|rollout| rollout.paused);
    let released = if resumes && !is_paused {
        confirm_held(tx, key)
    } else {
        0
    };
    if released > 0 {
        let message = format!("its chart may prune on {}", count(released, "cluster"));
        tx.record_action(Event::new("PruningConfirmed", message).on_work(key));
    }
    let work = tx.work(key)?;
    if released > 0 && matches!(work.phase(), None | Some(Phase::RolledBack(_))) {
        return Ok(());
    }
    // The checks are made afresh, so a cluster that breached one is no failure to be tolerated.
    if resumes && !is_paused && matches!(work.phase(), Some(Phase::Halted(_))) {
        follow_soak(tx, key, Breaches::Forget);
    }
    let work = tx.work(key)?;
    let refuse = |problem| DecisionError::Rollout {
        work: key.name.clone(),
        problem,
    };
    if let Some(edit) = decide_command(tx, key, work, command).map_err(refuse)? {
        tx.record_action(edit.event);
        tx.edit_work(key, |work| work.rollout = Some(edit.rollout));
        follow_soak(tx, key, Breaches::Keep);
        advance_rollout(tx, key);
    }
    Ok(())
}
