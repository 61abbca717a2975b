//! Staged rollouts. The `planner` chooses each move, and this module makes it.

mod plan;
pub(super) mod planner;
#[cfg(test)]
mod simulation;
mod standings;
pub(crate) mod steering;
#[cfg(test)]
mod tests;
pub(super) mod view;

use std::sync::LazyLock;

pub(super) use plan::RolloutConfig;
use planner::{RolloutAction, RolloutSnapshot};
use standings::Category;
pub(super) use standings::RolloutIndex;
use towline_common::model::{
    names::Name,
    states::AssignmentState,
    text::{count, some_of},
};
use towline_proto::v1;

use super::{
    Fleet, Tx,
    assigning::Reissue,
    events::Event,
    records::{
        Assignment, AssignmentKey, Cluster, Key, Phase, Revision, Rollout, RolloutProgress, Step,
        Work,
    },
    status::Connectivity,
    views,
};

impl Work {
    /// A rollout that has stopped stays so even if the spec no longer asks for one.
    fn stages(&self) -> &v1::Rollout {
        static AT_ONCE: LazyLock<v1::Rollout> = LazyLock::new(v1::Rollout::default);
        self.spec.rollout.as_ref().unwrap_or(&AT_ONCE)
    }

    pub(super) fn is_rolling_out(&self) -> bool {
        self.rollout
            .as_ref()
            .is_some_and(|rollout| rollout.phase == Phase::Running)
    }

    /// For a cluster that took the latest revision: what it ran before that or, if it is new, the last good one.
    fn rollback_target(&self, assignment: &Assignment) -> Option<&Revision> {
        let known = [
            assignment.previous,
            assignment.sent_in_place_of(),
            self.rollout.as_ref()?.last_good,
        ];
        known
            .into_iter()
            .flatten()
            .find_map(|number| self.revision(number))
    }

    /// Where a cluster that still has a revision that was rolled back is to go.
    pub(super) fn rolled_back_to(&self, assignment: &Assignment) -> Option<u32> {
        self.rollout
            .as_ref()
            .filter(|rollout| matches!(rollout.phase, Phase::RolledBack(_)))?;
        let target = self
            .rollback_target(assignment)
            .filter(|_| assignment.revision() == Some(self.latest.number));
        target.map(|revision| revision.number)
    }

    pub(super) fn stage_name(&self, assignment: &Assignment) -> &str {
        assignment.progress.map_or("", |progress| {
            plan::stage_name(self.stages(), progress.stage)
        })
    }
}

impl Rollout {
    pub(super) fn stopped(&self) -> Option<&str> {
        if let Phase::Halted(why) | Phase::RolledBack(why) = &self.phase {
            Some(why)
        } else {
            None
        }
    }
}

impl Assignment {
    /// It has been given a rollout's revision, and has not been Healthy with it.
    pub(super) fn is_unproven(&self) -> bool {
        self.progress
            .is_some_and(|progress| !matches!(progress.step, Step::Waiting | Step::Healthy))
    }
}

impl RolloutProgress {
    /// After the agent has reported `state` on the latest revision, which is recorded at `sequence`.
    pub(super) fn hear(&mut self, state: AssignmentState, rollout: &Rollout, sequence: u64) {
        self.step = match self.step {
            _ if state == AssignmentState::Healthy => Step::Healthy,
            Step::Sent { since, .. } => Step::Progressing(since),
            // Once the rollout is over, a cluster's later troubles are not the revision's.
            Step::Healthy if rollout.phase == Phase::Running => Step::Progressing(sequence),
            step => step,
        }
    }

    /// The last revision that the cluster is known to have taken in a rollout, if it was given `running`.
    fn last_taken(self, running: Option<u32>) -> Option<u32> {
        match self.step {
            Step::Progressing(_) | Step::Healthy | Step::TimedOut => running,
            Step::Waiting | Step::Sent { .. } => self.lost_with,
        }
    }

    pub(super) fn restart_deadline(&mut self, sequence: u64) {
        if let Step::Progressing(since) | Step::Sent { since, .. } = &mut self.step {
            *since = sequence;
        }
    }
}

