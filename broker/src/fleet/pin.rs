//! Pins a Work on a cluster to a revision, and unpins it.

use std::sync::Arc;

use towline_common::model::bundle::Digest;

use crate::fleet::{
    assignment::{
        issue::{Notify, issue},
        withheld_directive::is_pinned_before_rendering,
    },
    brake::checks::{Confirmed, check_pin},
    due::holds::{assign_again, review_cluster},
    freeze::check_reason,
    hold::active::Hold,
    model::{
        error::{Conflict, DecisionError, NotFound, PinProblem, Result},
        event::Event,
        fleet::Fleet,
        tx::Tx,
    },
    records::{
        Assignment, AssignmentKey, ContentSummary, Pin, RenderState, Rendering, Revision,
        WithheldDirective,
    },
    work::revisions::kept_revision,
};

/// What a user asks for.
pub(crate) struct PinDraft {
    pub(crate) at: AssignmentKey,
    /// None is the one that the cluster runs.
    pub(crate) revision: Option<u32>,
    pub(crate) reason: String,
    /// With the digest of its revision, if that had none, as no cluster was running it.
    pub(crate) summary: Option<(Digest, ContentSummary)>,
}

/// The revision that a pin would be at.
pub(crate) fn revision_to_pin<'a>(
    fleet: &'a Fleet,
    at: &AssignmentKey,
    asked: Option<u32>,
) -> Result<&'a Revision> {
    let refuse = |problem| DecisionError::Pin {
        work: at.work.clone(),
        cluster: at.cluster.name.clone(),
        problem,
    };
    let key = at.work_key();
    fleet.cluster(&at.cluster)?;
    let work = fleet.work(&key)?;
    let assignment = fleet.assignments.get(at).filter(|it| !it.is_leaving());
    let assignment = assignment.ok_or_else(|| refuse(PinProblem::NotPlaced))?;
    if assignment.divergence.is_some() {
        return Err(refuse(PinProblem::Diverged));
    }
    let running = || running_revision(assignment).filter(|it| work.revision(*it).is_some());
    let number = asked.or_else(running);
    kept_revision(
        &key,
        work,
        number.ok_or_else(|| refuse(PinProblem::RunsNothing))?,
    )
}

/// A change that the cluster has not started is not what it runs.
fn running_revision(assignment: &Assignment) -> Option<u32> {
    if assignment.has_started() {
        return assignment.desired.revision();
    }
    if let Some(WithheldDirective::Unsent { agent_has }) = assignment.withheld_directive() {
        return agent_has;
    }
    let reported = || Some(assignment.report.as_ref()?.status.decode().revision);
    assignment.sent_in_place_of().or_else(reported)
}

pub(crate) fn pin(tx: &mut Tx, draft: PinDraft, confirmed: Confirmed) -> Result<()> {
    let at = &draft.at;
    check_reason(&draft.reason)?;
    let revision = revision_to_pin(tx, at, draft.revision)?;
    let number = revision.number;
    if revision.summary.is_none() {
        let read = draft
            .summary
            .filter(|(digest, _)| *digest == revision.digest);
        let (_, summary) = read.ok_or_else(|| DecisionError::Conflict {
            kind: "work",
            name: at.work.clone(),
            problem: Conflict::StaleDraft,
        })?;
        tx.edit_work(&at.work_key(), |work| {
            if let Some(revision) = work.earlier.iter_mut().find(|it| it.number == number) {
                revision.summary = Some(Arc::new(summary));
            }
        });
    }
    if confirmed == Confirmed::No {
        check_pin(tx, at, number)?;
    }
    let pin = Pin {
        revision: number,
        author: tx.actor.clone(),
        reason: draft.reason,
        created: tx.now,
    };
    let work = &at.work;
    let message = Hold::Pin { work, pin: &pin }.to_string();
    tx.record_action(Event::new("ClusterPinned", message).on_assignment(at));
    let mut next = Assignment::clone(&tx.assignments[at]);
    if next.desired.revision() == Some(number) {
        cancel_rendering(&mut next, number);
    }
    next.pin = Some(Arc::new(pin));
    let notify = if is_pinned_before_rendering(tx, at, &next) {
        Notify::Always
    } else {
        Notify::IfChanged
    };
    store(tx, at, next, notify);
    if confirmed == Confirmed::Yes {
        confirm_rendering(tx, at);
    }
    Ok(())
}

/// The cluster keeps the content that it has. No inputs have this hash, so it is made anew later.
fn cancel_rendering(next: &mut Assignment, revision: u32) {
    if next.has_content() {
        return;
    }
    next.rendering = Some(Arc::new(Rendering {
        revision,
        inputs: Digest([0; 32]),
        state: RenderState::Done,
        change: 0,
        confirmed: false,
    }));
}

/// What a chart prunes is known only once it has been rendered.
fn confirm_rendering(tx: &mut Tx, at: &AssignmentKey) {
    let mut next = Assignment::clone(&tx.assignments[at]);
    if next.awaits_rendering()
        && let Some(rendering) = &mut next.rendering
    {
        Arc::make_mut(rendering).confirmed = true;
        issue(tx, at, next, Notify::IfChanged);
    }
}

/// Also of a Work that is being deleted, which the pin keeps on the cluster.
pub(crate) fn unpin(tx: &mut Tx, at: &AssignmentKey) -> Result<()> {
    let assignment = tx.assignments.get(at);
    let mut next = assignment.map(|it| Assignment::clone(it));
    let pin = next.as_mut().and_then(|next| next.pin.take());
    let (Some(next), Some(pin)) = (next, pin) else {
        let work = at.work.clone();
        let cluster = at.cluster.name.clone();
        return Err(NotFound::Pin { work, cluster }.into());
    };
    let message = format!("no longer pinned at revision {}", pin.revision);
    tx.record_action(Event::new("ClusterUnpinned", message).on_assignment(at));
    store(tx, at, next, Notify::IfChanged);
    Ok(())
}

/// For an assignment whose pin has changed. Works that depend on it may have been deferred.
fn store(tx: &mut Tx, at: &AssignmentKey, next: Assignment, notify: Notify) {
    issue(tx, at, next, notify);
    review_cluster(tx, &at.cluster);
    assign_again(tx, at);
}
