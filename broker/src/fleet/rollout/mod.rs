//! Staged rollouts. The `planner` chooses each move, and this module makes it.

mod plan;
pub(super) mod planner;
#[cfg(test)]
mod simulation;
mod standings;
pub(crate) mod steering;
pub(super) mod view;

use std::sync::LazyLock;

pub(super) use plan::Plan;
use planner::{Move, Position};
use standings::Standing;
pub(super) use standings::Standings;
use towline_common::{
    clock::Time,
    states::AssignmentState,
    text::{count, some_of},
};
use towline_proto::v1;

use super::{
    Subject, Tx,
    assigning::Reissue,
    events::Event,
    records::{Assignment, AssignmentKey, Cluster, Key, Phase, Rollout, Step, Trial, Work},
    views,
};

impl Work {
    /// A rollout that has stopped stays so even if the spec no longer asks for one.
    fn stages(&self) -> &v1::Rollout {
        static AT_ONCE: LazyLock<v1::Rollout> = LazyLock::new(v1::Rollout::default);
        self.spec.rollout.as_ref().unwrap_or(&AT_ONCE)
    }

    pub(super) fn stage_name(&self, assignment: &Assignment) -> &str {
        assignment.trial.map_or("", |trial| plan::stage_name(self.stages(), trial.stage))
    }
}

impl Rollout {
    pub(super) fn stopped(&self) -> Option<&str> {
        if let Phase::Halted(why) | Phase::RolledBack(why) = &self.phase { Some(why) } else { None }
    }
}

