//! Settles what agents hold beyond a restored store: in their favour, or in the broker's.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, names::Name};
use towline_proto::v1::{Placement, WorkSpec};

use super::sources::diverged_by_work;
use crate::fleet::{
    assignment::{
        divergence::{forget_diverged_work, set_divergence},
        issue::{Notify, issue},
    },
    brake::checks::Confirmed,
    model::{error::Result, event::Event, fleet::Fleet, tx::Tx},
    placement::edits::place_cluster,
    records::{Assignment, AssignmentKey, Desired, Divergence, Key, RestoreHistory, Work},
    work::{apply::apply_works, draft::Draft},
};

/// The spec under which content from agents goes back in. A placement that the store still has is
/// kept.
pub(crate) fn rebuilt_spec(
    fleet: &Fleet,
    key: &Key,
    content: WorkSpec,
    holders: &[&Name],
) -> WorkSpec {
    let live = fleet.live_work(key);
    let mut placement = live.map_or_else(Placement::default, |work| work.placement().clone());
    if is_a_plain_list(&placement) {
        let names = holders.iter().map(|name| name.to_string());
        placement.clusters.extend(names);
    }
    WorkSpec {
        placement: Some(placement),
        rollout: live.and_then(|work| work.spec.rollout.clone()),
        ..content
    }
}

fn is_a_plain_list(placement: &Placement) -> bool {
    let list = Placement {
        clusters: placement.clusters.clone(),
        ..Placement::default()
    };
    *placement == list
}

/// Takes Works back from the agents.
pub(crate) fn resolve_for_agents(tx: &mut Tx, drafts: &[Draft]) -> Result<()> {
    apply_works(tx, drafts, Confirmed::Yes)?;
    for Draft { key, .. } in drafts {
        let work = Work {
            rebuilt: true,
            decided: tx.sequence,
            ..Work::clone(&tx.works[key])
        };
        tx.record_action(Event::new("WorkRecovered", &work.latest.note).on_work(key));
        tx.put_work(key, Some(work));
    }
    Ok(())
}

/// Without `only` this holds for every Work, also those that no cluster has yet shown.
pub(crate) fn resolve_for_broker(tx: &mut Tx, only: &[Key]) {
    let sequence = tx.sequence;
    let is_covered = |work: &Key| only.is_empty() || only.contains(work);
    remember_overruling(tx, only);
    for (key, holders) in diverged_by_work(tx) {
        if !is_covered(&key) {
            continue;
        }
        for holder in holders {
            let at = AssignmentKey::new(&key, &holder.cluster);
            forget_diverged_work(tx, &at);
            overrule(tx, &at);
        }
        tx.edit_work(&key, |work| work.decided = sequence);
        let message = "the broker's word overrules the agents";
        tx.record_action(Event::new("WorkRecovered", message).on_work(&key));
    }
    // An agent that has found newer objects than the store knows of goes ahead under a later
    // sequence.
    let fleet = Fleet::clone(tx);
    for (at, assignment) in &fleet.assignments {
        if assignment.divergence == Some(Divergence::Open) && is_covered(&at.work_key()) {
            overrule(tx, at);
        }
    }
}

/// For the clusters that connect later.
fn remember_overruling(tx: &mut Tx, only: &[Key]) {
    let mut history = RestoreHistory::clone(&tx.restores);
    if only.is_empty() {
        history.overruled = tx.sequence;
        history.overruled_works.clear();
    }
    for key in only {
        let works = history.overruled_works.entry(key.workspace.clone());
        works.or_default().insert(key.name.clone(), tx.sequence);
    }
    tx.put_restores(history);
}

/// The cluster gets what the store says: the Work as it has it, or a tombstone.
pub(crate) fn overrule(tx: &mut Tx, key: &AssignmentKey) {
    if tx.assignments.contains_key(key) {
        return set_divergence(tx, key, None);
    }
    if !tx.works.contains_key(&key.work_key()) {
        tx.put_work(&key.work_key(), Some(Work::blank(tx.new_meta())));
    }
    let remove = Desired::Remove {
        keep_resources: false,
    };
    let tombstone = Assignment::new(tx.sequence, remove);
    issue(tx, key, tombstone, Notify::Always);
}

/// A cluster that slept through a recovery joins a rebuilt Work if it holds exactly that content.
pub(crate) fn add_to_rebuilt_work(tx: &mut Tx, key: &AssignmentKey, held: Option<Digest>) {
    let Some(work) = tx.works.get(&key.work_key()) else {
        return;
    };
    if !work.rebuilt || Some(work.latest.digest) != held || !is_a_plain_list(work.placement()) {
        return;
    }
    let name = key.cluster.name.to_string();
    let Err(index) = work.placement().clusters.binary_search(&name) else {
        return;
    };
    let mut work = Work::clone(work);
    let spec = Arc::make_mut(&mut work.spec);
    let placement = spec.placement.get_or_insert_default();
    placement.clusters.insert(index, name);
    work.meta.version = tx.sequence;
    tx.put_work(&key.work_key(), Some(work));
    place_cluster(tx, &key.cluster);
}
