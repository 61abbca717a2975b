//! The objection to taking a Work off most of its clusters, in one edit or in several.

use std::{collections::BTreeMap, time::Duration};

use towline_common::model::{clock::Time, names::Name};

use crate::fleet::{
    model::{fleet::Fleet, objection::Objection, tx::Tx},
    records::Key,
};

/// Edits within this time count as one.
const LOSS_WINDOW: Duration = Duration::from_mins(10);

/// The clusters that had `work` before a change, and no longer do.
pub(crate) fn lost_clusters(before: &Fleet, after: &Fleet, work: &Key) -> Vec<Name> {
    before
        .holders(work)
        .filter(|cluster| !after.holds(work, cluster))
        .cloned()
        .collect()
}

/// Those that earlier edits took `key` off, and that have not got it back.
fn recent_losses(tx: &Tx, key: &Key) -> BTreeMap<Name, Time> {
    let Some(work) = tx.before().live_work(key) else {
        return BTreeMap::new();
    };
    let mut losses = work.recent_losses.clone();
    losses.retain(|cluster, time| {
        let has_it = || tx.before().holds(key, cluster) || tx.holds(key, cluster);
        tx.now.since(*time) < LOSS_WINDOW && !has_it()
    });
    losses
}

/// Remembers what an edit took away. Whoever confirms one that goes past half has seen all so far.
pub(crate) fn remember_losses(tx: &mut Tx, work: &Key, lost: &[Name]) {
    if lost.is_empty() {
        return;
    }
    let mut losses = recent_losses(tx, work);
    losses.extend(lost.iter().map(|cluster| (cluster.clone(), tx.now)));
    if evacuation(tx, work, lost).is_some() {
        losses.clear();
    }
    tx.edit_work(work, |work| work.recent_losses = losses);
}

/// Objects if `work` would be off more than half of the clusters that it has lately had.
pub(crate) fn evacuation(tx: &Tx, work: &Key, lost: &[Name]) -> Option<Objection> {
    if lost.is_empty() {
        return None;
    }
    let earlier = recent_losses(tx, work).len();
    let had = tx.before().state_counts(work).targets() as usize + earlier;
    if (lost.len() + earlier) * 2 <= had {
        return None;
    }
    Some(Objection::Evacuates {
        work: work.name.clone(),
        lost: lost.to_vec(),
        earlier,
        had,
    })
}