impl Trial {
    /// After the agent has reported `state` on the latest revision.
    pub(super) fn hear(&mut self, state: AssignmentState, rollout: &Rollout, now: Time) {
        self.step = match self.step {
            _ if state == AssignmentState::Healthy => Step::Proved,
            Step::Offered { since, .. } => Step::Trying(since),
            // Once the rollout is over, a cluster's later troubles are not the revision's.
            Step::Proved if rollout.phase == Phase::Running => Step::Trying(now),
            step => step,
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
        let step = next.trial.take().map(|trial| trial.step).filter(|step| *step != Step::Behind);
        let Some(rollout) = &work.rollout else { return latest };
        let stage = plan::stage_of(work.stages(), &cluster.meta.labels);
        let is_healthy = next.answer().is_some_and(|report| report.state == AssignmentState::Healthy);
        let (step, revision) = match step {
            _ if matches!(rollout.phase, Phase::RolledBack(_)) => (Step::Behind, rollout.last_good),
            Some(step) if running == latest => (step, latest),
            None if running == latest => (if is_healthy { Step::Proved } else { Step::Trying(self.now) }, latest),
            // It never got the revision that has now been superseded, and need not.
            Some(Step::Offered { from, .. }) => (Step::Behind, self.while_waiting(key, work, stage, from)),
            _ => (Step::Behind, self.while_waiting(key, work, stage, running)),
        };
        next.trial = Some(Trial { stage, step });
        revision
    }

    /// A cluster whose turn is about to come is left as it is. Any other is brought up to the last good revision.
    fn while_waiting(&self, key: &AssignmentKey, work: &Work, stage: u8, running: Option<u32>) -> Option<u32> {
        let last_good = work.rollout.as_ref().and_then(|rollout| rollout.last_good);
        let is_next = || Position::of(self, &key.work_key(), work).is_some_and(|at| at.lets_in(stage));
        if running >= last_good || is_next() { running } else { last_good }
    }

    /// Of every Work that this change has touched.
    pub(in crate::fleet) fn advance_rollouts(&mut self) {
        if self.timed.is_empty() {
            return;
        }
        let touched = self.changes.subjects.iter().filter_map(|subject| match subject {
            Subject::Work(key) if self.timed.contains(key) => Some(key.clone()),
            _ => None,
        });
        touched.collect::<Vec<_>>().iter().for_each(|key| self.advance_rollout(key));
    }

    pub(super) fn advance_rollout(&mut self, key: &Key) {
        while let Some(work) = self.works.get(key).cloned()
            && let Some(next) = planner::next_move(self, key, &work, self.now)
        {
            self.make(key, &work, next);
        }
    }

    fn make(&mut self, key: &Key, work: &Work, next: Move) {
        let (now, revision) = (self.now, work.latest.number);
        match next {
            Move::Start(cluster) => {
                let key = AssignmentKey::new(key, &cluster);
                let from = self.assignments[&key].revision();
                self.set_step(&key, work, Step::Offered { since: now, from }, Some(revision));
            }
            Move::Expire(cluster) => {
                let late = AssignmentKey::new(key, &cluster);
                self.set_step(&late, work, Step::Late, Some(revision));
                let message = format!("revision {revision} was not Healthy within the rollout's deadline");
                self.note(Event::new("AssignmentFailed", message).on_work(key).on_cluster(&late.cluster));
            }
            Move::StartSoak(stage) => self.edit_rollout(key, |rollout| rollout.soaking = Some((stage, now))),
            Move::StopSoak => self.edit_rollout(key, |rollout| rollout.soaking = None),
            Move::Pass(stage) => {
                self.note(Event::new("StagePassed", format!("revision {revision} passed stage {stage}")).on_work(key));
                self.edit_rollout(key, |rollout| rollout.pass(stage));
            }
            Move::Complete => {
                self.note(Event::new("RolloutCompleted", format!("revision {revision}")).on_work(key));
                self.edit_rollout(key, |rollout| rollout.phase = Phase::Completed);
            }
            Move::Halt => {
                let why = self.describe_failures(key, revision);
                self.note(Event::new("RolloutHalted", &why).on_work(key));
                self.edit_rollout(key, |rollout| (rollout.phase, rollout.soaking) = (Phase::Halted(why), None));
                self.place_work(key, Reissue::None);
            }
            Move::RollBack => {
                let why = self.describe_failures(key, revision);
                self.note(Event::new("RolloutRolledBack", &why).on_work(key));
                self.edit_rollout(key, |rollout| (rollout.phase, rollout.soaking) = (Phase::RolledBack(why), None));
                self.place_work(key, Reissue::None);
            }
        }
    }

    fn set_step(&mut self, key: &AssignmentKey, work: &Work, step: Step, revision: Option<u32>) {
        let mut next = (*self.assignments[key]).clone();
        next.trial.iter_mut().for_each(|trial| trial.step = step);
        self.give(key, &mut next, work, revision);
        self.issue(key, next, false);
    }

    fn edit_rollout(&mut self, key: &Key, edit: impl FnOnce(&mut Rollout)) {
        let mut work = (*self.works[key]).clone();
        edit(work.rollout.get_or_insert_default());
        self.put_work(key, Some(work));
    }

    /// A rollback replaces the reports that say what went wrong, so the first is kept here.
    fn describe_failures(&self, key: &Key, revision: u32) -> String {
        let failed: Vec<_> = self.standings.queue(key, Standing::Failed).map(|(.., cluster)| cluster).collect();
        let first = failed.first().map(|cluster| AssignmentKey::new(key, cluster));
        let cause = first.and_then(|key| views::assignment(self, &key, &self.assignments[&key]).status);
        let cause = cause.map(|status| status.message).unwrap_or_default();
        format!("revision {revision} failed on {} ({}): {cause}", count(failed.len(), "cluster"), some_of(&failed))
    }

    /// A cluster that fell silent with a revision on its way has come back, and `has` it or waits for a new turn.
    pub(super) fn resolve_offer(&mut self, key: &AssignmentKey, assignment: &Assignment, has: bool) {
        if let Some(Trial { step: Step::Offered { from, .. }, stage }) = assignment.trial
            && let Some(work) = self.works.get(&key.work_key()).cloned()
        {
            match has && assignment.is_current() {
                true => self.set_step(key, &work, Step::Trying(self.now), assignment.revision()),
                false => self.set_step(key, &work, Step::Behind, self.while_waiting(key, &work, stage, from)),
            }
        }
    }
}

impl Rollout {
    fn pass(&mut self, stage: String) {
        self.passed.insert(stage);
        self.soaking = None;
    }
}
