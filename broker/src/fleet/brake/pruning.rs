//! The objection to a change that would prune most of a Work's objects on some cluster.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{names::Name, spec::policy::Deletion, text::count};

use crate::fleet::{
    Fleet, Tx,
    records::{AssignmentKey, Fingerprint, Fingerprints, Inventory, Key, Revision, Work},
};

/// Fewer objects than this may go unasked, whatever part of their Work they are.
const FEWEST: usize = 10;

fn is_sweeping(pruned: usize, revision: &Revision) -> bool {
    pruned >= FEWEST && pruned * 2 > revision.objects as usize
}

fn objection(
    key: &AssignmentKey,
    pruned: usize,
    revision: &Revision,
    cause: &str,
) -> Option<String> {
    is_sweeping(pruned, revision).then(|| {
        let objects = count(revision.objects, "object");
        let AssignmentKey { cluster, work } = key;
        format!(
            "this would prune {pruned} of the {objects} of work {work:?} on cluster {}, {cause}",
            cluster.name
        )
    })
}

fn inventory(revision: &Revision) -> Option<&Inventory> {
    revision.summary.as_ref().map(|outline| &outline.inventory)
}

/// For a Work that `tx` has applied, together with the others of `applied`.
pub(super) fn by_revision(tx: &Tx, key: &Key, applied: &BTreeSet<&Key>) -> Option<String> {
    let old = tx.before().live_work(key)?;
    let new = tx
        .live_work(key)
        .filter(|new| new.latest.digest != old.latest.digest)?;
    let keeping = new
        .history
        .departures
        .iter()
        .filter(|departure| departure.choice.deletion == Deletion::Keep);
    let kept: Fingerprints = keeping
        .map(|departure| Fingerprint::of(&departure.object))
        .collect();
    let suspects = suspects(old, new, &kept).filter(|suspects| !suspects.is_empty())?;
    // Clusters with the same revision and the same heirs lose the same objects, unless a name holds a variable.
    let mut cleared = BTreeSet::new();
    for (at, assignment) in tx.before().assignments_of(key, Name::default()) {
        let Some(running) = assignment
            .revision()
            .and_then(|number| old.revision(number))
        else {
            continue;
        };
        if !suspects.contains(&running.number)
            || assignment.is_leaving()
            || !tx.holds(key, &at.cluster.name)
        {
            continue;
        }
        let wanting = wanting(tx, &at.cluster, applied);
        let had = inventory(running)?;
        let is_uniform =
            !had.has_variables() && wanting.values().all(|inventory| !inventory.has_variables());
        if is_uniform
            && !cleared.insert((running.number, wanting.keys().cloned().collect::<Vec<_>>()))
        {
            continue;
        }
        let pruned = pruned_on(tx, &at.cluster, had, &kept, wanting.into_values()).unwrap_or(0);
        if let Some(objection) = objection(
            at,
            pruned,
            running,
            "as the new revision lacks them or names them otherwise",
        ) {
            return Some(objection);
        }
    }
    None
}

/// The revisions of `old` that `new` drops much of, as both are written. No cluster can lose more than that.
fn suspects(old: &Work, new: &Work, kept: &Fingerprints) -> Option<BTreeSet<u32>> {
    let mut large = old
        .revisions()
        .filter(|revision| revision.objects as usize >= FEWEST)
        .peekable();
    large.peek()?;
    let wanted = inventory(&new.latest)?.as_written();
    let suspect = |revision: &Revision| {
        let dropped = &(&inventory(revision)?.deletable.as_written() - &wanted) - kept;
        is_sweeping(dropped.len(), revision).then_some(revision.number)
    };
    Some(large.filter_map(suspect).collect())
}

/// The latest inventories of the Works of `applied` that belong on a cluster. They hand objects to each other.
fn wanting<'a>(
    fleet: &'a Fleet,
    cluster: &Key,
    applied: &BTreeSet<&Key>,
) -> BTreeMap<Name, &'a Inventory> {
    let staying = fleet
        .assignments_on(cluster)
        .filter(|(_, assignment)| !assignment.is_leaving());
    let keys = staying
        .map(|(at, _)| at.work_key())
        .filter(|key| applied.contains(key));
    keys.filter_map(|key| Some((key.name.clone(), inventory(&fleet.works.get(&key)?.latest)?)))
        .collect()
}

/// None if what the cluster had is not known. A Work that cannot be rendered for it counts as wanting nothing.
fn pruned_on<'a>(
    fleet: &Fleet,
    cluster: &Key,
    had: &Inventory,
    kept: &Fingerprints,
    wanting: impl Iterator<Item = &'a Inventory>,
) -> Option<usize> {
    let mut pruned = &had.deletable.on(fleet, cluster)? - kept;
    for inventory in wanting {
        pruned = &pruned - &inventory.on(fleet, cluster).unwrap_or_default();
    }
    Some(pruned.len())
}

/// For a cluster whose labels, vars or secrets `tx` has edited.
pub(super) fn by_variables<'a>(tx: &'a Tx, cluster: &'a Key) -> impl Iterator<Item = String> {
    let staying = tx
        .assignments_on(cluster)
        .filter(|(_, assignment)| !assignment.is_leaving());
    staying.filter_map(move |(at, assignment)| {
        let running = tx.works.get(&at.work_key())?.revision(assignment.revision()?)?;
        let inventory = inventory(running).filter(|inventory| inventory.has_variables())?;
        let had = inventory.deletable.on(tx.before(), cluster)?;
        if !tx.before().holds(&at.work_key(), &cluster.name) {
            return None;
        }
        match inventory.on(tx, cluster) {
            Some(wanted) => objection(at, (&had - &wanted).len(), running, "as it changes their names or namespaces"),
            // The next value could not be compared with anything, so this is the last moment to ask.
            None => {
                let named = inventory.deletable.variable.len();
                is_sweeping(named, running).then(|| {
                    format!(
                        "this would take away a value that names objects of work {:?} on cluster {}, \
                         and another value would then prune up to {named} unasked",
                        at.work, cluster.name
                    )
                })
            }
        }
    })
}
