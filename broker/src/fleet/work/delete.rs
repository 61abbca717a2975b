//! Deletes a Work. Its record stays until every cluster has confirmed its tombstone.

use crate::fleet::{
    assignment::{divergence::end_divergence, issue::Reissue, removal::finish_deleting_work},
    model::{
        error::{Result, check_version},
        event::Event,
        tx::Tx,
    },
    placement::place::place_work,
    records::{DeleteRequest, Key, Work},
};

pub(crate) fn delete_work(
    tx: &mut Tx,
    key: &Key,
    mut request: DeleteRequest,
    expected_version: &str,
) -> Result<()> {
    let old = tx.work(key)?;
    check_version("work", key, expected_version, Some(old.meta.version))?;
    // Once asked for, keeping is not undone by repeating the command without it.
    request.keep_resources |= old.deletion.is_some_and(|earlier| earlier.keep_resources);
    if old.deletion == Some(request) && !old.revived {
        return Ok(());
    }
    let mut work = Work::clone(old);
    work.meta.version = tx.sequence;
    work.deletion = Some(request);
    work.decided = tx.sequence;
    work.rebuilt = false;
    work.revived = false;
    tx.put_work(key, Some(work.clone()));
    // The tombstones take what they need from the rollout and the earlier revisions, which can then
    // go, unless a hold keeps one of them running.
    place_work(tx, key, Reissue::None);
    if tx.withheld_from(key).next().is_none() {
        work.earlier = Vec::new();
    }
    work.rollout = None;
    tx.put_work(key, Some(work));
    end_divergence(tx, key);

    let mut message = "deleted".to_owned();
    if request.keep_resources {
        message += ", keeping its resources";
    }
    if request.forced {
        message += ", by force";
    }
    tx.record_action(Event::new("WorkDeleted", message).on_work(key));
    finish_deleting_work(tx, key);
    Ok(())
}
