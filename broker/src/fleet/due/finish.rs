//! Ends a transaction.

use super::{holds::review_holds, rollouts::advance_rollouts, transitions::record_transitions};
use crate::fleet::{
    model::{changes::Changes, fleet::Fleet, message::Message, tx::Tx},
    notifier::count_backlogs,
    records::Key,
    retention::review::review_retained,
    status::work::latest_has_completed,
};

/// Returns the next fleet, and what to store and announce. `format_message` turns a message and its
/// hint into the text of an event.
pub(crate) fn finish_tx(mut tx: Tx, format_message: fn(Message) -> String) -> (Fleet, Changes) {
    review_holds(&mut tx);
    advance_rollouts(&mut tx);
    review_retained(&mut tx);
    record_completions(&mut tx);
    if !tx.changes().is_empty() {
        record_transitions(&mut tx);
    }
    count_backlogs(&mut tx);
    tx.into_commit(format_message)
}

/// Notes each revision that this change has seen complete, so that no later trouble takes that
/// back.
fn record_completions(tx: &mut Tx) {
    let has_just_completed = |key: &&Key| {
        let work = tx.works.get(*key);
        work.is_some_and(|work| {
            work.latest.outcome.is_none() && latest_has_completed(tx, key, work)
        })
    };
    let completed: Vec<_> = tx
        .touched_works()
        .filter(has_just_completed)
        .cloned()
        .collect();
    for key in completed {
        tx.edit_work(&key, |work| work.latest.complete());
    }
}
