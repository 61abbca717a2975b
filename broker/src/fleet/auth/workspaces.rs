//! Making and deleting workspaces, and setting how much history they keep.

use std::collections::BTreeMap;

use towline_common::model::{
    Invalid,
    names::{DEFAULT_WORKSPACE, Name},
    states::ApplyOutcome,
    text::count,
};

use super::tokens::remove_tokens_where;
use crate::fleet::{
    model::{
        error::{Result, WorkspaceProblem},
        event::Event,
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{Workspace, new_uid},
};

/// A Work's record lists them all, and is written whole.
const MAX_KEPT_REVISIONS: u32 = 1000;

pub(crate) fn create_workspace(tx: &mut Tx, name: &Name, salt: [u8; 16]) -> Result<Workspace> {
    if tx.workspaces.contains_key(name) {
        return Err(WorkspaceProblem::Exists.of(name));
    }
    let workspace = Workspace {
        uid: new_uid(),
        created: tx.now,
        salt,
        health_rules: Vec::new(),
        vars: BTreeMap::new(),
        kept_revisions: None,
    };
    tx.put_workspace(name, Some(workspace.clone()));
    tx.record_action(Event::new("WorkspaceCreated", format!("workspace {name}")));
    Ok(workspace)
}

pub(crate) fn set_kept_revisions(tx: &mut Tx, name: &Name, kept: u32) -> Result<ApplyOutcome> {
    if !(1..=MAX_KEPT_REVISIONS).contains(&kept) {
        let problem = format!("{kept} is not from 1 to {MAX_KEPT_REVISIONS}");
        return Err(Invalid::new("keptRevisions", problem).into());
    }
    let old = tx.workspace(name)?;
    if old.revisions_to_keep() == kept {
        return Ok(ApplyOutcome::Unchanged);
    }
    let workspace = Workspace {
        kept_revisions: Some(kept),
        ..Workspace::clone(old)
    };
    tx.put_workspace(name, Some(workspace));
    let message = format!("workspace {name} keeps {}", count(kept, "revision"));
    tx.record_action(Event::new("WorkspaceConfigured", message).in_workspace(name));
    Ok(ApplyOutcome::Configured)
}

pub(crate) fn delete_workspace(tx: &mut Tx, name: &Name) -> Result<()> {
    tx.workspace(name)?;
    if &**name == DEFAULT_WORKSPACE {
        return Err(WorkspaceProblem::IsDefault.of(name));
    }
    // They come first, as they would make the Works again.
    let sources = within(&tx.sources, name, Name::default()).count();
    if sources > 0 {
        return Err(WorkspaceProblem::HasSources(sources).of(name));
    }
    let clusters = within(&tx.clusters, name, Name::default()).count();
    let works = within(&tx.works, name, Name::default()).count();
    if clusters + works > 0 {
        return Err(WorkspaceProblem::NotEmpty { clusters, works }.of(name));
    }
    remove_tokens_where(tx, |token| token.workspace.as_ref() == Some(name));
    let credentials = tx.credentials.clone();
    for (key, _) in within(&credentials, name, Name::default()) {
        tx.put_credential(key, None);
    }
    let notifiers = tx.notifiers.clone();
    for (key, _) in within(&notifiers, name, Name::default()) {
        tx.put_notifier(key, None);
    }
    let fleet = Fleet::clone(tx);
    for (key, _) in fleet.freezes_in(name) {
        tx.put_freeze(key, None);
    }
    if tx.workspace_secrets.contains_key(name) {
        tx.put_workspace_secrets(name, None);
    }
    tx.put_workspace(name, None);
    tx.record_action(Event::new("WorkspaceDeleted", format!("workspace {name}")));
    Ok(())
}
