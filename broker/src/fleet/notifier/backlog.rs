//! Counts each event for the notifiers that want it, in the event's own commit. So every broker
//! knows the backlog, and an event that no notifier wants costs neither a write nor a read.

use std::collections::BTreeMap;

use super::news::is_sent_to;
use crate::fleet::{model::tx::Tx, records::Notifier};

/// Runs after the transaction's last event is recorded.
pub(crate) fn count_backlogs(tx: &mut Tx) {
    if tx.notifiers.is_empty() || tx.changes().events.is_empty() {
        return;
    }
    let mut by_workspace: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for event in &tx.changes().events {
        by_workspace
            .entry(&event.workspace)
            .or_default()
            .push(event);
    }
    let mut counted = Vec::new();
    for (key, old) in &tx.notifiers {
        let events = by_workspace.get(&*key.workspace).into_iter().flatten();
        let wanted = events.filter(|event| is_sent_to(key, &old.spec, event));
        let added = wanted.count() as u64;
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
