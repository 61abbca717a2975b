//! Applies Works: all of them, or none.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use towline_common::model::{
    Invalid,
    names::{Labels, Name},
    states::{ApplyOutcome, AssignmentState},
};
use towline_proto::v1::WorkSpec;

use super::{
    dependencies::{check_cycles, record_dependencies},
    describe::describe_apply,
    draft::{Draft, Origin},
    history::next_history,
    moves::{defers_content, record_moves},
    revisions::{last_good_revision, new_revision, revisions_to_keep},
};
use crate::fleet::{
    assignment::{divergence::end_divergence, issue::Reissue, removal::release_objects},
    brake::{
        checks::{Confirmed, check_applied_works},
        evacuation::{lost_clusters, remember_losses},
    },
    due::rollouts::advance_rollouts,
    model::{
        error::{Result, check_version},
        event::Event,
        fleet::Fleet,
        tx::Tx,
    },
    placement::place::place_work,
    records::{Key, Meta, Phase, Rollout, Schedule, Work},
};

pub(crate) fn apply_works(
    tx: &mut Tx,
    drafts: &[Draft],
    confirmed: Confirmed,
) -> Result<Vec<ApplyOutcome>> {
    check_distinct(drafts)?;
    let before = Fleet::clone(tx);
    tx.defers_content = defers_content(drafts);
    let mut outcomes = Vec::with_capacity(drafts.len());
    for draft in drafts {
        outcomes.push(apply_one(tx, draft)?);
    }
    for draft in drafts {
        record_dependencies(tx, &before, draft);
    }
    record_moves(tx, &before, drafts);
    advance_rollouts(tx);
    let mut acyclic = HashSet::new();
    for draft in drafts {
        check_cycles(tx, &draft.key, &mut acyclic)?;
    }
    if confirmed == Confirmed::No {
        check_applied_works(tx, drafts.iter().map(|draft| &draft.key))?;
    }
    for Draft { key, .. } in drafts {
        let lost = lost_clusters(&before, tx, key);
        remember_losses(tx, key, &lost);
    }
    Ok(outcomes)
}

fn check_distinct(drafts: &[Draft]) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    for Draft { key, .. } in drafts {
        if !seen.insert(key) {
            let problem = format!("work {:?} is given twice", key.name);
            return Err(Invalid::new("works", problem));
        }
    }
    Ok(())
}

fn apply_one(tx: &mut Tx, draft: &Draft) -> Result<ApplyOutcome> {
    let key = &draft.key;
    tx.workspace(&key.workspace)?;
    let stored = tx.works.get(key).cloned();
    // A Work that is being deleted is made anew; it inherits only the duty to clean up.
    let live = stored.as_deref().filter(|work| work.deletion.is_none());
    let version = live.map(|work| work.meta.version);
    check_version("work", key, &draft.expected_version, version)?;
    let same_content = live.filter(|work| work.latest.digest == draft.bundle.digest);
    let is_same = same_content
        .is_some_and(|work| work.spec == draft.spec && work.meta.labels == draft.labels);
    let has_diverged = tx.state_counts(key).of(AssignmentState::Diverged) > 0;
    if is_same && !has_diverged {
        return Ok(ApplyOutcome::Unchanged);
    }

    release_revived(tx, key);
    let mut work = match same_content {
        Some(old) => Work {
            decided: tx.sequence,
            rebuilt: false,
            ..with_settings(tx, old, draft.labels.clone(), draft.spec.clone())
        },
        None => {
            let mut work = with_new_revision(tx, live, draft);
            work.history = Arc::new(next_history(tx, stored.as_deref(), draft)?);
            tx.add_bundle(draft.bundle.clone());
            work
        }
    };
    if matches!(draft.origin, Origin::Undo { .. }) {
        work.released_document = live.and_then(|old| old.released_document);
    }
    let outcome = match live {
        Some(_) => ApplyOutcome::Configured,
        None => ApplyOutcome::Created,
    };
    let message = describe_apply(live, &work, &draft.origin, draft.changes.as_ref());
    tx.put_work(key, Some(work));
    let reissue = match same_content {
        _ if has_diverged => Reissue::All,
        None => Reissue::Tombstones,
        Some(_) => Reissue::None,
    };
    place_work(tx, key, reissue);
    end_divergence(tx, key);
    tx.record_action(Event::new("WorkApplied", message).on_work(key));
    Ok(outcome)
}

