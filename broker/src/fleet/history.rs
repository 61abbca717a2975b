//! Keeps what a Work's earlier revisions left behind, for as long as a cluster may still hold any of it.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::{
    manifest::ObjectId,
    spec::{
        policy::Deletion,
        rules::{DeletionChoice, Rules},
    },
};

use super::records::{Departure, History, Marked, Place};

/// No later policy outranks it, only a rule.
pub(super) const KEPT: DeletionChoice = DeletionChoice { deletion: Deletion::Keep, by_rule: true };

/// One side of a change of revision.
pub(super) struct Content<'a> {
    pub(super) objects: &'a BTreeSet<ObjectId>,
    pub(super) rules: &'a Rules,
}

pub(super) struct Succession<'a> {
    /// Its objects need only be listed if either side chooses deletions, or some have moved.
    pub(super) old: Content<'a>,
    pub(super) new: Content<'a>,
    /// Those of the old revision.
    pub(super) marked: &'a [Marked],
    pub(super) places: BTreeSet<Place>,
    /// The old revision belongs to a Work that was deleted with its resources kept.
    pub(super) keep_old: bool,
    pub(super) has_tombstones: bool,
    pub(super) sequence: u64,
    /// Every cluster has cleaned up to here.
    pub(super) settled: u64,
}

impl History {
    pub(super) fn advance(&self, step: Succession<'_>) -> Self {
        let Succession { old, new, marked, places, keep_old, has_tombstones, sequence, settled } = step;
        let mut former: BTreeMap<_, _> =
            self.former_places.iter().filter(|(_, since)| *since > settled).cloned().collect();
        former.extend(self.places.iter().map(|place| (place.clone(), sequence)));
        former.retain(|place, _| !places.contains(place));

        let kept = keep_old.then_some(KEPT);
        let open = self.departures.iter().filter(|departure| departure.sequence > settled);
        let (earlier_marks, earlier): (Vec<_>, Vec<_>) = open.partition(|departure| departure.mark.is_some());
        let earlier =
            earlier.into_iter().map(|departure| (&departure.object, Some(departure.choice), departure.sequence));
        let leaving = old.objects.iter().map(|object| (object, old.rules.deletion_choice(object), sequence));
        let departures = earlier.chain(leaving).filter_map(|(object, choice, sequence)| {
            let last = new.rules.last_choice(object, choice);
            let choice = match new.objects.contains(object) {
                false => kept.or(last),
                // It stays in the Work, but a cluster that was told to leave under `Keep` may not have heard yet.
                true => last.filter(|last| {
                    has_tombstones
                        && last.deletion == Deletion::Keep
                        && Some(*last) != new.rules.deletion_choice(object)
                }),
            };
            Some(Departure { object: object.clone(), choice: choice?, mark: None, sequence })
        });
        // The mark of an object that stays still counts on a cluster whose tombstone was sent under it.
        let has_left = |object| !new.objects.contains(object);
        let new_marks = marked.iter().filter_map(|it| {
            let mark = if has_left(&it.object) { it.on_prune } else { it.on_uninstall.filter(|_| has_tombstones) };
            Some(Departure { object: it.object.clone(), choice: KEPT, mark: Some(mark?), sequence })
        });
        let earlier_marks = earlier_marks.into_iter().filter(|it| has_tombstones || has_left(&it.object)).cloned();
        // Of several for one object the last counts, so a mark outranks a policy that deletes, and no rule that keeps.
        let (keeping, deleting): (Vec<_>, Vec<_>) = departures.partition(|it| it.choice.deletion == Deletion::Keep);
        let departures = deleting.into_iter().chain(earlier_marks).chain(new_marks).chain(keeping);
        let has_returned = |object| new.objects.contains(object) && !old.objects.contains(object);
        let moves =
            self.moves.iter().filter(|it| it.sequence > settled && !has_returned(&it.object)).cloned().collect();
        Self { places, former_places: former.into_iter().collect(), departures: departures.collect(), moves }
    }
}
