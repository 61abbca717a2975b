//! Notes the clusters that a Work is moved to before they can take it, such as one that has yet to
//! join.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::model::names::Name;

use crate::fleet::{
    model::{changes::RecordKey, fleet::Fleet, tx::Tx},
    placement::filter::candidates,
    records::{Key, Work},
};

/// The clusters that a Work names, or that qualify while it has too few, and that have no copy of
/// it.
fn vacancies(fleet: &Fleet, key: &Key, work: &Work) -> BTreeSet<Name> {
    let placement = work.placement();
    let is_full = |count| fleet.state_counts(key).targets() >= count;
    // Where the scheduler has a choice, its shortfall holds the old copies.
    let is_up_to_scheduler = work.is_scheduled() && !work.goes_everywhere();
    if work.deletion.is_some() || is_up_to_scheduler || placement.count.is_some_and(is_full) {
        return BTreeSet::new();
    }
    let named = placement.clusters.iter();
    let mut wanted: BTreeSet<_> = named.filter_map(|name| Name::cluster(name).ok()).collect();
    if placement.count.is_some() || work.is_scheduled() {
        for candidate in candidates(fleet, key, work) {
            wanted.insert(candidate.key.name.clone());
        }
    }
    let has_copy = |name: &Name| {
        let assignment = fleet.assignment(key, name);
        assignment.is_some_and(|assignment| !assignment.has_tombstone())
    };
    wanted.retain(|name| {
        !has_copy(name)
            && !work.failed_over.contains(name)
            && !work.schedule.displaced.contains_key(name)
    });
    wanted
}

/// The Works that await a cluster, and whose placement or clusters this change may have altered.
pub(crate) fn awaiting_works(tx: &Tx) -> Vec<Key> {
    let has_changed = |key: &&Key| {
        let Some((old, new)) = tx.before().works.get(*key).zip(tx.works.get(*key)) else {
            return false;
        };
        if new.awaited.is_empty() {
            return false;
        }
        let targets = |fleet: &Fleet| fleet.state_counts(key).targets();
        let is_awaited = |record: &RecordKey| match record {
            RecordKey::Cluster(cluster) => new.awaited.contains(&cluster.name),
            _ => false,
        };
        !Arc::ptr_eq(&old.spec, &new.spec)
            || targets(tx.before()) != targets(tx)
            || tx.changes().records.iter().any(is_awaited)
    };
    tx.touched_works().filter(has_changed).cloned().collect()
}

/// For a Work that is moving.
pub(crate) fn update_awaited(tx: &mut Tx, key: &Key) {
    let before = tx.before();
    let Some((old, work)) = before.works.get(key).zip(tx.works.get(key)) else {
        return;
    };
    let has_retained = |fleet: &Fleet| fleet.work_assignments(key).any(|(_, it)| it.retained);
    let mut awaited = if has_retained(tx) {
        vacancies(tx, key, work)
    } else {
        BTreeSet::new()
    };
    if !awaited.is_empty() {
        let was_moving = has_retained(before);
        let old_vacancies = vacancies(before, key, old);
        let allowed = candidates(before, key, old);
        let allowed: BTreeSet<_> = allowed.map(|it| &it.key.name).collect();
        // A cluster that could not take the Work before the move either is no part of it.
        let was_absent = |name: &Name| {
            old_vacancies.contains(name) || (old.names_cluster(name) && !allowed.contains(name))
        };
        let is_new = |name: &Name| !was_absent(name) && !before.holds(key, name);
        awaited.retain(|name| (was_moving && old.awaited.contains(name)) || is_new(name));
    }
    if awaited != work.awaited {
        tx.edit_work(key, |work| work.awaited = awaited);
    }
}
