//! Points an assignment at a revision, and says whether its content must be rendered.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, states::AssignmentState};

use super::recipe::recipe;
use crate::{
    fleet::{
        model::{fleet::Fleet, tx::Tx},
        records::{
            Assignment, AssignmentKey, Desired, Key, RenderState, Rendering, Report, Revision, Work,
        },
    },
    render::Recipe,
};

/// Points an assignment at a revision, whatever holds it: at once if its content is at hand, and
/// else once it has been rendered.
pub(crate) fn point_at_revision(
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
    let recipe = recipe(tx, &key.cluster, revision, Some(next));
    let lacks_share = work.divides_replicas()
        && work.is_scheduled()
        && recipe.as_ref().is_none_or(|it| it.portions.is_none());
    // The renderer also notes what a chart leaves behind.
    let must_wait = tx.defers_content || next.awaits_rendering() || next.running_chart().is_some();
    if recipe.is_none() && !lacks_share && (next.digest() == Some(revision.digest) || !must_wait) {
        next.desired = Desired::Run {
            revision: revision.number,
            digest: revision.digest,
        };
        next.rendering = None;
        return;
    }
    let lacks_facts =
        revision.chart().is_some() && recipe.as_ref().is_none_or(|it| it.facts.is_none());
    let inputs = hash_inputs(tx, &key.cluster, revision, recipe);
    // A Work that has left the scheduler waits for it no longer.
    let is_stranded = next.awaits_share() && !work.is_scheduled();
    let known = next
        .rendering
        .as_ref()
        .filter(|it| it.inputs == inputs && !is_stranded);
    let state = match known.map(|rendering| &rendering.state) {
        // Content that it has from before the scheduler took the Work over stays until it has a share.
        state if lacks_share && state != Some(&RenderState::Done) => RenderState::AwaitsShare,
        _ if lacks_facts || awaits_claims(tx, &key.cluster, revision) => RenderState::AwaitsClaims,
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
    let change = match known {
        Some(known) => known.change,
        None if tx.defers_content || next.digest().is_some() => tx.sequence,
        None => 0,
    };
    // What was confirmed and has yet to be rendered is part of any later content.
    let confirmed = next.rendering.as_ref().is_some_and(|it| it.confirmed);
    next.rendering = Some(Arc::new(Rendering {
        revision: revision.number,
        inputs,
        state,
        change,
        confirmed,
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
    takes_claims && fleet.agent(cluster).is_some_and(|it| it.platform.is_none())
}

/// Remembers what the cluster comes from, as it is about to be given `next`.
fn remember_previous(assignment: &mut Assignment, next: Option<&Revision>, latest: u32) {
    let current = assignment.revision();
    if current == next.map(|revision| revision.number) {
        return;
    }
    assignment.breach = None;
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
