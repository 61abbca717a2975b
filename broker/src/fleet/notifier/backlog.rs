//! Counts each event for the notifiers that want it, in the event's own commit. So every broker
//! knows the backlog, and an event that no notifier wants costs neither a write nor a read.

use std::collections::BTreeMap;

use crate::fleet::{model::tx::Tx, records::Notifier};

/// Runs after the transaction's last event is recorded.
pub(crate) fn count_backlogs(tx: &mut Tx) {
    if tx.notifiers.is_empty() || tx.changes().events.is_empty() {
        return;
    }
    // By workspace, and then by reason.
    let mut counts: BTreeMap<&str, BTreeMap<&str, u64>> = BTreeMap::new();
    for event in &tx.changes().events {
        let by_reason = counts.entry(&event.workspace).or_default();
        *by_reason.entry(&event.reason).or_default() += 1;
    }
    let mut counted = Vec::new();
    for (key, old) in &tx.notifiers {
        let by_reason = counts.get(&*key.workspace).into_iter().flatten();
        let wanted = by_reason.filter(|(reason, _)| old.spec.reasons.contains(**reason));
        let added: u64 = wanted.map(|(_, count)| count).sum();
        if added == 0 {
            continue;
        }
        let mut notifier = Notifier::clone(old);
        if notifier.status.backlog == 0 {
            // This transaction's events get the ids after it, and nothing earlier need be read.
            notifier.status.cursor = tx.sequence;
        }
        notifier.status.backlog += added;
        counted.push((key.clone(), notifier));
    }
    for (key, notifier) in counted {
        tx.put_notifier(&key, Some(notifier));
    }
}