impl Tx {
    /// Sets a cluster's part in the rollout, and returns the revision that it is to run for now.
    pub(super) fn take_part(
        &self,
        key: &AssignmentKey,
        next: &mut Assignment,
        work: &Work,
        cluster: &Cluster,
    ) -> Option<u32> {
        let (latest, running) = (Some(work.latest.number), next.revision());
        let way_back = work.rolled_back_to(next);
        let progress = next.progress.take();
        let step = progress
            .map(|progress| progress.step)
            .filter(|step| *step != Step::Waiting);
        let Some(rollout) = &work.rollout else {
            return latest;
        };
        let stage = plan::stage_of(work.stages(), &cluster.meta.labels);
        let is_healthy = next
            .answer()
            .is_some_and(|report| report.state == AssignmentState::Healthy);
        let is_rolled_back = matches!(rollout.phase, Phase::RolledBack(_));
        let is_at_rest = next.rollback_to.is_some()
            || Connectivity::of(self, &key.cluster) != Connectivity::Silent;
        let (step, revision) = match step {
            _ if way_back.is_some() => (Step::Waiting, way_back),
            // It has gone back already, or never took the revision.
            None if is_rolled_back && running != latest && is_at_rest => {
                (Step::Waiting, running.or(rollout.last_good))
            }
            Some(step) if running == latest => (step, latest),
            None if running == latest => (
                if is_healthy {
                    Step::Healthy
                } else {
                    Step::Progressing(self.sequence)
                },
                latest,
            ),
            // It never got the revision that has now been superseded, and need not.
            Some(Step::Sent { from, .. }) => {
                (Step::Waiting, self.while_waiting(key, work, stage, from))
            }
            _ => (Step::Waiting, self.while_waiting(key, work, stage, running)),
        };
        // A later revision may well have whatever cut the cluster off. An undo does not.
        let is_lost = step == Step::Waiting
            && work.latest.restores.is_none()
            && Connectivity::of(self, &key.cluster) != Connectivity::Up;
        let lost_with = progress
            .and_then(|progress| progress.last_taken(running))
            .filter(|it| is_lost && Some(*it) > rollout.last_good);
        next.progress = Some(RolloutProgress {
            stage,
            step,
            lost_with,
        });
        revision
    }

    /// A cluster whose turn is about to come is left as it is. Any other is brought up to the last good revision.
    fn while_waiting(
        &self,
        key: &AssignmentKey,
        work: &Work,
        stage: u8,
        running: Option<u32>,
    ) -> Option<u32> {
        let last_good = work.rollout.as_ref().and_then(|rollout| rollout.last_good);
        let is_next = || {
            RolloutSnapshot::of(self, &key.work_key(), work).is_some_and(|at| at.is_open_to(stage))
        };
        if running >= last_good || is_next() {
            running
        } else {
            last_good
        }
    }

    /// A Work has stopped waiting on a cluster, and those that wait for it there must allow it time to start.
    pub(super) fn restart_deadlines_of_dependents(&mut self, key: &AssignmentKey) {
        let fleet = Fleet::clone(self);
        let neighbours = fleet
            .timed
            .iter()
            .filter(|work| work.workspace == key.cluster.workspace);
        for work in neighbours.filter(|work| {
            fleet.works[*work]
                .latest
                .dependencies
                .contains_key(&key.work)
        }) {
            let dependent = AssignmentKey::new(work, &key.cluster.name);
            if let Some(waiting) = fleet
                .assignments
                .get(&dependent)
                .filter(|it| it.waits_for_dependency())
            {
                let mut next = (**waiting).clone();
                next.progress
                    .iter_mut()
                    .for_each(|progress| progress.restart_deadline(self.sequence));
                self.issue(&dependent, next, false);
            }
        }
    }

    /// Of every Work that this change has touched.
    pub(in crate::fleet) fn advance_rollouts(&mut self) {
        if self.timed.is_empty() {
            return;
        }
        let touched: Vec<_> = self
            .touched_works()
            .filter(|key| self.timed.contains(*key))
            .cloned()
            .collect();
        touched.iter().for_each(|key| self.advance_rollout(key));
    }

    pub(super) fn advance_rollout(&mut self, key: &Key) {
        while let Some(work) = self.works.get(key).cloned()
            && let Some(next) = planner::next_move(self, key, &work, &self.stopwatch)
        {
            self.make(key, &work, next);
        }
    }

