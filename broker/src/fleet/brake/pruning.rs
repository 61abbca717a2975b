//! The objection to a change that would prune most of a Work's objects on some cluster.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{names::Name, spec::policy::Deletion};

use crate::fleet::{
    assignment::variables::{inventory_on, objects_on},
    model::{
        fleet::Fleet,
        forecast::WorkForecast,
        objection::{Objection, PruneCause},
        tx::Tx,
    },
    records::{
        Assignment, AssignmentKey, Fingerprint, Fingerprints, History, Inventory, Key, Revision,
        Work,
    },
};

/// Fewer objects than this may go unasked, whatever part of their Work they are.
pub(crate) const MIN_PRUNED: usize = 10;

pub(super) fn is_most(pruned: usize, objects: u32) -> bool {
    pruned >= MIN_PRUNED && pruned * 2 > objects as usize
}

fn prunes_most(pruned: usize, revision: &Revision) -> bool {
    is_most(pruned, revision.objects)
}

fn objection(
    at: &AssignmentKey,
    pruned: usize,
    revision: &Revision,
    cause: PruneCause,
) -> Option<Objection> {
    prunes_most(pruned, revision).then(|| Objection::Prunes {
        at: at.clone(),
        pruned,
        objects: revision.objects,
        cause,
    })
}

fn inventory(revision: &Revision) -> Option<&Inventory> {
    revision.summary.as_ref().map(|summary| &summary.inventory)
}

/// The objects that have left a Work, and are not to be deleted.
pub(super) fn kept_by(history: &History) -> Fingerprints {
    let departures = history.departures.iter();
    departures
        .filter(|departure| departure.choice.deletion == Deletion::Keep)
        .map(|departure| Fingerprint::of(&departure.object))
        .collect()
}

/// For a Work that `tx` has applied, together with the others of `applied`.
pub(crate) fn pruning_by_revision(
    tx: &Tx,
    key: &Key,
    applied: &BTreeSet<&Key>,
) -> Option<Objection> {
    let old = tx.before().live_work(key)?;
    let new = tx.live_work(key)?;
    // What a chart prunes is known only once it has been rendered.
    if new.latest.digest == old.latest.digest || new.latest.chart().is_some() {
        return None;
    }
    let mut kept = kept_by(&new.history);
    let forecasts = applied.iter().filter_map(|key| tx.forecast.get(*key));
    kept.extend(
        forecasts
            .flat_map(WorkForecast::wanted)
            .map(Fingerprint::of),
    );
    let at_risk = revisions_at_risk(old, new, &kept);
    if at_risk.is_empty() {
        return None;
    }
    // Clusters with the same revision and the same new owners lose the same objects, unless a name
    // holds a variable.
    let mut checked = BTreeSet::new();
    for (at, assignment) in tx.before().work_assignments(key) {
        let Some(running) = assignment.revision().and_then(|it| old.revision(it)) else {
            continue;
        };
        let stays = || !assignment.is_leaving() && tx.holds(key, &at.cluster.name);
        if !at_risk.contains(&running.number) || !stays() || running.chart().is_some() {
            continue;
        }
        let wanted = applied_inventories(tx, &at.cluster, applied);
        let had = inventory(running)?;
        let is_uniform = !had.has_variables() && wanted.values().all(|it| !it.has_variables());
        if is_uniform {
            let works: Vec<_> = wanted.keys().cloned().collect();
            let is_first = checked.insert((running.number, works));
            if !is_first {
                continue;
            }
        }
        let pruned = pruned_on(tx, &at.cluster, had, &kept, wanted.into_values()).unwrap_or(0);
        if let Some(objection) = objection(at, pruned, running, PruneCause::Revision) {
            return Some(objection);
        }
    }
    None
}

