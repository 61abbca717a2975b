//! Takes a Work off a cluster: issues the tombstone, and drops the assignment once that is
//! confirmed.

use std::sync::Arc;

use towline_common::model::names::Name;

use super::{
    issue::{Notify, Reissue, issue},
    withheld_change::{set_revision, wait_to_change, withhold},
};
use crate::fleet::{
    hold::barrier::Wait,
    model::{assignment_state::StateCounts, fleet::Fleet, tx::Tx},
    records::{Assignment, AssignmentKey, Desired, Key, Phase, RemovalSpec, WithheldChange, Work},
};

/// The Work does not belong on the cluster.
pub(crate) fn unassign(tx: &mut Tx, key: &AssignmentKey, work: &Work, reissue: Reissue) {
    let Some(old) = tx.assignments.get(key).cloned() else {
        return;
    };
    if old.desired == Desired::UNSENT {
        return drop_assignment(tx, key);
    }
    let is_final = is_final_removal(tx, key, work);
    if old.retained && !is_final {
        return update_retained(tx, key, work, &old);
    }
    if !old.is_leaving() && !is_final {
        tx.departing.push(key.clone());
    }
    issue_tombstone(tx, key, work, reissue);
}

/// A retained copy still follows a suspension and a rollback.
fn update_retained(tx: &mut Tx, key: &AssignmentKey, work: &Work, old: &Assignment) {
    let mut next = old.clone();
    next.suspend = work.spec.suspend;
    if let Some(target) = work.rolled_back_to(&next) {
        set_revision(tx, key, &mut next, work, Some(target));
        next.running_removal_spec = running_removal_spec(&next, work);
    }
    issue(tx, key, next, Notify::IfChanged);
}

/// Makes sure that the removal which follows keeps every object.
pub(crate) fn release_objects(tx: &mut Tx, key: &AssignmentKey) {
    let old = &tx.assignments[key];
    if old.desired == Desired::UNSENT {
        return;
    }
    let next = Assignment {
        desired: Desired::Remove {
            keep_resources: true,
        },
        retained: false,
        pin: None,
        withheld: None,
        ..Assignment::clone(old)
    };
    issue(tx, key, next, Notify::IfChanged);
}

/// The Work or the cluster is being deleted, which waits for nothing.
fn is_final_removal(fleet: &Fleet, key: &AssignmentKey, work: &Work) -> bool {
    let cluster = fleet.clusters.get(&key.cluster);
    work.deletion.is_some() || cluster.is_some_and(|cluster| cluster.removing)
}

fn wait_to_remove(tx: &Tx, key: &AssignmentKey, work: &Work, old: &Assignment) -> Option<Wait> {
    if old.has_tombstone() {
        return None;
    }
    let has_held_dependent = || {
        let mut retained = tx.retained_on(&key.cluster);
        retained.any(|other| other != key && kept_dependencies(tx, other).contains(&key.work))
    };
    wait_to_change(tx, key, work, old, false).or_else(|| has_held_dependent().then(Wait::default))
}

/// The Works that a copy whose removal is held depends on. Removal goes in reverse, so they stay.
fn kept_dependencies(fleet: &Fleet, key: &AssignmentKey) -> Vec<Name> {
    let assignment = &fleet.assignments[key];
    let work = fleet.works.get(&key.work_key());
    let Some(work) = work.filter(|_| assignment.withheld_change() == Some(WithheldChange::Removal))
    else {
        return Vec::new();
    };
    let running = assignment.running_removal_spec.as_ref();
    let spec = running.map_or(&work.spec, |RemovalSpec(spec)| spec);
    let names = spec.depends_on.iter();
    names
        .filter_map(|name| Name::subdomain(name).ok())
        .collect()
}