    fn make(&mut self, key: &Key, work: &Work, next: RolloutAction) {
        let sequence = self.sequence;
        let revision = work.latest.number;
        match next {
            RolloutAction::Start(cluster) => {
                let key = AssignmentKey::new(key, &cluster);
                let from = self.assignments[&key].revision();
                self.set_step(
                    &key,
                    work,
                    Step::Sent {
                        since: sequence,
                        from,
                    },
                    Some(revision),
                );
            }
            RolloutAction::Expire(cluster) => {
                let late = AssignmentKey::new(key, &cluster);
                self.set_step(&late, work, Step::TimedOut, Some(revision));
                let message =
                    format!("revision {revision} was not Healthy within the rollout's deadline");
                self.note(
                    Event::new("AssignmentFailed", message)
                        .on_work(key)
                        .on_cluster(&late.cluster),
                );
            }
            RolloutAction::Extend(cluster) => {
                self.set_step(
                    &AssignmentKey::new(key, &cluster),
                    work,
                    Step::Progressing(sequence),
                    Some(revision),
                );
            }
            RolloutAction::StartSoak(stage) => {
                self.edit_rollout(key, |rollout| rollout.soaking = Some((stage, sequence)))
            }
            RolloutAction::StopSoak => self.edit_rollout(key, Rollout::stop_soak),
            RolloutAction::Confirm(stage) => self.ask_to_confirm(key, stage),
            RolloutAction::Pass(stage) => {
                self.note(
                    Event::new(
                        "StagePassed",
                        format!("revision {revision} passed stage {stage}"),
                    )
                    .on_work(key),
                );
                self.edit_rollout(key, |rollout| rollout.pass(stage));
            }
            RolloutAction::Complete => {
                self.note(
                    Event::new("RolloutCompleted", format!("revision {revision}")).on_work(key),
                );
                self.edit_rollout(key, |rollout| rollout.phase = Phase::Completed);
            }
            RolloutAction::Halt => {
                let why = self.describe_failures(key, revision);
                self.note(Event::new("RolloutHalted", &why).on_work(key));
                self.edit_rollout(key, |rollout| rollout.stop(Phase::Halted(why)));
                self.place_work(key, Reissue::None);
            }
            RolloutAction::RollBack => {
                let why = self.describe_failures(key, revision);
                self.note(Event::new("RolloutRolledBack", &why).on_work(key));
                self.edit_rollout(key, |rollout| rollout.stop(Phase::RolledBack(why)));
                self.place_work(key, Reissue::None);
            }
        }
    }

    /// Heartbeats are not stored, so the stage's clusters are told the revision again, and must answer that.
    fn ask_to_confirm(&mut self, key: &Key, stage: u8) {
        let fleet = Fleet::clone(self);
        for (at, assignment) in fleet.assignments_of(key, Name::default()) {
            if assignment
                .progress
                .is_some_and(|progress| progress.stage == stage && progress.step == Step::Healthy)
            {
                self.issue(at, (**assignment).clone(), true);
            }
        }
        self.edit_rollout(key, |rollout| rollout.confirming = true);
    }

    fn set_step(&mut self, key: &AssignmentKey, work: &Work, step: Step, revision: Option<u32>) {
        let mut next = (*self.assignments[key]).clone();
        next.progress = next.progress.map(|progress| RolloutProgress {
            step,
            lost_with: None,
            ..progress
        });
        self.give(key, &mut next, work, revision);
        self.issue(key, next, false);
    }

    fn edit_rollout(&mut self, key: &Key, edit: impl FnOnce(&mut Rollout)) {
        self.edit_work(key, |work| edit(work.rollout.get_or_insert_default()));
    }

    /// A rollback replaces the reports that say what went wrong, so the first is kept here.
    fn describe_failures(&self, key: &Key, revision: u32) -> String {
        let failed = [Category::Failed, Category::FailedSilent]
            .map(|category| self.rollout_index.queue(key, category));
        let failed: Vec<_> = failed
            .into_iter()
            .flatten()
            .map(|(.., cluster)| cluster)
            .collect();
        let first = failed
            .first()
            .map(|cluster| AssignmentKey::new(key, cluster));
        let cause =
            first.and_then(|key| views::assignment(self, &key, &self.assignments[&key]).status);
        let cause = cause.map(|status| status.message).unwrap_or_default();
        format!(
            "revision {revision} failed on {} ({}): {cause}",
            count(failed.len(), "cluster"),
            some_of(&failed)
        )
    }

    /// A cluster that fell silent with a revision on its way has come back, and `has` it or waits for a new turn.
    pub(super) fn resolve_offer(
        &mut self,
        key: &AssignmentKey,
        assignment: &Assignment,
        has: bool,
    ) {
        if let Some(RolloutProgress {
            step: Step::Sent { from, .. },
            stage,
            ..
        }) = assignment.progress
            && !assignment.resending
            && let Some(work) = self.works.get(&key.work_key()).cloned()
        {
            match has && assignment.is_current() {
                true => self.set_step(
                    key,
                    &work,
                    Step::Progressing(self.sequence),
                    assignment.revision(),
                ),
                false => self.set_step(
                    key,
                    &work,
                    Step::Waiting,
                    self.while_waiting(key, &work, stage, from),
                ),
            }
        }
    }
}

impl Rollout {
    fn pass(&mut self, stage: String) {
        self.passed.insert(stage);
        self.stop_soak();
    }

    fn stop(&mut self, phase: Phase) {
        self.phase = phase;
        self.stop_soak();
    }

    fn stop_soak(&mut self) {
        self.soaking = None;
        self.confirming = false;
    }
}
