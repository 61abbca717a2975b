//! Makes a Work's next revision, and decides which earlier ones are kept.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::model::states::RevisionOutcome;

use super::draft::{Draft, Origin};
use crate::fleet::{
    model::{
        error::{NotFound, Result},
        fleet::Fleet,
        tx::Tx,
    },
    records::{Fingerprint, Key, Revision, Work},
};
use crate::render::divides_by_workload;

pub(crate) fn kept_revision<'a>(key: &Key, work: &'a Work, number: u32) -> Result<&'a Revision> {
    work.revision(number).ok_or_else(|| {
        let work = key.clone();
        NotFound::Revision { work, number }.into()
    })
}

pub(crate) fn new_revision(tx: &Tx, old: Option<&Work>, draft: &Draft) -> Revision {
    // While a hold keeps a deleted Work running, its numbers must not come to mean other content.
    let deleted = tx.works.get(&draft.key).map(Arc::as_ref);
    let lingering = deleted.filter(|_| tx.withheld_from(&draft.key).next().is_some());
    let mut revision = Revision {
        number: old.or(lingering).map_or(1, |work| work.latest.number + 1),
        digest: draft.bundle.digest,
        objects: draft.objects.len() as u32,
        author: tx.actor.clone(),
        replicas: draft.replicas.clone(),
        divides_by_workload: divides_by_workload(&draft.content, &draft.content.manifests),
        template: draft.template.clone(),
        summary: Some(draft.summary.clone()),
        ..Revision::blank(tx.now)
    };
    if let Some(forecast) = tx.forecast.get(&draft.key)
        && let Some(template) = &mut revision.template
        && let Some(chart) = &mut Arc::make_mut(template).chart
    {
        chart.expected = forecast.wanted().into_iter().map(Fingerprint::of).collect();
        let counts = forecast.outputs().map(|objects| objects.running.objects);
        revision.objects += counts.max().unwrap_or_default();
        let totals = forecast.outputs().flat_map(|objects| &objects.replicas);
        revision.replicas.extend(totals);
        revision.divides_by_workload |= forecast.outputs().any(|it| it.divides_by_workload);
    }
    match &draft.origin {
        Origin::Caller => {}
        Origin::Undo {
            revision: restored,
            urgent,
        } => {
            let how = if *urgent {
                ", without soaks or approvals"
            } else {
                ""
            };
            revision.note = format!("undo to revision {restored}{how}");
            revision.restores = Some(*restored);
            revision.urgent = *urgent;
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

fn last_completed(revisions: &[Revision]) -> Option<u32> {
    revisions
        .iter()
        .rfind(|revision| revision.has_completed())
        .map(|revision| revision.number)
}

/// What a cluster may be given while it waits for `latest`. Nothing that an undo is taking back
/// counts as good.
pub(crate) fn last_good_revision(earlier: &[Revision], latest: &Revision) -> Option<u32> {
    let completed = last_completed(earlier)?;
    let all = earlier.iter().chain([latest]);
    let is_undone = all
        .filter(|revision| revision.number > completed)
        .filter_map(|revision| revision.restores)
        .any(|restored| restored < completed);
    (!is_undone).then_some(completed)
}

/// Those that a cluster runs, is pinned to or may go back to,
/// and the last of `revisions` that completed.
pub(crate) fn revisions_in_use(fleet: &Fleet, key: &Key, revisions: &[Revision]) -> BTreeSet<u32> {
    let assigned = fleet.work_assignments(key).flat_map(|(_, it)| {
        [
            it.revision(),
            it.desired.revision(),
            it.sent_in_place_of(),
            it.previous,
            it.pin.as_ref().map(|pin| pin.revision),
        ]
    });
    assigned
        .chain([last_completed(revisions)])
        .flatten()
        .collect()
}

/// The revisions that stay when a new one comes: the newest, and those in use.
pub(crate) fn revisions_to_keep(fleet: &Fleet, key: &Key, work: &Work) -> Vec<Revision> {
    let outcome = match work.latest_outcome() {
        RevisionOutcome::Progressing => RevisionOutcome::Superseded,
        outcome => outcome,
    };
    let mut all = work.earlier.clone();
    all.push(Revision {
        outcome: Some(outcome),
        ..work.latest.clone()
    });
    let in_use = revisions_in_use(fleet, key, &all);
    let workspace = fleet.workspaces.get(&key.workspace);
    let kept = workspace.map_or(1, |workspace| workspace.revisions_to_keep());
    let newest = all.iter().rev().take(kept as usize - 1);
    let newest: BTreeSet<_> = newest.map(|revision| revision.number).collect();
    all.retain(|revision| in_use.contains(&revision.number) || newest.contains(&revision.number));
    for revision in &mut all {
        if !in_use.contains(&revision.number) {
            revision.summary = None;
        }
    }
    all
}
