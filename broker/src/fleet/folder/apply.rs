//! The order of a folder's changes.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::states::ApplyOutcome;

use super::{
    handover::hand_over,
    moved::give_up_moved,
    ownership::{check_undrafted, mark_owner, owned_works},
    plan::{AppliedFolder, Folder},
};
use crate::fleet::{
    brake::{checks::Confirmed, evacuation::remember_losses},
    cluster::apply::{place_clusters, store_clusters},
    model::{error::Result, fleet::Fleet, tx::Tx},
    records::{DeleteRequest, Key},
    source::apply_source,
    work::{apply::apply_works, delete::delete_work, draft::Draft},
};

const PRUNE: DeleteRequest = DeleteRequest {
    keep_resources: false,
    forced: false,
};

/// Asks neither the brake nor who owns the Works, so that a preview can go past both.
pub(crate) fn apply_folder(
    tx: &mut Tx,
    folder: &Folder,
    drafts: &[Draft],
) -> Result<AppliedFolder> {
    let drafted: BTreeSet<_> = drafts.iter().map(|draft| &draft.key).collect();
    check_undrafted(tx, folder, &drafted)?;

    // Nothing is placed by the new labels until the Works have their new placements. Otherwise a
    // label that is renamed on both sides would take a Work off a cluster and put it back.
    let clusters = store_clusters(tx, &folder.clusters)?;
    let mut sources = Vec::new();
    for draft in &folder.sources {
        sources.push(apply_source(tx, draft, folder.role)?);
    }
    let mut works = apply_works(tx, drafts, Confirmed::Yes)?;
    for (draft, outcome) in drafts.iter().zip(&mut works) {
        mark_owner(tx, folder, &draft.key, outcome);
        note_message(tx, draft, &folder.message);
    }
    let mut undrafted = BTreeMap::new();
    for key in folder.documents.keys().filter(|key| !drafted.contains(key)) {
        let mut outcome = ApplyOutcome::Unchanged;
        mark_owner(tx, folder, key, &mut outcome);
        undrafted.insert(key.clone(), outcome);
    }

    let is_gone = |key: &&Key| !drafted.contains(key) && !folder.documents.contains_key(key);
    let owned = owned_works(tx.before(), folder);
    let gone = owned.filter(is_gone).cloned().collect();
    let pruned = give_up_moved(tx, folder, gone);
    for key in &pruned {
        delete_work(tx, key, PRUNE, "")?;
    }
    let losses = place_clusters(tx, &folder.clusters, &clusters);
    for (work, lost) in &losses {
        remember_losses(tx, work, lost);
    }
    hand_over(tx, &pruned, drafts);
    Ok(AppliedFolder {
        works,
        undrafted,
        clusters,
        sources,
        pruned,
        losses,
    })
}

fn note_message(tx: &mut Tx, draft: &Draft, message: &str) {
    let revision = |fleet: &Fleet| fleet.live_work(&draft.key).map(|work| work.latest.number);
    if !message.is_empty() && revision(tx.before()) != revision(tx) {
        tx.edit_work(&draft.key, |work| work.latest.message = message.into());
    }
}
