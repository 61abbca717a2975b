//! Keeps what a Work's earlier revisions left behind, for as long as a cluster may still hold any of it.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    manifest::ObjectId,
    spec::{
        policy::Deletion,
        rules::{DeletionChoice, Rules},
    },
};

use super::records::{Departure, History, MarkedObject, Place};

/// No later policy outranks it, only a rule.
pub(super) const KEPT: DeletionChoice = DeletionChoice {
    deletion: Deletion::Keep,
    by_rule: true,
};

/// One side of a change of revision.
pub(super) struct Content<'a> {
    pub(super) objects: &'a BTreeSet<ObjectId>,
    pub(super) rules: &'a Rules,
}

pub(super) struct RevisionChange<'a> {
    /// Its objects need only be listed if either side chooses deletions, or some have moved.
    pub(super) old: Content<'a>,
    pub(super) new: Content<'a>,
    /// Those of the old revision.
    pub(super) marked: &'a [MarkedObject],
    pub(super) places: BTreeSet<Place>,
    /// The old revision belongs to a Work that was deleted with its resources kept.
    pub(super) keep_old: bool,
    pub(super) has_tombstones: bool,
    pub(super) sequence: u64,
    /// Every cluster has cleaned up to here.
    pub(super) settled: u64,
}

impl History {
    pub(super) fn advance(&self, step: RevisionChange<'_>) -> Self {
        let choices = self.choices(&step);
        let (keeping, deleting): (Vec<_>, Vec<_>) =
            choices.partition(|it| it.choice.deletion == Deletion::Keep);
        // Of several for one object the last counts, so a mark outranks a policy that deletes, and no rule that keeps.
        let departures = deleting
            .into_iter()
            .chain(self.marks(&step))
            .chain(keeping)
            .collect();
        let has_returned =
            |object| step.new.objects.contains(object) && !step.old.objects.contains(object);
        let moves = self
            .moves
            .iter()
            .filter(|it| it.sequence > step.settled && !has_returned(&it.object));
        let moves = moves.cloned().collect();
        Self {
            former_places: self.former_places(&step),
            departures,
            moves,
            places: step.places,
        }
    }

    fn former_places(&self, step: &RevisionChange<'_>) -> Vec<(Place, u64)> {
        let open = self
            .former_places
            .iter()
            .filter(|(_, since)| *since > step.settled);
        let mut former: BTreeMap<_, _> = open.cloned().collect();
        former.extend(
            self.places
                .iter()
                .map(|place| (place.clone(), step.sequence)),
        );
        former
            .into_iter()
            .filter(|(place, _)| !step.places.contains(place))
            .collect()
    }

    /// Those that some cluster may have yet to act on.
    fn open_departures(&self, settled: u64) -> impl Iterator<Item = &Departure> {
        self.departures
            .iter()
            .filter(move |departure| departure.sequence > settled)
    }

    /// The departures that a policy or a rule has decided.
    fn choices<'a>(&'a self, step: &'a RevisionChange<'_>) -> impl Iterator<Item = Departure> + 'a {
        let earlier = self
            .open_departures(step.settled)
            .filter(|departure| departure.mark.is_none());
        let earlier =
            earlier.filter_map(|it| step.departure(&it.object, Some(it.choice), it.sequence));
        let leaving = step.old.objects.iter();
        earlier.chain(
            leaving.filter_map(|it| {
                step.departure(it, step.old.rules.deletion_choice(it), step.sequence)
            }),
        )
    }

    /// Those that a keep mark has. The mark of an object that stays counts on a cluster whose tombstone was sent under it.
    fn marks<'a>(&'a self, step: &'a RevisionChange<'_>) -> impl Iterator<Item = Departure> + 'a {
        let earlier = self
            .open_departures(step.settled)
            .filter(|departure| departure.mark.is_some());
        let earlier = earlier.filter(|it| step.has_tombstones || step.drops(&it.object));
        let new = step.marked.iter().filter_map(|it| {
            let mark = if step.drops(&it.object) {
                it.on_prune
            } else {
                it.on_uninstall.filter(|_| step.has_tombstones)
            };
            Some(Departure {
                object: it.object.clone(),
                choice: KEPT,
                mark: Some(mark?),
                sequence: step.sequence,
            })
        });
        earlier.cloned().chain(new)
    }
}

impl RevisionChange<'_> {
    fn drops(&self, object: &ObjectId) -> bool {
        !self.new.objects.contains(object)
    }

    /// What agents must be told of an object for which `stated` was chosen before this revision.
    fn departure(
        &self,
        object: &ObjectId,
        stated: Option<DeletionChoice>,
        sequence: u64,
    ) -> Option<Departure> {
        let last = self.new.rules.last_choice(object, stated);
        let choice = if self.drops(object) {
            self.keep_old.then_some(KEPT).or(last)
        } else {
            // A cluster that was told to leave under `Keep` may not have heard yet.
            let is_forgotten = last != self.new.rules.deletion_choice(object);
            last.filter(|last| {
                self.has_tombstones && last.deletion == Deletion::Keep && is_forgotten
            })
        };
        Some(Departure {
            object: object.clone(),
            choice: choice?,
            mark: None,
            sequence,
        })
    }
}
