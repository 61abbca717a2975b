//! Applying and deleting Works.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use towline_common::model::{
    Invalid,
    names::Name,
    states::{AssignmentState, Outcome},
    text::count,
};

use super::{
    Fleet, FleetError, Result, Tx,
    assigning::Reissue,
    brake, check_version,
    draft::{Draft, Origin, rules_of},
    events::Event,
    history::{Content, RevisionChange},
    moves::defers_content,
    new_uid,
    records::{DeleteRequest, Dependency, History, Key, Meta, Phase, Revision, Rollout, Work},
    revisions::last_good,
};

pub(crate) fn apply(tx: &mut Tx, drafts: &[Draft], confirm: bool) -> Result<Vec<Outcome>> {
    let before = Fleet::clone(tx);
    let mut seen = HashSet::new();
    if let Some(twice) = drafts.iter().find(|draft| !seen.insert(&draft.key)) {
        return Err(
            Invalid::new("works", format!("work {:?} is given twice", twice.key.name)).into(),
        );
    }
    tx.defers_content = defers_content(drafts);
    let outcomes = drafts
        .iter()
        .map(|draft| apply_one(tx, draft))
        .collect::<Result<_>>()?;
    drafts
        .iter()
        .for_each(|draft| record_dependencies(tx, &before, draft));
    tx.record_moves(&before, drafts);
    tx.advance_rollouts();
    let mut acyclic = HashSet::new();
    for draft in drafts {
        check_cycles(tx, &draft.key, &mut acyclic)?;
    }
    if !confirm {
        brake::check_works(tx, drafts)?;
    }
    for Draft { key, .. } in drafts {
        let lost = brake::lost_clusters(&before, tx, key);
        brake::note_losses(tx, key, &lost);
    }
    Ok(outcomes)
}

/// Ties a new revision to those that its dependencies are at, once the whole apply has been made.
fn record_dependencies(tx: &mut Tx, before: &Fleet, draft: &Draft) {
    let is_new = before
        .live_work(&draft.key)
        .is_none_or(|old| old.latest.digest != draft.bundle.digest);
    let current = |name: &String| {
        let name = Name::subdomain(name).ok()?;
        let work = tx.live_work(&draft.key.beside(&name))?;
        Some((
            name,
            Dependency {
                uid: work.meta.uid.clone(),
                revision: work.latest.number,
            },
        ))
    };
    let dependencies: BTreeMap<_, _> = draft.spec.depends_on.iter().filter_map(current).collect();
    if is_new && !dependencies.is_empty() {
        tx.edit_work(&draft.key, |work| work.latest.dependencies = dependencies);
    }
}

fn apply_one(tx: &mut Tx, draft: &Draft) -> Result<Outcome> {
    let key = &draft.key;
    tx.workspace(&key.workspace)?;
    let stored = tx.works.get(key).cloned();
    // A Work that is being deleted is made anew; it inherits only the duty to clean up.
    let living = stored.as_deref().filter(|work| work.deletion.is_none());
    check_version(
        "work",
        key,
        &draft.expected_version,
        living.map(|work| work.meta.version),
    )?;
    let same_content = living.filter(|work| work.latest.digest == draft.bundle.digest);
    let has_diverged = tx.tally(key).of(AssignmentState::Diverged) > 0;
    if !has_diverged
        && same_content
            .is_some_and(|work| work.spec == draft.spec && work.meta.labels == draft.labels)
    {
        return Ok(Outcome::Unchanged);
    }

    tx.release_revived(key);
    let (uid, created) = living.map_or_else(
        || (new_uid(), tx.now),
        |work| (work.meta.uid.clone(), work.meta.created),
    );
    let meta = Meta {
        uid,
        created,
        version: tx.sequence,
        labels: draft.labels.clone(),
    };
    let mut work = match same_content {
        Some(work) => {
            let rollout = edited_rollout(work, draft);
            Work {
                decided: tx.sequence,
                meta,
                spec: draft.spec.clone(),
                rollout,
                rebuilt: false,
                ..work.clone()
            }
        }
        None => {
            let latest = new_revision(tx, living, draft);
            let earlier = living
                .map(|work| tx.revisions_to_keep(key, work))
                .unwrap_or_default();
            let urgent = matches!(draft.origin, Origin::Undo { urgent: true, .. });
            let was_paused = living
                .and_then(|work| work.rollout.as_ref())
                .is_some_and(|rollout| rollout.paused);
            let rollout = draft.spec.rollout.is_some().then(|| Rollout {
                last_good: last_good(&earlier, &latest),
                paused: was_paused && !urgent,
                urgent,
                ..Rollout::default()
            });
            let history = Arc::new(next_history(tx, stored.as_deref(), draft)?);
            let recent_losses = living
                .map(|work| work.recent_losses.clone())
                .unwrap_or_default();
            tx.add_bundle(draft.bundle.clone());
            Work {
                earlier,
                history,
                rollout,
                recent_losses,
                ..Work::new(meta, draft.spec.clone(), latest)
            }
        }
    };
    // A change of the placement is the way to give a cluster its replicas back.
    let same_placement = living.filter(|old| old.spec.placement == draft.spec.placement);
    work.failed_over = same_placement
        .map(|old| old.failed_over.clone())
        .unwrap_or_default();
    work.awaited = living.map(|old| old.awaited.clone()).unwrap_or_default();
    let outcome = if living.is_some() {
        Outcome::Configured
    } else {
        Outcome::Created
    };
    let mut message = format!(
        "{outcome}: revision {}, {}",
        work.latest.number,
        count(work.latest.objects, "object")
    );
    if matches!(draft.origin, Origin::Undo { .. }) {
        message += &format!("; {}", work.latest.note);
    }
    tx.put_work(key, Some(work));
    let reissue = match (has_diverged, same_content) {
        (true, _) => Reissue::All,
        (false, None) => Reissue::Tombstones,
        (false, Some(_)) => Reissue::None,
    };
    tx.place_work(key, reissue);
    tx.end_divergence(key);
    tx.record(Event::new("WorkApplied", message).on_work(key));
    Ok(outcome)
}

