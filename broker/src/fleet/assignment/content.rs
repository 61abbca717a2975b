//! Points an assignment at a revision, and records its content once that has been rendered.

use std::{fmt::Display, sync::Arc};

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    states::AssignmentState,
};

use super::{
    issue::{Notify, issue},
    recipe::recipe,
    redaction::redact_secrets,
};
use crate::{
    fleet::{
        model::{event::Event, fleet::Fleet, tx::Tx},
        records::{
            Assignment, AssignmentKey, Desired, Key, RenderState, Rendering, Report, Revision, Work,
        },
    },
    render::Recipe,
};

/// Content that an assignment waits for.
pub(crate) struct RenderRequest {
    /// As in [`Rendering`].
    pub(crate) inputs: Digest,
    /// The revision's bundle.
    pub(crate) template: Digest,
    /// None if the revision's bundle goes as it is.
    pub(crate) recipe: Option<Recipe>,
}

/// Points an assignment at a revision: at once if its content is at hand, and else once it has been
/// rendered.
pub(crate) fn set_revision(
    tx: &Tx,
    key: &AssignmentKey,
    next: &mut Assignment,
    work: &Work,
    revision: Option<u32>,
) {
    let revision = revision.and_then(|number| work.revision(number));
    remember_previous(next, revision, work.latest.number);
    let Some(revision) = revision else {
        let was_told = next.desired != Desired::UNSENT;
        next.desired = Desired::Wait { was_told };
        next.rendering = None;
        return;
    };
    let recipe = recipe(tx, &key.cluster, revision, next.shares.as_deref());
    let must_wait = tx.defers_content || next.awaits_rendering();
    if recipe.is_none() && (next.digest() == Some(revision.digest) || !must_wait) {
        next.desired = Desired::Run {
            revision: revision.number,
            digest: revision.digest,
        };
        next.rendering = None;
        return;
    }
    let inputs = hash_inputs(tx, &key.cluster, revision, recipe);
    let known = next.rendering.as_ref().filter(|it| it.inputs == inputs);
    let state = match known.map(|rendering| &rendering.state) {
        _ if awaits_claims(tx, &key.cluster, revision) => RenderState::AwaitsClaims,
        None | Some(RenderState::AwaitsClaims) => RenderState::NotYet,
        Some(state) => state.clone(),
    };
    if state == RenderState::Done
        && let Some(digest) = next.digest()
    {
        next.desired = Desired::Run {
            revision: revision.number,
            digest,
        };
    }
    // A revision that has been taken back must not reach the cluster while the earlier one is being
    // rendered.
    if next.desired.revision() > Some(revision.number) {
        next.desired = Desired::Wait { was_told: true };
    }
    next.rendering = Some(Arc::new(Rendering {
        revision: revision.number,
        inputs,
        state,
    }));
}

fn hash_inputs(
    fleet: &Fleet,
    cluster: &Key,
    revision: &Revision,
    recipe: Option<Recipe>,
) -> Digest {
    let workspace = fleet.workspaces.get(&cluster.workspace);
    let salt = workspace.map(|workspace| workspace.salt);
    let inputs = serde_json::json!([salt, revision.digest, recipe]);
    Digest::of(inputs.to_string().as_bytes())
}

fn awaits_claims(fleet: &Fleet, cluster: &Key, revision: &Revision) -> bool {
    let Some(template) = &revision.template else {
        return false;
    };
    let takes_claims = template
        .variables
        .iter()
        .any(|name| name.starts_with("claims."));
    takes_claims && fleet.agent(cluster).is_some_and(|it| it.facts.is_none())
}

/// Remembers what the cluster comes from, as it is about to be given `next`.
fn remember_previous(assignment: &mut Assignment, next: Option<&Revision>, latest: u32) {
    let current = assignment.revision();
    if current == next.map(|revision| revision.number) {
        return;
    }
    // An earlier revision brings objects back, and what later ones said of those must follow.
    if let Some(earlier) = next.filter(|next| next.number < latest) {
        assignment.pruned_through = assignment.pruned_through.min(earlier.created.0);
    }
    assignment.missed_rollback_to = assignment.unanswered_rollback();
    let started = last_started(assignment);
    assignment.previous = started.filter(|started| next.is_some_and(|next| *started < next.number));
    let content = next.map(|revision| revision.restores.unwrap_or(revision.number));
    assignment.rollback_to = content.filter(|content| current > Some(*content));
}

/// The last revision that the cluster has been able to start on.
fn last_started(assignment: &Assignment) -> Option<u32> {
    let sent = assignment.desired.revision();
    let is_unsupported = |report: &Report| {
        report.state == AssignmentState::Failed && report.status.decode().reason == "Unsupported"
    };
    let is_blocked =
        || assignment.waits_for_dependency() || assignment.answer().is_some_and(is_unsupported);
    if sent == assignment.revision() && is_blocked() {
        return assignment.previous;
    }
    sent.or(assignment.revision())
}

/// None unless the assignment waits for the renderer.
pub(crate) fn render_request(fleet: &Fleet, key: &AssignmentKey) -> Option<RenderRequest> {
    let assignment = fleet.assignments.get(key)?;
    if !assignment.awaits_rendering() {
        return None;
    }
    let rendering = assignment.rendering.as_ref()?;
    let work = fleet.works.get(&key.work_key())?;
    let revision = work.revision(rendering.revision)?;
    Some(RenderRequest {
        inputs: rendering.inputs,
        template: revision.digest,
        recipe: recipe(fleet, &key.cluster, revision, assignment.shares.as_deref()),
    })
}

/// `Ok(None)` is the revision's own bundle, and an error's text is stored. A result is dropped if
/// its assignment has moved on meanwhile.
pub(crate) fn record_rendered(
    tx: &mut Tx,
    key: &AssignmentKey,
    inputs: Digest,
    result: &Result<Option<PackedBundle>, impl Display>,
) {
    let Some(request) = render_request(tx, key).filter(|it| it.inputs == inputs) else {
        return;
    };
    let mut next = Assignment::clone(&tx.assignments[key]);
    let revision = next.revision().unwrap_or_default();
    let run = |digest| Desired::Run { revision, digest };
    let rendering = |state| {
        Arc::new(Rendering {
            revision,
            inputs,
            state,
        })
    };
    match result {
        Ok(None) => {
            next.desired = run(request.template);
            next.rendering = None;
        }
        Ok(Some(bundle)) => {
            next.desired = run(bundle.digest);
            next.rendering = Some(rendering(RenderState::Done));
            tx.add_bundle(bundle.clone());
        }
        Err(problem) => {
            let mut problem = problem.to_string();
            redact_secrets(tx, &key.cluster, &mut problem);
            tx.record_state(Event::new("AssignmentFailed", &problem).on_assignment(key));
            next.rendering = Some(rendering(RenderState::Failed(problem)));
        }
    }
    issue(tx, key, next, Notify::IfChanged);
}
