//! Gathers what the renderer needs to make one cluster's content.

use std::sync::Arc;

use towline_common::model::{bundle::Digest, names::Name, states::AssignmentState};

use super::recipe::recipe;
use crate::{
    fleet::{
        model::fleet::Fleet,
        records::{
            Assignment, AssignmentKey, Chart, ChartOutput, Desired, RemovalSpec, Revision, Template,
        },
    },
    render::Recipe,
};

/// One revision's content for one cluster.
#[derive(Clone)]
pub(crate) struct RenderRequest {
    pub(crate) at: AssignmentKey,
    pub(crate) revision: u32,
    /// The revision's bundle.
    pub(crate) bundle: Digest,
    /// None if the revision's bundle goes as it is.
    pub(crate) recipe: Option<Recipe>,
    template: Option<Arc<Template>>,
    /// The stored outputs that may serve again if their inputs are the same, the best first.
    pub(crate) reusable: Vec<ChartOutput>,
    /// The output that the cluster has, and the rules under which it got that.
    pub(crate) running: Option<(Digest, RemovalSpec)>,
    pub(crate) presence: Presence,
    /// The cluster may have the Work's objects, with generated values that no stored output has.
    pub(crate) may_inherit: bool,
}

/// What the broker knows of whether the Work is installed on the cluster.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    NeverSent,
    /// Only its agent can tell.
    Unsure,
    Installed,
}

impl RenderRequest {
    /// The Work need not be assigned to the cluster.
    pub(crate) fn of(fleet: &Fleet, at: &AssignmentKey, revision: &Revision) -> Self {
        let assignment = fleet.assignments.get(at).map(Arc::as_ref);

        let running = assignment.and_then(Assignment::running_chart);
        let presence = assignment.map_or(Presence::NeverSent, presence);
        let is_in_doubt = assignment.is_some_and(is_in_doubt);
        let is_first = running.is_none() && revision.chart().is_some();
        Self {
            at: at.clone(),
            revision: revision.number,
            bundle: revision.digest,
            recipe: recipe(fleet, &at.cluster, revision, assignment),
            template: revision.template.clone(),
            reusable: assignment.map_or_else(Vec::new, |it| reusable_outputs(it, revision)),
            running: running.map(|it| (it.output, it.removal_spec.clone())),
            presence,
            may_inherit: is_in_doubt
                || is_first
                    && (presence != Presence::NeverSent || may_be_handed_objects(fleet, at)),
        }
    }

    pub(crate) fn chart(&self) -> Option<&Chart> {
        self.template.as_ref()?.chart.as_ref()
    }
}

/// Going back gets the very objects that the cluster had. Applying old content anew is an upgrade.
fn reusable_outputs(assignment: &Assignment, revision: &Revision) -> Vec<ChartOutput> {
    let Some(chart) = assignment.chart.as_ref().filter(|it| !it.is_in_doubt) else {
        return Vec::new();
    };
    let sent = assignment.desired.revision();
    let goes_back = assignment.rollback_to.is_some() || revision.restores.is_some();
    let goes_back = goes_back && sent != Some(revision.number);
    let running = chart.running_output();
    let is_reusable = |output: &&ChartOutput| {
        goes_back || output.revision == revision.number || running == Some(output)
    };
    let mut reusable: Vec<_> = chart
        .outputs
        .iter()
        .rev()
        .filter(is_reusable)
        .copied()
        .collect();
    if goes_back {
        let target = revision.restores.unwrap_or(revision.number);
        reusable.sort_by_key(|output| output.revision.checked_sub(target).unwrap_or(u32::MAX));
    }
    reusable
}

fn is_in_doubt(assignment: &Assignment) -> bool {
    assignment.chart.as_ref().is_some_and(|it| it.is_in_doubt)
}

fn may_be_handed_objects(fleet: &Fleet, at: &AssignmentKey) -> bool {
    let work = fleet.works.get(&at.work_key());
    let mut neighbours = fleet.assignments_on(&at.cluster);
    work.is_some_and(|work| !work.history.moves.is_empty())
        || neighbours.any(|(_, assignment)| assignment.is_leaving())
}

fn presence(assignment: &Assignment) -> Presence {
    let reported = assignment.report.as_ref().map(|report| report.state);
    let is_healthy = assignment.digest().is_some() && reported == Some(AssignmentState::Healthy);
    let chart = assignment.chart.as_ref();
    if is_in_doubt(assignment) {
        Presence::Unsure
    } else if is_healthy || chart.is_some_and(|chart| chart.has_been_healthy) {
        Presence::Installed
    } else if assignment.desired == Desired::UNSENT {
        Presence::NeverSent
    } else {
        Presence::Unsure
    }
}

/// The revision that an assignment waits for, and the hash of its inputs. None unless the renderer
/// has something to try.
pub(crate) fn awaited_revision<'a>(
    fleet: &'a Fleet,
    at: &AssignmentKey,
) -> Option<(&'a Revision, Digest)> {
    let assignment = fleet.assignments.get(at)?;
    if !assignment.awaits_rendering() && !assignment.is_render_stalled() {
        return None;
    }
    let rendering = assignment.rendering.as_ref()?;
    let work = fleet.works.get(&at.work_key())?;
    Some((work.revision(rendering.revision)?, rendering.inputs))
}

/// A Work that must be Healthy before the chart of `revision` reads the cluster. As on the agent,
/// only a new revision waits, and going back does not.
pub(crate) fn awaited_dependency(
    fleet: &Fleet,
    at: &AssignmentKey,
    revision: &Revision,
) -> Option<Name> {
    let assignment = fleet.assignments.get(at)?;
    let is_new = assignment.desired.revision() != Some(revision.number);
    if !is_new || assignment.rollback_to.is_some() || !revision.chart()?.reads_cluster() {
        return None;
    }
    let is_ready = |name: &Name| {
        let key = at.cluster.beside(name);
        let work = fleet.works.get(&key);
        let wanted = revision.dependencies.get(name);
        let wanted = wanted.filter(|wanted| work.is_some_and(|work| work.meta.uid == wanted.uid));
        fleet.assignment(&key, &at.cluster.name).is_some_and(|it| {
            it.is_healthy() && it.desired.revision() >= Some(wanted.map_or(0, |it| it.revision))
        })
    };
    let names = &revision.summary.as_ref()?.removal_spec.0.depends_on;
    let mut names = names.iter().filter_map(|name| Name::subdomain(name).ok());
    names.find(|name| !is_ready(name))
}
