//! Finds the prune candidates that must stay because an object that is kept needs them.

use std::sync::Arc;

use serde_json::Value;
use towline_common::model::{
    manifest::ObjectId,
    spec::removal::{contains, deletes_others},
};

use crate::executor::decide::{
    object::live::Live,
    pass::snapshot::{PruneScope, PruneSnapshot, WatchState},
    prune::{candidate::PruneCandidate, volume_claims::claims_left_by},
    state::{progress::Progress, work::WorkState},
};

/// The unmarked Namespaces and CRDs that would take a kept object with them. None while that cannot
/// be told.
pub(super) fn containers_of_kept(
    snapshot: &PruneSnapshot<'_>,
    state: &WorkState,
) -> Option<Vec<Arc<ObjectId>>> {
    let candidates = state.progress.prune_candidates.iter();
    let unmarked = candidates.filter(|(id, candidate)| deletes_others(id) && !candidate.holds_kept);
    let mut containers: Vec<_> = unmarked.map(|(id, _)| id.clone()).collect();
    if containers.is_empty() {
        return Some(containers);
    }
    let kept = kept_objects(snapshot, state)?;
    containers.retain(|id| {
        let holds_kept =
            |definition: Option<&Value>| kept.iter().any(|other| contains(id, definition, other));
        // A definition can be large, so it is parsed only if something of its group is kept.
        holds_kept(None) && holds_kept(snapshot.live(id).map(Live::value).as_ref())
    });
    Some(containers)
}

/// Those that have been released, and those that will be.
fn kept_objects(snapshot: &PruneSnapshot<'_>, state: &WorkState) -> Option<Vec<ObjectId>> {
    let PruneScope {
        owner,
        terms,
        rules,
        ..
    } = snapshot.scope;
    let mut kept: Vec<_> = state
        .kept
        .iter()
        .map(|(id, _)| ObjectId::clone(id))
        .collect();
    for (id, candidate) in &state.progress.prune_candidates {
        let live = snapshot.live(id);
        if let Some(live) = live {
            kept.extend(claims_left_by(id, live, terms, rules));
        }
        let was_never_made = !candidate.was_ours && live.is_none();
        let real_id = match snapshot.source_of(id) {
            // A mark is for good, so it is not made on a guess that is about to be settled.
            WatchState::Starting => return None,
            WatchState::NotServed => continue,
            WatchState::Served(view) if view.is_watched() && was_never_made => continue,
            WatchState::Served(view) => view.resource.locate(id),
            WatchState::Unavailable(_) => ObjectId::clone(id),
        };
        if candidate.is_kept(terms, rules, id, &real_id, live, &owner.agent) {
            kept.push(real_id);
        }
    }
    Some(kept)
}

/// Whether a workload that is left running without a Work uses this candidate. That is one whose
/// adoption did not last, or one whose new owner is not here when this Work leaves, and may never
/// come.
pub(super) fn is_used_by_released(
    snapshot: &PruneSnapshot<'_>,
    progress: &Progress,
    candidate: &PruneCandidate,
) -> bool {
    let PruneScope { terms, rules, .. } = snapshot.scope;
    let is_given_back = |id: &ObjectId| {
        let (Some(workload), Some(live)) = (progress.prune_candidates.get(id), snapshot.owned(id))
        else {
            return false;
        };
        workload
            .safeguards(terms, rules, id)
            .is_provisionally_adopted(live)
    };
    candidate.users.iter().any(|user| {
        let is_released =
            user.new_owner.is_some() && terms.is_tombstone() || is_given_back(&user.id);
        is_released && !snapshot.new_owners.contains_key(&user.id)
    })
}
