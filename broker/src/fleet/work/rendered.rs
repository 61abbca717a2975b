//! Records what the renderer has made of an assignment.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    manifest::ObjectId,
};

use super::history::{OutputChange, next_chart_history};
use crate::fleet::{
    assignment::{
        issue::{Notify, Reissue, issue},
        redaction::redact_secrets,
        render_request::{awaited_dependency, awaited_revision},
        stalled::resume_stalled_renders,
    },
    brake::charts::{NextContent, is_confirmed, pruning_by_chart},
    model::{event::Event, forecast::ChartObjects, tx::Tx},
    placement::place::place_work,
    records::{
        Assignment, AssignmentKey, ChartOutput, ClusterChart, Desired, RemovalSpec, RenderState,
        Revision, Work,
    },
};

/// Of each cluster. A rollback further back than these runs helm again.
const KEPT_OUTPUTS: usize = 4;

/// One try at an assignment's content.
pub(crate) struct Rendered {
    pub(crate) at: AssignmentKey,
    /// Of the assignment, as it was when the try began.
    pub(crate) inputs: Digest,
    /// An error is the state in which the assignment is to wait, or has failed.
    pub(crate) outcome: Result<Content, RenderState>,
}

#[derive(Default)]
pub(crate) struct Content {
    /// None is the revision's own bundle.
    pub(crate) bundle: Option<PackedBundle>,
    pub(crate) chart: Option<ChartContent>,
    /// The objects of the output that the cluster has, where its history needs them.
    pub(crate) replaced: Arc<BTreeSet<ObjectId>>,
    /// Smaller forms of the bundle and of the chart's output, by their digests.
    pub(crate) deltas: Vec<(Digest, Delta)>,
}

/// The output of helm that went into some content.
pub(crate) struct ChartContent {
    pub(crate) output: ChartOutput,
    pub(crate) bundle: PackedBundle,
    pub(crate) objects: Arc<ChartObjects>,
}

/// A result is dropped if its assignment has moved on meanwhile. One cluster's results are recorded
/// together, as its Works may hand objects to each other.
pub(crate) fn record_rendered(tx: &mut Tx, results: &[Rendered]) {
    let held: Vec<_> = results.iter().filter(|it| !record(tx, it, false)).collect();
    // What one would prune, another has perhaps just taken.
    for rendered in held {
        record(tx, rendered, true);
    }
    // A dependency whose content has come out the same is Healthy again, with no report.
    if let Some(first) = results.first() {
        resume_stalled_renders(tx, &first.at.cluster, false);
    }
}

/// Returns false if the brake objects, and has yet to have the last word.
fn record(tx: &mut Tx, rendered: &Rendered, may_hold: bool) -> bool {
    let at = &rendered.at;
    let awaited = awaited_revision(tx, at).filter(|(_, inputs)| *inputs == rendered.inputs);
    let Some((revision, _)) = awaited else {
        return true;
    };
    let revision = revision.clone();
    let content = match &rendered.outcome {
        Ok(content) => content,
        Err(state) => {
            record_state(tx, at, &revision, state.clone());
            return true;
        }
    };
    if let Some(chart) = &content.chart
        && learn_replicas(tx, at, &revision, chart)
    {
        return true;
    }
    let next = NextContent {
        revision: &revision,
        chart: content.chart.as_ref().map(|it| &it.objects.running),
        replaced: &content.replaced,
    };
    let is_free = is_confirmed(&tx.works[&at.work_key()], &tx.assignments[at], &revision);
    match pruning_by_chart(tx, tx, at, &next).filter(|_| !is_free) {
        None => record_content(tx, at, &revision, content),
        Some(_) if !may_hold => return false,
        Some(objection) => {
            record_state(tx, at, &revision, RenderState::Held(objection.to_string()))
        }
    }
    true
}

fn record_state(tx: &mut Tx, at: &AssignmentKey, revision: &Revision, mut state: RenderState) {
    match &mut state {
        RenderState::Failed(problem) | RenderState::Retrying(problem) => {
            redact_secrets(tx, &at.cluster, problem);
        }
        // It has become Healthy meanwhile, and no later report need say so again.
        RenderState::AwaitsDependency(_) if awaited_dependency(tx, at, revision).is_none() => {
            return;
        }
        _ => {}
    }
    let mut next = Assignment::clone(&tx.assignments[at]);
    if let Some(problem) = state.failure()
        && next.render_failure() != Some(problem)
    {
        tx.record_state(Event::new("AssignmentFailed", problem).on_assignment(at));
    }
    if let Some(rendering) = next.rendering.as_mut().map(Arc::make_mut) {
        rendering.state = state;
        rendering.change = 0;
    }
    issue(tx, at, next, Notify::IfChanged);
}