/// Takes back the tombstones that this change has already given to a held copy's dependencies.
fn keep_dependencies(tx: &mut Tx, dependent: &AssignmentKey) {
    for name in kept_dependencies(tx, dependent) {
        let key = AssignmentKey::new(&dependent.cluster.beside(&name), &dependent.cluster.name);
        let before = tx.before().assignments.get(&key).cloned();
        if let Some(before) = before.filter(|before| before.digest().is_some())
            && tx
                .assignments
                .get(&key)
                .is_some_and(|it| it.has_tombstone())
            && let Some(work) = tx.works.get(&key.work_key()).cloned()
        {
            tx.put_assignment(&key, Some(Assignment::clone(&before)));
            withhold_removal(tx, &key, &work, &before, Wait::default());
        }
    }
}

/// The copy is retained, and so counts as leaving while it goes on running.
fn withhold_removal(tx: &mut Tx, key: &AssignmentKey, work: &Work, old: &Assignment, wait: Wait) {
    let running = old.running_removal_spec.clone();
    let mut next = Assignment {
        retained: true,
        arriving: false,
        suspend: work.spec.suspend,
        running_removal_spec: running.or_else(|| running_removal_spec(old, work)),
        rendering: None,
        progress: None,
        ..old.clone()
    };
    next.edit_withheld(|withheld| withheld.review_at = None);
    withhold(&mut next, WithheldChange::Removal, wait);
    issue(tx, key, next, Notify::IfChanged);
    keep_dependencies(tx, key);
}

/// Unless a hold keeps it back.
pub(crate) fn issue_tombstone(tx: &mut Tx, key: &AssignmentKey, work: &Work, reissue: Reissue) {
    let old = tx.assignments[key].clone();
    if let Some(wait) = wait_to_remove(tx, key, work, &old) {
        return withhold_removal(tx, key, work, &old, wait);
    }
    let was_released = matches!(
        old.desired,
        Desired::Remove {
            keep_resources: true
        }
    );
    let keep_resources = was_released || work.deletion.is_some_and(|it| it.keep_resources);
    let mut removal_spec = old
        .running_removal_spec
        .clone()
        .or_else(|| running_removal_spec(&old, work));
    // A later revision may be there to mend an account that cannot carry the removal out.
    if let Some(RemovalSpec(spec)) = &mut removal_spec
        && old.is_leaving()
        && reissue != Reissue::None
    {
        let account = &mut Arc::make_mut(spec).service_account;
        account.clone_from(&work.spec.service_account);
    }
    let next = Assignment {
        suspend: work.revived || (work.spec.suspend && !is_final_removal(tx, key, work)),
        pruned_through: old.pruned_through,
        report: old.report.clone(),
        divergence: old.divergence,
        missed_rollback_to: old.unanswered_rollback(),
        running_removal_spec: removal_spec,
        chart: old.chart.clone(),
        withheld: old.withheld.clone().filter(|_| old.has_tombstone()),
        ..Assignment::new(old.sequence, Desired::Remove { keep_resources })
    };
    issue(tx, key, next, reissue.for_tombstone());
}

/// That of the revision that a cluster runs, if the two differ and a rollout that has not
/// completed, or a pin, has kept the latest from it.
fn running_removal_spec(assignment: &Assignment, work: &Work) -> Option<RemovalSpec> {
    if matches!(work.phase(), None | Some(Phase::Completed)) && assignment.pin.is_none() {
        return None;
    }
    let number = assignment.sent_in_place_of().or(assignment.revision())?;
    let running = &work.revision(number)?.summary.as_ref()?.removal_spec;
    (*running != RemovalSpec::of(&work.spec)).then(|| running.clone())
}

/// Removes an assignment, and whatever was only waiting for it to go.
pub(crate) fn drop_assignment(tx: &mut Tx, key: &AssignmentKey) {
    tx.put_assignment(key, None);
    finish_deleting_work(tx, &key.work_key());
}

/// A deleted Work goes with its last assignment.
pub(crate) fn finish_deleting_work(tx: &mut Tx, key: &Key) {
    let is_deleted = tx
        .works
        .get(key)
        .is_some_and(|work| work.deletion.is_some());
    if is_deleted && tx.state_counts(key) == StateCounts::default() {
        tx.put_work(key, None);
    }
}