/// The rollout after an apply that leaves the content as it is.
fn edited_rollout(work: &Work, draft: &Draft) -> Option<Rollout> {
    match (&draft.spec.rollout, work.rollout.clone()) {
        // Every cluster has this revision already, but it counts as good only if it has been Healthy.
        (Some(_), None) => {
            let phase = if work.latest.has_completed() {
                Phase::Completed
            } else {
                Phase::Running
            };
            Some(Rollout {
                phase,
                last_good: last_good(&work.earlier, &work.latest),
                ..Rollout::default()
            })
        }
        // A soak that was over may have been made longer.
        (Some(_), Some(rollout)) => Some(Rollout {
            confirming: rollout.confirming && draft.spec.rollout == work.spec.rollout,
            ..rollout
        }),
        (None, rollout) => rollout.filter(|rollout| rollout.stopped().is_some()),
    }
}

fn new_revision(tx: &Tx, living: Option<&Work>, draft: &Draft) -> Revision {
    let mut revision = Revision {
        number: living.map_or(1, |work| work.latest.number + 1),
        digest: draft.bundle.digest,
        objects: draft.objects.len() as u32,
        author: tx.actor.clone(),
        replicas: draft.replicas.clone(),
        template: draft.template.clone(),
        summary: Some(draft.summary.clone()),
        ..Revision::blank(tx.now)
    };
    match &draft.origin {
        Origin::Caller => {}
        Origin::Undo {
            revision: restored,
            urgent,
        } => {
            let haste = if *urgent {
                ", without soaks or approvals"
            } else {
                ""
            };
            revision.note = format!("undo to revision {restored}{haste}");
            revision.restores = Some(*restored);
        }
        Origin::Recovered {
            cluster,
            revision: held,
        } => {
            revision.note = format!("recovered from cluster {cluster}");
            revision.number = revision.number.max(*held);
        }
    }
    revision
}

fn next_history(tx: &Tx, old: Option<&Work>, draft: &Draft) -> Result<History> {
    let places = draft.places.clone();
    let Some(old) = old else {
        return Ok(History {
            places,
            ..History::default()
        });
    };
    let none = BTreeSet::new();
    let old_objects = match (draft.needs_objects_of(tx), &draft.replaced) {
        (None, _) => &none,
        (Some(needed), Some((digest, objects))) if needed == *digest => objects,
        _ => {
            return Err(FleetError::Conflict(format!(
                "work {:?} was changed by somebody else just now; try again",
                draft.key.name
            )));
        }
    };
    Ok(old.history.advance(RevisionChange {
        old: Content {
            objects: old_objects,
            rules: &rules_of(&old.spec)?,
        },
        new: Content {
            objects: &draft.objects,
            rules: &draft.rules,
        },
        marked: old
            .latest
            .summary
            .as_ref()
            .map_or(&[], |outline| &outline.marked),
        places,
        keep_old: old.deletion.is_some_and(|deletion| deletion.keep_resources),
        has_tombstones: tx.tally(&draft.key).of(AssignmentState::Deleting) > 0,
        sequence: tx.sequence,
        settled: settled(tx, old, draft),
    }))
}