/// Only helm can tell how many replicas a chart asks for. Returns whether they must first be
/// divided, in which case the output is stored for the next try.
fn learn_replicas(
    tx: &mut Tx,
    at: &AssignmentKey,
    revision: &Revision,
    chart: &ChartContent,
) -> bool {
    let totals = &chart.objects.replicas;
    let by_workload = chart.objects.divides_by_workload;
    if totals.is_subset(&revision.replicas) && (revision.divides_by_workload || !by_workload) {
        return false;
    }
    let key = at.work_key();
    tx.edit_work(&key, |work| {
        let Work {
            earlier, latest, ..
        } = work;
        let mut all = earlier.iter_mut().chain([latest]);
        if let Some(learning) = all.find(|it| it.number == revision.number) {
            learning.replicas.extend(totals);
            learning.divides_by_workload |= by_workload;
        }
    });
    if !tx.works[&key].divides_replicas() || tx.assignments[at].allotment.is_some() {
        return false;
    }
    let mut next = Assignment::clone(&tx.assignments[at]);
    add_output(tx, Arc::make_mut(next.chart.get_or_insert_default()), chart);
    issue(tx, at, next, Notify::IfChanged);
    place_work(tx, &key, Reissue::None);
    true
}

fn record_content(tx: &mut Tx, at: &AssignmentKey, revision: &Revision, content: &Content) {
    let mut next = Assignment::clone(&tx.assignments[at]);
    if content.chart.is_some() || next.chart.is_some() {
        match next_chart(tx, &next, revision, content) {
            Ok(chart) => next.chart = Some(Arc::new(chart)),
            Err(state) => return record_state(tx, at, revision, state),
        }
    }
    let deltas = content.deltas.iter();
    let new_deltas: Vec<_> = deltas.filter(|(it, _)| !tx.uses_bundle(it)).collect();
    let digest = content.bundle.as_ref().map(|bundle| bundle.digest);
    next.desired = Desired::Run {
        revision: revision.number,
        digest: digest.unwrap_or(revision.digest),
    };
    match (&content.bundle, next.rendering.as_mut().map(Arc::make_mut)) {
        (Some(bundle), Some(rendering)) => {
            rendering.state = RenderState::Done;
            rendering.change = 0;
            rendering.confirmed = false;
            tx.add_bundle(bundle.clone());
        }
        _ => next.rendering = None,
    }
    issue(tx, at, next, Notify::IfChanged);
    for (digest, delta) in new_deltas {
        tx.store_as_delta(*digest, delta);
    }
}

fn next_chart(
    tx: &mut Tx,
    assignment: &Assignment,
    revision: &Revision,
    content: &Content,
) -> Result<ClusterChart, RenderState> {
    let mut chart = assignment.chart.as_deref().cloned().unwrap_or_default();
    let objects = content.chart.as_ref().map(|it| &*it.objects);
    let unknown = RemovalSpec(Arc::default());
    let summary = revision.summary.as_ref();
    let change = OutputChange {
        replaced: &content.replaced,
        objects,
        removal_spec: summary.map_or(&unknown, |summary| &summary.removal_spec),
    };
    chart.history = next_chart_history(tx, assignment, &chart, &change)
        .map_err(|invalid| RenderState::Failed(invalid.to_string()))?;
    chart.running = objects.map(|objects| objects.running.clone());
    chart.is_in_doubt = false;
    chart.was_released = false;
    if let Some(content) = &content.chart {
        add_output(tx, &mut chart, content);
    }
    Ok(chart)
}

/// It replaces any other for the same revision, but never the one that the cluster runs.
fn add_output(tx: &mut Tx, chart: &mut ClusterChart, content: &ChartContent) {
    let new = content.output;
    let running = chart.running.as_ref().map(|running| running.output);
    let is_running = |old: &ChartOutput| Some(old.bundle) == running && old.bundle != new.bundle;
    let is_replaced = |old: &ChartOutput| {
        old.revision == new.revision || (old.inputs, old.bundle) == (new.inputs, new.bundle)
    };
    chart
        .outputs
        .retain(|old| is_running(old) || !is_replaced(old));
    if chart.outputs.len() >= KEPT_OUTPUTS
        && let Some(oldest) = chart.outputs.iter().position(|old| !is_running(old))
    {
        chart.outputs.remove(oldest);
    }
    chart.outputs.push(new);
    tx.add_bundle(content.bundle.clone());
}
