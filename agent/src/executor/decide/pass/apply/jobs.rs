//! Keeps the record of each Job's run.

use towline_common::model::states::ObjectState;

use super::Applier;
use crate::executor::decide::{
    apply::{examine::examine, manifest::Scaling},
    object::{
        finding::{Finding, JOB_SUSPENDED},
        live::Live,
    },
    pass::snapshot::View,
    plan::{
        Target,
        jobs::{Outcome, Repeat, Run},
    },
};

impl Applier<'_> {
    /// `present` is the Job with its health, if it is there.
    pub(super) fn follow_job(
        &mut self,
        index: usize,
        view: &View,
        present: Option<(&Live, &Finding)>,
    ) {
        let plan = self.plan;
        let snapshot = self.snapshot;
        let target = &plan.targets[index];
        if let Some((job, health)) = present {
            let outcome = outcome_of(health).unwrap_or(Outcome::Started);
            self.note_job(target, job, Some(outcome));
        } else if let Some(job) = snapshot.ended.get(&index) {
            let health = examine(target, &view.resource, job, Scaling::ByManifest).health;
            self.note_job(target, job, outcome_of(&health));
        }
    }

    /// `outcome` is None for a Job that was deleted before it had finished.
    fn note_job(&mut self, target: &Target, job: &Live, outcome: Option<Outcome>) {
        let Some(stamp) = &job.stamp else { return };
        if !self.snapshot.owner.owns(&target.id, job) {
            return;
        }
        let runs = &self.state.progress.runs.by_hash;
        // One that was taken over as it stood has no hash, and counts as this manifest's run.
        let is_this_run =
            stamp.hash == target.hash || stamp.hash.is_empty() && target.creates_only();
        if !is_this_run {
            let is_rollback = self.snapshot.desired.directive.rollback.is_some();
            // The agent does not know even the Job that is there.
            let has_lost_state =
                !runs.contains_key(&*target.hash) && !runs.contains_key(&*stamp.hash);
            if is_rollback && target.hook.is_none() && has_lost_state {
                self.pass.requeue_now |= self.state.record_run(target, Some(Run::PRESUMED));
            }
            return;
        }
        if runs
            .get(&*target.hash)
            .is_some_and(|run| run.is_retried(&job.uid))
        {
            return;
        }
        let run = outcome.map(|outcome| Run {
            outcome,
            uid: job.uid.to_string(),
            sequence: stamp.sequence,
            repeat: Repeat::AsRepair,
        });
        self.pass.requeue_now |= self.state.record_run(target, run);
    }
}

/// None for a Job that has not finished.
fn outcome_of(health: &Finding) -> Option<Outcome> {
    match health.state {
        ObjectState::Healthy if health.reason != JOB_SUSPENDED => Some(Outcome::Succeeded),
        ObjectState::Failed => Some(Outcome::Failed(format!(
            "{} {}",
            health.reason, health.message
        ))),
        _ => None,
    }
}
