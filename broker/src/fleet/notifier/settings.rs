//! Adds, replaces and deletes notifiers.

use std::sync::Arc;

use towline_common::model::{Invalid, names::Name, states::ApplyOutcome, text::count};

use crate::fleet::{
    model::{
        error::{DecisionError, NotFound, Result, WorkspaceProblem},
        event::Event,
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{Key, Notifier, NotifierFormat, NotifierSpec, NotifierStatus},
};

const MAX_NOTIFIERS: usize = 20;

/// A request for a notifier, whose fields have been checked.
pub(crate) struct Addition {
    /// Its secret is empty if none was given.
    pub(crate) spec: NotifierSpec,
    /// For a notifier of CloudEvents that would otherwise have none.
    pub(crate) spare_secret: String,
    pub(crate) replace: bool,
}

pub(crate) fn notifier<'a>(fleet: &'a Fleet, key: &Key) -> Result<&'a Arc<Notifier>> {
    let found = fleet.notifiers.get(key);
    found.ok_or_else(|| NotFound::Notifier(key.clone()).into())
}

pub(crate) fn add_notifier(tx: &mut Tx, key: &Key, addition: Addition) -> Result<ApplyOutcome> {
    tx.workspace(&key.workspace)?;
    let old = tx.notifiers.get(key).cloned();
    let mut spec = addition.spec;
    if let Some(old) = &old
        && spec.secret.is_empty()
    {
        spec.secret.clone_from(&old.spec.secret);
    }
    if spec.secret.is_empty() && spec.format == NotifierFormat::CloudEvents {
        spec.secret = addition.spare_secret;
    }
    let (notifier, outcome) = match old {
        None => (created(tx, key, spec)?, ApplyOutcome::Created),
        Some(old) if old.spec == spec => return Ok(ApplyOutcome::Unchanged),
        Some(old) if addition.replace => (replaced(tx, &old, spec)?, ApplyOutcome::Configured),
        Some(_) => return Err(DecisionError::NotifierExists(key.name.clone())),
    };
    let spec = &notifier.spec;
    let message = format!(
        "notifier {} {outcome}: {} to {}, for {}",
        key.name,
        spec.format,
        spec.host,
        count(spec.reasons.len(), "reason")
    );
    tx.put_notifier(key, Some(notifier));
    tx.record_action(Event::new("NotifierAdded", message).in_workspace(&key.workspace));
    Ok(outcome)
}

fn created(tx: &Tx, key: &Key, spec: NotifierSpec) -> Result<Notifier> {
    if within(&tx.notifiers, &key.workspace, Name::default()).count() >= MAX_NOTIFIERS {
        let problem = WorkspaceProblem::Full {
            limit: MAX_NOTIFIERS,
            what: "notifiers",
        };
        return Err(problem.of(&key.workspace));
    }
    Ok(Notifier {
        meta: tx.new_meta(),
        spec,
        status: NotifierStatus {
            cursor: tx.sequence,
            since: tx.now,
            ..NotifierStatus::default()
        },
    })
}

fn replaced(tx: &Tx, old: &Notifier, spec: NotifierSpec) -> Result<Notifier> {
    // The backlog is only a count, and the reasons say which events it stands for.
    if old.status.backlog > 0 && old.spec.reasons != spec.reasons {
        let problem = format!(
            "they cannot change while the notifier has a backlog, now of {}; give the reasons that \
             it has until that is sent, or delete it and add it again",
            count(old.status.backlog, "event")
        );
        return Err(Invalid::new("reasons", problem).into());
    }
    let mut notifier = old.clone();
    notifier.meta.version = tx.sequence;
    notifier.spec = spec;
    Ok(notifier)
}

pub(crate) fn delete_notifier(tx: &mut Tx, key: &Key) -> Result<()> {
    let message = match notifier(tx, key)?.status.backlog {
        0 => format!("notifier {}", key.name),
        unsent => format!(
            "notifier {}, with {} unsent",
            key.name,
            count(unsent, "event")
        ),
    };
    tx.put_notifier(key, None);
    tx.record_action(Event::new("NotifierDeleted", message).in_workspace(&key.workspace));
    Ok(())
}
