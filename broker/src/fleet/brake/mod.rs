//! Holds back a change that would destroy much, until somebody confirms it.

mod pruning;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use towline_common::{
    model::{
        clock::Time,
        names::Name,
        text::{count, some_of},
    },
    runtime::refusal::Refusal,
};

use super::{Fleet, FleetError, Result, Tx, draft::Draft, records::Key, within};

const SPELT_OUT: usize = 5;
/// Edits within this time count as one.
const WINDOW: Duration = Duration::from_mins(10);

/// For drafts that `tx` has applied.
pub(crate) fn check_works(tx: &Tx, drafts: &[Draft]) -> Result<()> {
    let applied: BTreeSet<_> = drafts.iter().map(|draft| &draft.key).collect();
    let objections = drafts.iter().flat_map(|draft| {
        let objects =
            emptying(tx.before(), draft).or_else(|| pruning::by_revision(tx, &draft.key, &applied));
        [
            objects,
            evacuating(tx, &draft.key, &lost_clusters(tx.before(), tx, &draft.key)),
        ]
    });
    brake(objections.flatten())
}

/// For clusters that `tx` has edited. `losses` has, by Work, those of them that it has left.
pub(super) fn check_clusters<'a>(
    tx: &Tx,
    edited: impl Iterator<Item = &'a Key>,
    losses: &BTreeMap<Key, Vec<Name>>,
) -> Result<()> {
    let evacuations = losses
        .iter()
        .filter_map(|(work, lost)| evacuating(tx, work, lost));
    brake(evacuations.chain(edited.flat_map(|cluster| pruning::by_variables(tx, cluster))))
}

/// For a Work that is about to be deleted.
pub(crate) fn check_deletion(fleet: &Fleet, key: &Key) -> Result<()> {
    if fleet.live_work(key).is_none() {
        return Ok(());
    }
    let others = within(&fleet.works, &key.workspace, Name::default());
    let dependents = others.filter(|(_, work)| {
        work.deletion.is_none() && work.spec.depends_on.iter().any(|name| *name == *key.name)
    });
    let names = some_of(dependents.map(|(dependent, _)| &dependent.name));
    let objection = format!(
        "other Works depend on work {:?}: {names}; delete those first",
        key.name
    );
    brake((!names.is_empty()).then_some(objection).into_iter())
}

/// The clusters that had `work` before a change, and no longer do.
pub(super) fn lost_clusters(before: &Fleet, after: &Fleet, work: &Key) -> Vec<Name> {
    before
        .holders(work)
        .filter(|cluster| !after.holds(work, cluster))
        .cloned()
        .collect()
}

/// Those that earlier edits took `work` off, and that have not got it back.
fn recent_losses(tx: &Tx, work: &Key) -> BTreeMap<Name, Time> {
    let recorded = tx
        .before()
        .live_work(work)
        .into_iter()
        .flat_map(|work| &work.recent_losses);
    let recent = recorded.filter(|(cluster, time)| {
        tx.now.since(**time) < WINDOW
            && !tx.before().holds(work, cluster)
            && !tx.holds(work, cluster)
    });
    recent
        .map(|(cluster, time)| (cluster.clone(), *time))
        .collect()
}

/// Remembers what an edit took away. Whoever confirms one that goes past half has seen all so far.
pub(super) fn note_losses(tx: &mut Tx, work: &Key, lost: &[Name]) {
    if lost.is_empty() {
        return;
    }
    let mut losses = recent_losses(tx, work);
    losses.extend(lost.iter().map(|cluster| (cluster.clone(), tx.now)));
    if evacuating(tx, work, lost).is_some() {
        losses.clear();
    }
    tx.edit_work(work, |work| work.recent_losses = losses);
}

/// The objection to taking `work` off more than half of the clusters that it has lately had.
fn evacuating(tx: &Tx, work: &Key, lost: &[Name]) -> Option<String> {
    if lost.is_empty() {
        return None;
    }
    let earlier = recent_losses(tx, work).len();
    let had = tx.before().tally(work).targets() as usize + earlier;
    if (lost.len() + earlier) * 2 <= had {
        return None;
    }
    let mut objection = format!(
        "this would take work {:?} off {} of its {} ({})",
        work.name,
        lost.len(),
        count(had, "cluster"),
        some_of(lost)
    );
    if earlier > 0 {
        objection +=
            &format!(", and other edits have taken it off {earlier} in the last ten minutes");
    }
    Some(objection)
}

fn emptying(before: &Fleet, draft: &Draft) -> Option<String> {
    let name = &draft.key.name;
    match before.live_work(&draft.key).map(|work| work.latest.objects) {
        _ if !draft.objects.is_empty() => None,
        Some(0) => None,
        Some(objects) => Some(format!(
            "there are no manifests, so this would empty work {name:?} and prune its {}",
            count(objects, "object")
        )),
        None => Some(format!(
            "there are no manifests, so work {name:?} would be empty"
        )),
    }
}

/// One confirmation lifts every objection, so it tells of them all.
fn brake(mut objections: impl Iterator<Item = String>) -> Result<()> {
    let mut said: Vec<_> = objections.by_ref().take(SPELT_OUT).collect();
    if let more @ 1.. = objections.count() {
        said.push(format!("and {more} more like these"));
    }
    if said.is_empty() {
        Ok(())
    } else {
        Err(FleetError::Refused(
            Refusal::NeedsConfirmation,
            said.join("; "),
        ))
    }
}