/// A new Work takes the name of a revived one, whose objects nobody has said to delete.
fn release_revived(tx: &mut Tx, key: &Key) {
    if !tx.works.get(key).is_some_and(|work| work.revived) {
        return;
    }
    let fleet = Fleet::clone(tx);
    for (at, _) in fleet.work_assignments(key) {
        release_objects(tx, at);
    }
}

/// The Work after an apply that changes its content, but for its history.
fn with_new_revision(tx: &Tx, old: Option<&Work>, draft: &Draft) -> Work {
    let meta = Meta {
        version: tx.sequence,
        labels: draft.labels.clone(),
        ..old.map_or_else(|| tx.new_meta(), |old| old.meta.clone())
    };
    let mut work = Work::new(meta, draft.spec.clone(), new_revision(tx, old, draft));
    let mut was_paused = false;
    if let Some(old) = old {
        work.earlier = revisions_to_keep(tx, &draft.key, old);
        work.recent_losses.clone_from(&old.recent_losses);
        work.failed_over = still_failed_over(old, &draft.spec);
        work.schedule = kept_schedule(old, &draft.spec);
        work.awaited.clone_from(&old.awaited);
        work.owner.clone_from(&old.owner);
        was_paused = old.rollout.as_ref().is_some_and(|rollout| rollout.paused);
    }
    if draft.spec.rollout.is_some() {
        let urgent = matches!(draft.origin, Origin::Undo { urgent: true, .. });
        work.rollout = Some(Rollout {
            last_good: last_good_revision(&work.earlier, &work.latest),
            paused: was_paused && !urgent,
            urgent,
            ..Rollout::default()
        });
    }
    work
}

/// The Work after an edit that leaves its content as it is.
pub(super) fn with_settings(tx: &Tx, old: &Work, labels: Labels, spec: Arc<WorkSpec>) -> Work {
    Work {
        meta: Meta {
            version: tx.sequence,
            labels,
            ..old.meta.clone()
        },
        rollout: edited_rollout(old, &spec),
        failed_over: still_failed_over(old, &spec),
        schedule: kept_schedule(old, &spec),
        rebuilt: old.rebuilt && old.spec.placement == spec.placement,
        released_document: None,
        spec,
        ..old.clone()
    }
}

/// A change of the placement is the way to give a cluster its replicas back.
fn still_failed_over(old: &Work, spec: &WorkSpec) -> BTreeSet<Name> {
    if old.spec.placement == spec.placement {
        old.failed_over.clone()
    } else {
        BTreeSet::new()
    }
}

/// As with [`still_failed_over`], a new placement forgets which clusters were displaced.
fn kept_schedule(old: &Work, spec: &WorkSpec) -> Arc<Schedule> {
    let mut schedule = old.schedule.clone();
    if old.spec.placement != spec.placement {
        Arc::make_mut(&mut schedule).displaced.clear();
    }
    schedule
}

fn edited_rollout(work: &Work, spec: &WorkSpec) -> Option<Rollout> {
    match (&spec.rollout, work.rollout.clone()) {
        // Every cluster has this revision already, but it counts as good only if it has been
        // Healthy.
        (Some(_), None) => {
            let phase = if work.latest.has_completed() {
                Phase::Completed
            } else {
                Phase::Running
            };
            Some(Rollout {
                phase,
                last_good: last_good_revision(&work.earlier, &work.latest),
                ..Rollout::default()
            })
        }
        // A soak that was over may have been made longer.
        (Some(_), Some(rollout)) => Some(Rollout {
            confirming: rollout.confirming && spec.rollout == work.spec.rollout,
            ..rollout
        }),
        (None, rollout) => rollout.filter(|rollout| rollout.stopped().is_some()),
    }
}
