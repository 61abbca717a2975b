//! Renders a cluster's charts again when what they read, or wait for, has changed.

use super::{
    issue::{Notify, issue},
    render_request::{awaited_dependency, awaited_revision},
    withheld_change::set_revision,
};
use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::{Assignment, Key, RenderState},
};

/// After a cluster's platform has changed.
pub(crate) fn follow_facts(tx: &mut Tx, cluster: &Key) {
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.assignments_on(cluster) {
        if let Some(rendering) = &assignment.rendering
            && !assignment.is_leaving()
            && assignment.withheld_change().is_none()
            && let Some(work) = fleet.works.get(&at.work_key())
            && let Some(revision) = work.revision(rendering.revision)
            && revision.chart().is_some()
        {
            let mut next = Assignment::clone(assignment);
            set_revision(tx, at, &mut next, work, Some(revision.number));
            issue(tx, at, next, Notify::IfChanged);
        }
    }
}

/// After a cluster's agent has spoken. `has_returned` if it can now answer, and could not before.
pub(crate) fn resume_stalled_renders(tx: &mut Tx, cluster: &Key, has_returned: bool) {
    let stalled: Vec<_> = tx.stalled_renders_on(cluster).cloned().collect();
    for at in &stalled {
        let assignment = &tx.assignments[at];
        let may_go_on = match assignment.render_state() {
            Some(RenderState::AwaitsCluster) => has_returned,
            Some(RenderState::AwaitsDependency(_)) => awaited_revision(tx, at)
                .is_some_and(|(revision, _)| awaited_dependency(tx, at, revision).is_none()),
            _ => false,
        };
        if !may_go_on {
            continue;
        }
        let mut next = Assignment::clone(assignment);
        next.set_render_state(RenderState::NotYet);
        if let Some(progress) = &mut next.progress {
            progress.restart_deadline(tx.sequence);
        }
        issue(tx, at, next, Notify::IfChanged);
    }
}
