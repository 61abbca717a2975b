//! Gathers the objections to each kind of change.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
};

use towline_common::model::names::Name;

use super::{
    charts::{confirm_change, pruning_by_forecast},
    evacuation::{evacuation, lost_clusters},
    pruning::{pruning_by_pin, pruning_by_revision, pruning_by_variables},
    values::removed_values,
};
use crate::fleet::{
    model::{
        error::{DecisionError, Result},
        fleet::{Fleet, within},
        forecast::Forecast,
        objection::{Objection, Objections},
        tx::Tx,
    },
    records::{AssignmentKey, Key, Work},
};

const MAX_LISTED_OBJECTIONS: usize = 5;

/// Whether the user has said to go ahead, whatever the brake has against it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Confirmed {
    No,
    Yes,
}

impl From<bool> for Confirmed {
    fn from(confirm: bool) -> Self {
        if confirm { Self::Yes } else { Self::No }
    }
}

/// Runs a decision whose charts have been tried, and adds the objections to what they rendered.
pub(crate) fn decide_with_forecast<T>(
    tx: &mut Tx,
    forecast: Forecast,
    confirmed: Confirmed,
    decide: impl FnOnce(&mut Tx) -> Result<T>,
) -> Result<T> {
    tx.forecast = forecast;
    match decide(tx) {
        Ok(decided) if confirmed == Confirmed::Yes => {
            confirm_change(tx);
            Ok(decided)
        }
        Ok(decided) => check_forecast(tx).map(|()| decided),
        // One confirmation lifts them all, so they are told together.
        Err(DecisionError::NeedsConfirmation(mut objections)) => {
            let mut more = pruning_by_forecast(tx);
            objections.listed.extend(more.next());
            objections.unlisted += more.count();
            Err(DecisionError::NeedsConfirmation(objections))
        }
        Err(refusal) => Err(refusal),
    }
}

pub(crate) fn check_forecast(tx: &Tx) -> Result<()> {
    refuse_if_any(pruning_by_forecast(tx))
}

/// For Works that `tx` has applied.
pub(crate) fn check_applied_works<'a>(
    tx: &Tx,
    keys: impl Iterator<Item = &'a Key> + Clone,
) -> Result<()> {
    let applied: BTreeSet<_> = keys.clone().collect();
    let objections = keys.flat_map(|key| {
        let to_objects = emptying(tx, key).or_else(|| pruning_by_revision(tx, key, &applied));
        let to_clusters = evacuation(tx, key, &lost_clusters(tx.before(), tx, key));
        [to_objects, to_clusters]
    });
    refuse_if_any(objections.flatten())
}

/// For clusters that `tx` has edited. `losses` has, by Work, those of them that it has left.
pub(crate) fn check_edited_clusters<'a>(
    tx: &Tx,
    edited: impl Iterator<Item = &'a Key>,
    losses: &BTreeMap<Key, Vec<Name>>,
) -> Result<()> {
    let evacuations = losses
        .iter()
        .filter_map(|(work, lost)| evacuation(tx, work, lost));
    let edited: Vec<_> = edited.collect();
    let removals = removed_values(tx, &edited);
    let prunings = edited
        .iter()
        .flat_map(|cluster| pruning_by_variables(tx, cluster));
    refuse_if_any(evacuations.chain(removals).chain(prunings))
}

/// For a cluster that is about to be pinned to `revision`.
pub(crate) fn check_pin(fleet: &Fleet, at: &AssignmentKey, revision: u32) -> Result<()> {
    refuse_if_any(pruning_by_pin(fleet, at, revision).into_iter())
}

/// For a Work that is about to be deleted.
pub(crate) fn check_work_deletion(fleet: &Fleet, key: &Key) -> Result<()> {
    if fleet.live_work(key).is_none() {
        return Ok(());
    }
    let depends_on_it = |work: &Work| work.spec.depends_on.iter().any(|name| *name == *key.name);
    let dependents: Vec<_> = within(&fleet.works, &key.workspace, Name::default())
        .filter(|(_, work)| work.deletion.is_none() && depends_on_it(work))
        .map(|(dependent, _)| dependent.name.clone())
        .collect();
    if dependents.is_empty() {
        return Ok(());
    }
    let work = key.name.clone();
    refuse_if_any(iter::once(Objection::HasDependents { work, dependents }))
}

fn emptying(tx: &Tx, key: &Key) -> Option<Objection> {
    let objects_in = |fleet: &Fleet| fleet.live_work(key).map(|work| work.latest.objects);
    let objects = objects_in(tx.before());
    let has_chart = tx.live_work(key)?.latest.chart().is_some();
    let forecast = tx.forecast.get(key);
    let is_counted =
        !has_chart || forecast.is_some_and(|it| !it.samples.is_empty() && !it.is_partial);
    let is_emptied = is_counted && objects_in(tx) == Some(0) && objects != Some(0);
    is_emptied.then(|| Objection::Empties {
        work: key.name.clone(),
        objects,
    })
}

fn refuse_if_any(mut objections: impl Iterator<Item = Objection>) -> Result<()> {
    let listed: Vec<_> = objections.by_ref().take(MAX_LISTED_OBJECTIONS).collect();
    if listed.is_empty() {
        return Ok(());
    }
    let unlisted = objections.count();
    Err(DecisionError::NeedsConfirmation(Objections {
        listed,
        unlisted,
    }))
}
