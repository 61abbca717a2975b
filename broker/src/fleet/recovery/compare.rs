//! Notices agents that hold something from a past which the store has lost, and keeps the broker
//! from undoing it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use towline_common::model::names::Name;

use super::{
    gaps::{is_lost_sequence, is_overruled},
    resolve::{add_to_rebuilt_work, overrule},
    revival::record_revival,
};
use crate::fleet::{
    assignment::divergence::{forget_report, set_divergence},
    model::{event::Event, fleet::Fleet, held_work::HeldWork, tx::Tx},
    records::{Assignment, AssignmentKey, Cluster, DivergedWork, Divergence, Key},
    status::cluster::divergence_message,
};

/// Bounds what one hello can make the broker store, for each workspace.
const MAX_UNKNOWN_WORKS: usize = 10_000;

/// Compares a hello with the store. `host` is the owner's record of the cluster that sent it.
pub(crate) fn compare_held(tx: &mut Tx, host: &Key, held: &HashMap<Key, HeldWork>) {
    for record in tx.records_of(host) {
        find_revivals(tx, &record, held);
        find_forgotten(tx, &record, held);
        find_divergences(tx, &record, held);
    }
}

/// Here it is the cluster that has gone back in time: the store issued what it holds, and saw it
/// removed.
fn find_revivals(tx: &mut Tx, record: &Key, held: &HashMap<Key, HeldWork>) {
    let revived: Vec<_> = held
        .iter()
        .filter(|(work, held)| work.workspace == record.workspace && held.digest.is_some())
        .filter(|(_, held)| !is_lost_sequence(tx, held.sequence))
        .filter(|(work, _)| tx.assignment(work, &record.name).is_none())
        .take(MAX_UNKNOWN_WORKS)
        .collect();
    for (work, held) in revived {
        record_revival(tx, &AssignmentKey::new(work, &record.name), held.sequence);
    }
}

/// An agent that no longer holds a Work may have released it in a past that the store has lost.
fn find_forgotten(tx: &mut Tx, record: &Key, held: &HashMap<Key, HeldWork>) {
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.assignments_on(record) {
        let is_held = held
            .get(&at.work_key())
            .is_some_and(|held| held.digest.is_some());
        let was_running = assignment.digest().is_some() && assignment.report.is_some();
        if assignment.progress.is_some() && was_running && !is_held {
            let next = Assignment {
                resending: true,
                ..Assignment::clone(assignment)
            };
            tx.put_assignment(at, Some(next));
        }
    }
}

fn find_divergences(tx: &mut Tx, record: &Key, held: &HashMap<Key, HeldWork>) {
    let known: BTreeSet<_> = tx.clusters[record].diverged_works.keys().cloned().collect();
    let lost: HashMap<&Name, _> = held
        .iter()
        .filter(|(work, _)| work.workspace == record.workspace)
        .filter(|(_, held)| is_lost_sequence(tx, held.sequence))
        .take(MAX_UNKNOWN_WORKS)
        .map(|(work, held)| (&work.name, held))
        .collect();
    if lost.is_empty() && known.is_empty() {
        return;
    }
    set_diverged_works(tx, record, BTreeMap::new());
    let at = |work: &Name| AssignmentKey {
        cluster: record.clone(),
        work: work.clone(),
    };
    for work in known.iter().filter(|work| !lost.contains_key(work)) {
        set_divergence(tx, &at(work), None);
    }
    let mut undecided = BTreeMap::new();
    for (work, held) in lost {
        if let Some(diverged) = resolve_if_possible(tx, &at(work), held) {
            undecided.insert(work.clone(), diverged);
        }
    }
    let new: Vec<_> = undecided
        .keys()
        .filter(|work| !known.contains(*work))
        .collect();
    if !new.is_empty() {
        let event = Event::new("ClusterDiverged", "").on_cluster(record);
        tx.record_state_with(event, divergence_message(new));
    }
    set_diverged_works(tx, record, undecided);
}

fn set_diverged_works(tx: &mut Tx, key: &Key, works: BTreeMap<Name, DivergedWork>) {
    let mut cluster = Cluster::clone(&tx.clusters[key]);
    cluster.diverged_works = works;
    tx.put_cluster(key, Some(cluster));
}

/// `held` is from a lost past. Returns what is left for somebody to decide.
fn resolve_if_possible(tx: &mut Tx, key: &AssignmentKey, held: &HeldWork) -> Option<DivergedWork> {
    add_to_rebuilt_work(tx, key, held.digest);
    let work = tx.works.get(&key.work_key());
    let is_decided = work.is_some_and(|work| work.decided > held.sequence);
    let overruled = is_overruled(tx, key, held.sequence);
    let is_assigned = tx.assignments.contains_key(key);
    let desired = tx.assignments.get(key).and_then(|it| it.digest());
    if desired != held.digest {
        forget_report(tx, key);
    }
    let Some(digest) = held.digest else {
        // The lost tombstone may have released newer objects, which a later sequence would
        // overwrite.
        if desired.is_none() || is_decided || overruled {
            set_divergence(tx, key, None);
        }
        return None;
    };
    if desired == Some(digest) {
        set_divergence(tx, key, None);
    } else if overruled {
        overrule(tx, key);
    } else if is_assigned && is_decided {
        set_divergence(tx, key, Some(Divergence::Decided));
    } else {
        set_divergence(tx, key, Some(Divergence::Open));
        return Some(DivergedWork {
            sequence: held.sequence,
            revision: held.revision,
            digest,
        });
    }
    None
}