/// The revisions of `old` that `new` drops much of, as both are written. No cluster can lose more
/// than that.
fn revisions_at_risk(old: &Work, new: &Work, kept: &Fingerprints) -> BTreeSet<u32> {
    let is_large = |revision: &&Revision| revision.objects as usize >= MIN_PRUNED;
    let large: Vec<_> = old.revisions().filter(is_large).collect();
    let wanted = match inventory(&new.latest) {
        Some(inventory) if !large.is_empty() => inventory.as_written(),
        _ => return BTreeSet::new(),
    };
    let if_at_risk = |revision: &Revision| {
        let deletable = inventory(revision)?.deletable.as_written();
        let dropped = deletable
            .difference(&wanted)
            .filter(|it| !kept.contains(it));
        prunes_most(dropped.count(), revision).then_some(revision.number)
    };
    large.into_iter().filter_map(if_at_risk).collect()
}

/// The latest inventories of the Works of `applied` that belong on a cluster. They hand objects to
/// each other.
fn applied_inventories<'a>(
    fleet: &'a Fleet,
    cluster: &Key,
    applied: &BTreeSet<&Key>,
) -> BTreeMap<Name, &'a Inventory> {
    let mut inventories = BTreeMap::new();
    for (at, assignment) in fleet.assignments_on(cluster) {
        let key = at.work_key();
        if !assignment.is_leaving()
            && applied.contains(&key)
            && let Some(work) = fleet.works.get(&key)
            && let Some(inventory) = inventory(&work.latest)
        {
            inventories.insert(key.name, inventory);
        }
    }
    inventories
}

/// None if what the cluster had is not known. A Work that cannot be rendered for it counts as
/// wanting nothing.
fn pruned_on<'a>(
    fleet: &Fleet,
    cluster: &Key,
    had: &Inventory,
    kept: &Fingerprints,
    wanted: impl Iterator<Item = &'a Inventory>,
) -> Option<usize> {
    let mut pruned = &objects_on(fleet, cluster, &had.deletable)? - kept;
    for inventory in wanted {
        pruned = &pruned - &inventory_on(fleet, cluster, inventory).unwrap_or_default();
    }
    Some(pruned.len())
}

/// For a cluster that is to go to the kept revision `number`. A chart is asked when it is rendered.
pub(super) fn pruning_by_pin(fleet: &Fleet, at: &AssignmentKey, number: u32) -> Option<Objection> {
    let work = fleet.works.get(&at.work_key())?;
    let running = work.revision(fleet.assignments.get(at)?.desired.revision()?)?;
    let pinned = work.revision(number).filter(|it| it.chart().is_none())?;
    let kept = kept_by(&work.history);
    let wanted = inventory(pinned).into_iter();
    let pruned = pruned_on(fleet, &at.cluster, inventory(running)?, &kept, wanted)?;
    objection(at, pruned, running, PruneCause::Revision)
}

/// For a cluster whose labels, vars or secrets `tx` has edited.
pub(crate) fn pruning_by_variables<'a>(
    tx: &'a Tx,
    cluster: &'a Key,
) -> impl Iterator<Item = Objection> {
    tx.assignments_on(cluster)
        .filter(|(_, assignment)| !assignment.is_leaving())
        .filter_map(|(at, assignment)| renaming(tx, at, assignment))
}

fn renaming(tx: &Tx, at: &AssignmentKey, assignment: &Assignment) -> Option<Objection> {
    let key = at.work_key();
    let running = tx.works.get(&key)?.revision(assignment.revision()?)?;
    let inventory = inventory(running).filter(|inventory| inventory.has_variables())?;
    let had = objects_on(tx.before(), &at.cluster, &inventory.deletable)?;
    if !tx.before().holds(&key, &at.cluster.name) {
        return None;
    }
    let Some(wanted) = inventory_on(tx, &at.cluster, inventory) else {
        // The next value could not be compared with anything, so this is the last moment to ask.
        let named = inventory.deletable.variable.len();
        return prunes_most(named, running).then(|| Objection::UnsetsVariable {
            at: at.clone(),
            named,
        });
    };
    let pruned = had.difference(&wanted).count();
    objection(at, pruned, running, PruneCause::Variables)
}
