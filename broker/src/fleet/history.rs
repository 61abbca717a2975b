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
        let earlier = self.departures.iter().filter(|departure| departure.sequence > settled);
        let earlier = earlier.map(|departure| (&departure.object, Some(departure.choice), departure.sequence));
        let leaving = old.objects.iter().map(|object| (object, old.rules.deletion_choice(object), sequence));
        // One that stays is kept by the same token on a cluster whose tombstone was sent under the mark.
        let marked =
            marked.iter().filter(|it| if new.objects.contains(&it.object) { it.on_uninstall } else { it.on_prune });
        let marked = marked.map(|it| (&it.object, Some(KEPT), sequence));
        let departures = earlier.chain(leaving).chain(marked).filter_map(|(object, choice, sequence)| {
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
            Some(Departure { object: object.clone(), choice: choice?, sequence })
        });
        let has_returned = |object| new.objects.contains(object) && !old.objects.contains(object);
        let moves =
            self.moves.iter().filter(|it| it.sequence > settled && !has_returned(&it.object)).cloned().collect();
        Self { places, former_places: former.into_iter().collect(), departures: departures.collect(), moves }
    }
}
