//! Making and deleting workspaces.

use towline_common::model::{
    names::{DEFAULT_WORKSPACE, Name},
    text::count,
};

use super::{FleetError, Result, Tx, events::Event, new_uid, records::Workspace, tokens, within};

pub(crate) fn create(tx: &mut Tx, name: &Name, salt: [u8; 16]) -> Result<Workspace> {
    if tx.workspaces.contains_key(name) {
        return Err(FleetError::AlreadyExists(format!(
            "workspace {name:?} already exists"
        )));
    }
    let workspace = Workspace {
        uid: new_uid(),
        created: tx.now,
        salt,
        health_rules: Vec::new(),
    };
    tx.put_workspace(name, Some(workspace.clone()));
    tx.record(Event::new("WorkspaceCreated", format!("workspace {name}")));
    Ok(workspace)
}

pub(crate) fn delete(tx: &mut Tx, name: &Name) -> Result<()> {
    tx.workspace(name)?;
    if &**name == DEFAULT_WORKSPACE {
        return Err(FleetError::Precondition(format!(
            "workspace {name:?} always exists"
        )));
    }
    let clusters = within(&tx.clusters, name, Name::default()).count();
    let works = within(&tx.works, name, Name::default()).count();
    if clusters + works > 0 {
        let held = format!(
            "{} and {}",
            count(clusters, "cluster"),
            count(works, "work")
        );
        return Err(FleetError::Precondition(format!(
            "workspace {name:?} still has {held}; delete those first"
        )));
    }
    tokens::remove_where(tx, |token| token.workspace.as_ref() == Some(name));
    tx.put_workspace(name, None);
    tx.record(Event::new("WorkspaceDeleted", format!("workspace {name}")));
    Ok(())
}
