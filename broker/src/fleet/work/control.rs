//! Applies a user's command to a Work's rollout.

use crate::fleet::{
    due::rollouts::advance_rollout,
    model::{
        error::{DecisionError, Result, check_version},
        tx::Tx,
    },
    records::Key,
    rollout::commands::{RolloutCommand, decide_command},
};

pub(crate) fn control_rollout(
    tx: &mut Tx,
    key: &Key,
    command: &RolloutCommand,
    expected_version: &str,
) -> Result<()> {
    let work = tx.work(key)?;
    check_version("work", key, expected_version, Some(work.meta.version))?;
    let refuse = |problem| DecisionError::Rollout {
        work: key.name.clone(),
        problem,
    };
    if let Some(edit) = decide_command(tx, key, work, command).map_err(refuse)? {
        tx.record_action(edit.event);
        tx.edit_work(key, |work| work.rollout = Some(edit.rollout));
        advance_rollout(tx, key);
    }
    Ok(())
}
