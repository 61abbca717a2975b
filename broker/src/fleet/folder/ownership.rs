//! Who may change a Work that has an owner.

use std::collections::BTreeSet;

use towline_common::model::{bundle::Digest, names::Name, states::ApplyOutcome};

use super::plan::Folder;
use crate::fleet::{
    model::{
        error::{Conflict, DecisionError, Result},
        event::Event,
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{Key, Owner},
};

pub(super) fn owner_of<'a>(fleet: &'a Fleet, work: &Key) -> Option<&'a Owner> {
    fleet.live_work(work)?.owner.as_ref()
}

fn source_of(fleet: &Fleet, work: &Key) -> Option<Name> {
    Name::subdomain(owner_of(fleet, work)?.source()?).ok()
}

/// Only a Source itself applies its Works. No confirmation lifts that.
pub(crate) fn check_source_ownership(
    fleet: &Fleet,
    work: &Key,
    applicant: Option<&str>,
) -> Result<()> {
    match source_of(fleet, work) {
        Some(source) if applicant != Some(&Owner::name_of_source(&source)) => {
            Err(owned_by(source, work))
        }
        _ => Ok(()),
    }
}

/// A Source that runs would bring the Work back.
pub(crate) fn check_deletion_by_hand(fleet: &Fleet, work: &Key) -> Result<()> {
    let Some(name) = source_of(fleet, work) else {
        return Ok(());
    };
    match fleet.sources.get(&work.beside(&name)) {
        Some(source) if !source.suspended => Err(owned_by(name, work)),
        _ => Ok(()),
    }
}

fn owned_by(source: Name, work: &Key) -> DecisionError {
    DecisionError::OwnedBySource {
        work: work.name.clone(),
        owner: source,
    }
}

/// Whether this is the document that `owner` last applied or, in a Work with no owner, that its
/// last Source did. If so, whatever has been done to the Work since, such as an undo, is to stand.
pub(crate) fn has_document(fleet: &Fleet, work: &Key, owner: &str, document: Digest) -> bool {
    fleet.live_work(work).is_some_and(|work| match &work.owner {
        Some(current) => current.name == owner && current.applied == Some(document),
        None => work.released_document == Some(document),
    })
}

/// The Works that were left out as unchanged must still be so.
pub(super) fn check_undrafted(
    fleet: &Fleet,
    folder: &Folder,
    drafted: &BTreeSet<&Key>,
) -> Result<()> {
    let owner = folder.owner.as_deref().unwrap_or_default();
    for (key, document) in &folder.documents {
        if !drafted.contains(key) && !has_document(fleet, key, owner, *document) {
            return Err(DecisionError::Conflict {
                kind: "work",
                name: key.name.clone(),
                problem: Conflict::StaleDraft,
            });
        }
    }
    Ok(())
}

/// Those that the folder would prune if it lacked them.
pub(super) fn owned_works<'a>(
    fleet: &'a Fleet,
    folder: &'a Folder,
) -> impl Iterator<Item = &'a Key> {
    let workspaces = folder.prune_in.iter();
    let works = workspaces.flat_map(|workspace| within(&fleet.works, workspace, Name::default()));
    works.map(|(key, _)| key).filter(|key| {
        owner_of(fleet, key).is_some_and(|owner| Some(&owner.name) == folder.owner.as_ref())
    })
}

/// For a Work of the folder that has been applied, or left as it is. A new owner is an edit, and
/// makes no revision.
pub(super) fn mark_owner(tx: &mut Tx, folder: &Folder, key: &Key, outcome: &mut ApplyOutcome) {
    let Some(name) = &folder.owner else {
        return;
    };
    let owner = Owner {
        name: name.clone(),
        applied: folder.documents.get(key).copied(),
    };
    let old = owner_of(tx, key);
    if old == Some(&owner) {
        return;
    }
    let is_new_owner = old.is_none_or(|old| old.name != *name);
    tx.edit_work(key, |work| {
        work.owner = Some(owner);
        work.released_document = None;
    });
    if is_new_owner && *outcome == ApplyOutcome::Unchanged {
        *outcome = ApplyOutcome::Configured;
        let version = tx.sequence;
        tx.edit_work(key, |work| work.meta.version = version);
        let message = format!("{outcome}: its owner is now {name}");
        tx.record_action(Event::new("WorkApplied", message).on_work(key));
    }
}
