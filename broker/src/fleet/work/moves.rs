//! Keeps an object that one apply moves between Works, where its new Work may reach a cluster later
//! than its old one.
//!
//! A Work that is rendered, has a rollout or is held may come much later, and a hold can begin at
//! any time. So the old Work is told to release the object, and the new one takes it when it comes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter,
    sync::Arc,
};

use towline_common::model::{manifest::ObjectId, names::Name};

use super::{draft::Draft, summary::is_only_observed};
use crate::fleet::{
    brake::evacuation::lost_clusters,
    model::{
        fleet::Fleet,
        forecast::{Forecast, WorkForecast},
        tx::Tx,
    },
    records::{Key, ObjectMove},
};

/// Each object with the name of the Work that gets it.
type Moves = BTreeSet<(ObjectId, Name)>;

/// By workspace and object: the Works that want it, and may come late.
type LateOwners<'a> = BTreeMap<(&'a Name, ObjectId), BTreeSet<&'a Key>>;

/// Whether the apply's plain Works wait for the renderer too, so that a cluster gets them all
/// together.
pub(crate) fn defers_content(drafts: &[Draft]) -> bool {
    drafts.len() > 1 && drafts.iter().any(Draft::is_rendered)
}

/// How a custom object is named if its kind has no namespaces, which only a cluster knows.
fn unscoped(object: &ObjectId) -> Option<ObjectId> {
    object.group.contains('.').then(|| ObjectId {
        namespace: String::new(),
        ..object.clone()
    })
}

/// Makes each draft of one apply ask for the objects that it replaces, if any of those could move.
pub(crate) fn mark_possible_moves(drafts: &mut [Draft]) {
    let has_others = drafts.len() > 1;
    for draft in drafts {
        draft.may_lose_objects = has_others;
    }
}

/// For drafts that have just been applied to `before`.
pub(crate) fn record_moves(tx: &mut Tx, before: &Fleet, drafts: &[Draft]) {
    let forecast = tx.forecast.clone();
    let leaving: Vec<_> = drafts
        .iter()
        .filter(|draft| draft.may_lose_objects)
        .map(|draft| (&draft.key, leaving_objects(before, tx, draft, &forecast)))
        .filter(|(_, objects)| !objects.is_empty())
        .collect();
    if leaving.is_empty() {
        return;
    }
    let owners = late_owners(drafts, &forecast);
    for (old_owner, objects) in leaving {
        let moves = find_moves(tx, old_owner, &objects, &owners);
        let new_owners: BTreeSet<_> = moves.iter().map(|(_, owner)| owner).collect();
        for new_owner in new_owners {
            let incoming = moves.iter().filter(|(_, owner)| owner == new_owner);
            add_moves(
                tx,
                &old_owner.beside(new_owner),
                incoming.cloned().collect(),
            );
        }
        if !moves.is_empty() {
            add_moves(tx, old_owner, moves);
        }
    }
}

/// The objects that the apply takes off at least one cluster.
fn leaving_objects<'a>(
    before: &Fleet,
    after: &Fleet,
    draft: &'a Draft,
    forecast: &'a Forecast,
) -> Vec<&'a ObjectId> {
    let had = match &draft.replaced {
        Some(replaced) => &replaced.objects,
        None => &draft.objects,
    };
    let chart = forecast.get(&draft.key).into_iter();
    if lost_clusters(before, after, &draft.key).is_empty() {
        let dropped = chart.flat_map(|chart| &chart.dropped);
        had.difference(&draft.objects).chain(dropped).collect()
    } else {
        had.iter()
            .chain(chart.flat_map(|chart| &chart.had))
            .collect()
    }
}

/// The names that an object may go by: its own first.
fn possible_ids(object: &ObjectId) -> impl Iterator<Item = ObjectId> {
    iter::once(object.clone()).chain(unscoped(object))
}

fn late_owners<'a>(drafts: &'a [Draft], forecast: &Forecast) -> LateOwners<'a> {
    let mut owners = LateOwners::new();
    for draft in drafts {
        let of_chart = forecast.get(&draft.key).map(WorkForecast::wanted);
        let written = draft
            .objects
            .iter()
            .chain(of_chart.into_iter().flatten())
            .filter(|object| !is_only_observed(&draft.rules, object));
        for id in written.flat_map(possible_ids) {
            let wanting = owners.entry((&draft.key.workspace, id)).or_default();
            wanting.insert(&draft.key);
        }
    }
    owners
}

fn find_moves<'a>(
    fleet: &Fleet,
    old_owner: &'a Key,
    leaving: &[&ObjectId],
    owners: &LateOwners<'a>,
) -> Moves {
    // By new owner, as the answer takes a look at every cluster.
    let mut shares_cluster = HashMap::new();
    let mut moves = Moves::new();
    for object in leaving {
        let wanted = possible_ids(object)
            .filter_map(|id| owners.get_key_value(&(&old_owner.workspace, id)))
            .find(|(_, wanting)| wanting.iter().any(|key| *key != old_owner));
        let Some(((_, id), wanting)) = wanted else {
            continue;
        };
        for new_owner in wanting.iter().filter(|key| **key != old_owner) {
            let is_on_same_cluster = *shares_cluster
                .entry(new_owner)
                .or_insert_with(|| share_a_cluster(fleet, old_owner, new_owner));
            if is_on_same_cluster {
                moves.insert((id.clone(), new_owner.name.clone()));
            }
        }
    }
    moves
}

fn share_a_cluster(fleet: &Fleet, old_owner: &Key, new_owner: &Key) -> bool {
    fleet
        .work_assignments(old_owner)
        .any(|(at, _)| fleet.may_get(new_owner, &at.cluster.name))
}

/// A move that the Work has already recorded gets the new sequence.
fn add_moves(tx: &mut Tx, key: &Key, new: Moves) {
    let mut sequences: BTreeMap<_, _> = new.into_iter().map(|it| (it, tx.sequence)).collect();
    for old in &tx.works[key].history.moves {
        let moved = (old.object.clone(), old.new_owner.clone());
        sequences.entry(moved).or_insert(old.sequence);
    }
    let record = |((object, new_owner), sequence)| ObjectMove {
        object,
        new_owner,
        sequence,
    };
    let moves = sequences.into_iter().map(record).collect();
    tx.edit_work(key, |work| Arc::make_mut(&mut work.history).moves = moves);
}
