//! Notes the clusters that a Work is moved to before they can take it, such as one that has yet to join.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::model::names::Name;

use crate::fleet::{
    Fleet, RecordKey, Tx,
    records::{AssignmentKey, Key, Work},
};

impl Fleet {
    /// The clusters that a Work names, or that qualify for an empty seat, and that have no copy of it.
    fn vacancies(&self, key: &Key, work: &Work) -> BTreeSet<Name> {
        let placement = work.placement();
        if work.deletion.is_some()
            || placement
                .count
                .is_some_and(|count| self.tally(key).targets() >= count)
        {
            return BTreeSet::new();
        }
        let mut wanted: BTreeSet<_> = placement
            .clusters
            .iter()
            .filter_map(|name| Name::cluster(name).ok())
            .collect();
        if placement.count.is_some() {
            wanted.extend(
                self.candidates(key, work)
                    .into_iter()
                    .map(|(cluster, _)| cluster.name.clone()),
            );
        }
        let has_copy = |name: &Name| {
            self.assignments
                .get(&AssignmentKey::new(key, name))
                .is_some_and(|it| !it.has_tombstone())
        };
        wanted.retain(|name| !has_copy(name) && !work.failed_over.contains(name));
        wanted
    }
}

impl Tx {
    /// The Works that await a cluster, and whose placement or clusters this change may have altered.
    pub(super) fn awaiting_works(&self) -> Vec<Key> {
        let has_changed = |key: &&Key| {
            let Some((old, new)) = self.before().works.get(*key).zip(self.works.get(*key)) else {
                return false;
            };
            let targets = |fleet: &Fleet| fleet.tally(key).targets();
            let is_awaited = |record: &RecordKey| matches!(record, RecordKey::Cluster(it) if new.awaited.contains(&it.name));
            !new.awaited.is_empty()
                && (!Arc::ptr_eq(&old.spec, &new.spec)
                    || targets(self.before()) != targets(self)
                    || self.changes.records.iter().any(is_awaited))
        };
        self.touched_works().filter(has_changed).cloned().collect()
    }

    /// For a Work that is moving.
    pub(super) fn note_awaited(&mut self, key: &Key) {
        let before = self.before();
        let Some((old, work)) = before.works.get(key).zip(self.works.get(key)) else {
            return;
        };
        let has_retained = |fleet: &Fleet| {
            fleet
                .assignments_of(key, Name::default())
                .any(|(_, it)| it.retained)
        };
        let mut awaited = if has_retained(self) {
            self.vacancies(key, work)
        } else {
            BTreeSet::new()
        };
        if !awaited.is_empty() {
            let was_moving = has_retained(before);
            let old_vacancies = before.vacancies(key, old);
            let spares: BTreeSet<_> = before
                .candidates(key, old)
                .into_iter()
                .map(|(cluster, _)| &cluster.name)
                .collect();
            // A cluster that could not take the Work before the move either is no part of it.
            let was_absent = |name: &Name| {
                old_vacancies.contains(name) || old.names(name) && !spares.contains(name)
            };
            let is_new = |name: &Name| !was_absent(name) && !before.holds(key, name);
            awaited.retain(|name| was_moving && old.awaited.contains(name) || is_new(name));
        }
        if awaited != work.awaited {
            self.edit_work(key, |work| work.awaited = awaited);
        }
    }
}