/// The sequence up to which no cluster needs to hear of what has left the Work.
fn settled(fleet: &Fleet, old: &Work, draft: &Draft) -> u64 {
    let assigned = fleet
        .assignments_of(&draft.key, Name::default())
        .map(|(_, assignment)| assignment.settled);
    // A rollout may still give a cluster the last good revision, or the one that it runs now.
    let last_good = old.revisions().rfind(|revision| revision.has_completed());
    let returning = last_good
        .or(old.revisions().next())
        .filter(|_| draft.spec.rollout.is_some());
    assigned
        .chain(returning.map(|revision| revision.created.0))
        .min()
        .unwrap_or(u64::MAX)
}

/// Walks depth first without recursion, as a chain of dependencies may be as long as there are Works.
fn check_cycles(fleet: &Fleet, start: &Key, acyclic: &mut HashSet<Key>) -> Result<()> {
    let mut path = vec![(start.clone(), 0)];
    let mut on_path = HashSet::from([start.clone()]);
    while let Some((key, visited)) = path.last_mut() {
        let work = fleet.live_work(key);
        let next = work.and_then(|work| Name::subdomain(work.spec.depends_on.get(*visited)?).ok());
        *visited += 1;
        match next.map(|name| key.beside(&name)) {
            None => {
                on_path.remove(key);
                acyclic.extend(path.pop().map(|(key, _)| key));
            }
            Some(next) if acyclic.contains(&next) => {}
            Some(next) if !on_path.insert(next.clone()) => {
                let cycle: Vec<_> = path
                    .iter()
                    .map(|(key, _)| &*key.name)
                    .skip_while(|name| **name != *next.name)
                    .take(20)
                    .collect();
                return Err(Invalid::new(
                    "spec.dependsOn",
                    format!(
                        "this makes a cycle: {} -> {}",
                        cycle.join(" -> "),
                        next.name
                    ),
                )
                .into());
            }
            Some(next) => path.push((next, 0)),
        }
    }
    Ok(())
}

pub(crate) fn delete(
    tx: &mut Tx,
    key: &Key,
    asked: DeleteRequest,
    expected_version: &str,
) -> Result<()> {
    let work = tx.work(key)?.clone();
    check_version("work", key, expected_version, Some(work.meta.version))?;
    // Once asked for, keeping is not undone by repeating the command without it.
    let keep_resources = asked.keep_resources
        || work
            .deletion
            .is_some_and(|deletion| deletion.keep_resources);
    let deletion = Some(DeleteRequest {
        keep_resources,
        ..asked
    });
    if work.deletion != deletion || work.revived {
        let meta = Meta {
            version: tx.sequence,
            ..work.meta.clone()
        };
        let deleted = Work {
            meta,
            deletion,
            decided: tx.sequence,
            rebuilt: false,
            revived: false,
            ..(*work).clone()
        };
        tx.put_work(key, Some(deleted.clone()));
        // The tombstones take what they need from the rollout and the earlier revisions, which can then go.
        tx.place_work(key, Reissue::None);
        tx.put_work(
            key,
            Some(Work {
                earlier: Vec::new(),
                rollout: None,
                ..deleted
            }),
        );
        tx.end_divergence(key);
        let how = [
            ("deleted", true),
            ("keeping its resources", keep_resources),
            ("by force", asked.forced),
        ];
        let how: Vec<_> = how
            .into_iter()
            .filter_map(|(words, applies)| applies.then_some(words))
            .collect();
        tx.record(Event::new("WorkDeleted", how.join(", ")).on_work(key));
        tx.finish_deleting(key);
    }
    Ok(())
}

impl Tx {
    pub(super) fn finish_deleting(&mut self, key: &Key) {
        if self
            .works
            .get(key)
            .is_some_and(|work| work.deletion.is_some())
            && self.tally(key) == Default::default()
        {
            self.put_work(key, None);
        }
    }
}
