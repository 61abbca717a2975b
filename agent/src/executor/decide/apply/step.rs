//! The next step for one object that a Work wants.

use towline_common::model::{
    manifest::hook::Tool,
    spec::{
        marks::{DeletionCause, KeepMark},
        policy::{Deletion, Drift, OnImmutable},
        rules::is_kept_by_default,
    },
    states::{HELD, ObjectState},
    text::list_some,
};

use super::examine::Examination;
use crate::executor::decide::{
    object::{
        finding::Finding,
        live::{Live, Stamp},
        ownership::Ownership,
    },
    plan::{
        Role, Target, Wave,
        jobs::{Outcome, Run},
    },
};

/// The reason of an object that shows the broker's store to have gone back in time.
pub(crate) const RELEASED_LATER: &str = "ReleasedLater";

/// One request for an object that a Work wants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Reads an object that no watch shows.
    Get,
    /// Creates the object if it is absent, and reads it if it is not.
    Create,
    Apply,
    /// Applies over another tool's object.
    Adopt,
    /// Deletes a Job that failed or an earlier delivery's hook, and creates it again.
    Rerun,
    /// Deletes a hook that has done its part, as its delete policy asks.
    DeleteHook,
    /// Writes labels and annotations to a Namespace that is not ours.
    Label,
    /// Writes the label and the annotation alone.
    Mark,
    /// Finds out whether a HorizontalPodAutoscaler has the replicas.
    CheckAutoscaler,
    /// Finds out why a workload's pods are not ready.
    CheckPods,
    /// Finds out whether the pods of an available workload have crashed.
    CheckCrashes,
    /// Finds out how a Job ended that is gone.
    CheckJobOutcome,
    /// Finds out whether it waits by design.
    CheckExpectedWait,
}

impl Action {
    pub(crate) fn writes(self) -> bool {
        matches!(
            self,
            Self::Create
                | Self::Apply
                | Self::Adopt
                | Self::Rerun
                | Self::DeleteHook
                | Self::Label
                | Self::Mark
        )
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// The object has what this revision asks for, or all that its policy lets it have.
    Done(Finding),
    /// Nothing can be done for it now.
    Stuck(Finding),
    Act(Action, Purpose),
}

/// Why an action is taken. A closed wave holds changes, and lets repairs through.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It brings the object to this revision.
    Change,
    /// It puts right something that had been done before.
    Repair,
}

impl Purpose {
    fn repair_if(is_repair: bool) -> Self {
        if is_repair {
            Self::Repair
        } else {
            Self::Change
        }
    }
}

/// Why nothing new may be written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Hold {
    Suspended,
    /// By a freeze that stops repair, or while a revision is being taken back.
    Frozen,
    /// Repairs still go ahead.
    Wave,
    /// As `Wave`, until the agent knows and has saved which hooks are to run.
    Delivery,
}

/// Whether an object is on the cluster, and whose it is.
pub(crate) enum Presence<'a> {
    /// Our watch does not show it, but that shows only what has our label.
    Unseen,
    Absent,
    Present {
        live: &'a Live,
        stamp: Option<&'a Stamp>,
        ownership: Ownership,
        examination: &'a Examination,
    },
}

/// All that one object's next step follows from.
pub(crate) struct Situation<'a> {
    pub(crate) target: &'a Target,
    pub(crate) presence: Presence<'a>,
    pub(crate) work: &'a str,
    pub(crate) sequence: u64,
    pub(crate) hold: Option<Hold>,
    /// This revision's object has been there before.
    pub(crate) was_applied: bool,
    /// The whole revision has been Healthy here.
    pub(crate) was_healthy: bool,
    pub(crate) has_drifted: bool,
    pub(crate) knows_autoscaler: bool,
    pub(crate) run: Option<&'a Run>,
    /// The last wave that has started.
    pub(crate) wave: Wave,
    /// That of a hook which has failed.
    pub(crate) failed_wave: Option<Wave>,
    /// It is a Namespace whose labels or annotations are not the manifest's.
    pub(crate) is_mislabelled: bool,
    /// The live object was made from the same manifest, whatever its stamp's hash.
    pub(crate) has_same_manifest: bool,
}

pub(crate) fn next(situation: &Situation<'_>) -> Step {
    let held = |reason, message| Step::Stuck(Finding::new(ObjectState::Pending, reason, message));
    match (step_unless_held(situation), situation.hold) {
        (Step::Act(action, _), Some(Hold::Suspended)) if action.writes() => {
            match &situation.presence {
                Presence::Present {
                    examination,
                    ownership: Ownership::Ours,
                    stamp: Some(stamp),
                    ..
                } if stamp.hash == situation.target.hash => Step::Done(examination.health.clone()),
                _ => held("Suspended", "the Work is suspended"),
            }
        }
        (Step::Act(action, purpose), Some(Hold::Frozen)) if action.writes() => {
            instead_of_write(situation, purpose)
        }
        (Step::Act(_, Purpose::Change), Some(Hold::Wave)) => {
            held("WaitingForWave", "an earlier wave is not yet Healthy")
        }
        (Step::Act(_, Purpose::Change), Some(Hold::Delivery)) => held(
            "WaitingForDelivery",
            "the agent must first tell from the other objects whether this is an install, and save that",
        ),
        (step, _) => step,
    }
}

/// Under a freeze. An object that would be repaired is judged as it stands, unless the revision has
/// never been Healthy: a hotfix says nothing of whether that works.
fn instead_of_write(situation: &Situation<'_>, purpose: Purpose) -> Step {
    match (&situation.presence, purpose) {
        (Presence::Present { examination, .. }, Purpose::Repair) if situation.was_healthy => {
            Step::Done(examination.health.clone())
        }
        // It may only have lost our label.
        (Presence::Unseen, Purpose::Repair) => Step::Act(Action::Get, purpose),
        (Presence::Absent, Purpose::Repair) => Step::Done(Finding::progressing(
            "Missing",
            "it was deleted, and a freeze stops repairs",
        )),
        (Presence::Present { .. }, _) | (_, Purpose::Change) => Step::Stuck(Finding::new(
            ObjectState::Pending,
            HELD,
            "a hold keeps it from being written",
        )),
    }
}

/// A Work may wait for another's object under an older directive, and is then handed it.
fn is_released_later(stamp: &Stamp, situation: &Situation<'_>) -> bool {
    stamp.sequence > situation.sequence && (!stamp.handed || *stamp.work == *situation.work)
}

fn is_rerun(situation: &Situation<'_>, live: &Live) -> bool {
    situation.run.is_some_and(|run| run.is_retried(&live.uid))
        && situation.target.settings.policy.on_immutable == Some(OnImmutable::Recreate)
        && KeepMark::on(&live.value(), DeletionCause::Other).is_none()
}

/// For a hook's Job or Pod that an earlier delivery or another tool has made.
fn replace_hook(situation: &Situation<'_>, examination: &Examination) -> Step {
    // A migration is not cut short just to start again. Another manifest may be the cure for one
    // that hangs.
    if situation.has_same_manifest && examination.health.state == ObjectState::Progressing {
        let message = "its run of the last delivery has not finished; to end that, delete it";
        return Step::Stuck(Finding::progressing("WaitingForHook", message));
    }
    Step::Act(Action::Rerun, Purpose::Change)
}

/// For a hook that has done its part, and that its delete policy does not leave in place.
fn finished_hook(situation: &Situation<'_>) -> Option<Step> {
    let Situation { target, run, .. } = *situation;
    let (Some(hook), Role::Hook { phase_end, .. }) = (target.hook, target.role) else {
        return None;
    };
    let wave = target.apply_order.wave;
    // Helm cleans up after the hooks that came before a failed one.
    let is_cut_short = hook.tool == Tool::Helm
        && situation
            .failed_wave
            .is_some_and(|failed| failed[..2] == wave[..2] && failed > wave);
    let finding = match run.map(|run| &run.outcome) {
        Some(Outcome::Failed(why)) if hook.is_deleted_on_failure => Finding::failed(
            "JobFailed",
            format!("it failed, and its delete policy removes it: {why}"),
        ),
        _ if hook.is_deleted_on_success && (situation.wave > phase_end || is_cut_short) => {
            Finding::new(
                ObjectState::Healthy,
                "Finished",
                "it has succeeded, and its delete policy removes it",
            )
        }
        _ => return None,
    };
    let is_kept = is_kept_by_default(&target.id)
        || target.settings.policy.deletion == Some(Deletion::Keep)
        || KeepMark::on(&target.manifest(), DeletionCause::Other).is_some();
    match &situation.presence {
        _ if is_kept || target.is_observed() => None,
        // A crash has brought back an older state, and the hook is a later delivery's.
        Presence::Present {
            stamp: Some(stamp), ..
        } if stamp.sequence > situation.sequence => Some(Step::Done(finding)),
        Presence::Present {
            live,
            ownership: Ownership::Ours,
            ..
        } if live.finalizers.is_none() => KeepMark::on(&live.value(), DeletionCause::Other)
            .is_none()
            .then_some(Step::Act(Action::DeleteHook, Purpose::Change)),
        _ => Some(Step::Done(finding)),
    }
}

/// For a Job that has run for this manifest, and has since gone or been replaced by another
/// revision's.
fn job_that_has_run(situation: &Situation<'_>) -> Option<Step> {
    let Situation { target, run, .. } = *situation;
    let run = run.filter(|_| !target.is_observed())?;
    let is_unfinished = run.outcome == Outcome::Started;
    let step = Step::Done(run.finding_if_not_repeated(target.expires)?);
    match &situation.presence {
        Presence::Unseen if is_unfinished => Some(Step::Act(Action::Get, Purpose::Repair)),
        Presence::Unseen | Presence::Absent => Some(step),
        Presence::Present {
            live,
            stamp: Some(stamp),
            ownership: Ownership::Ours,
            ..
        } => {
            let is_this_run = stamp.hash == target.hash || is_unfinished && *live.uid == *run.uid;
            (!is_this_run).then_some(step)
        }
        Presence::Present { .. } => None,
    }
}

/// The step that the object needs, whatever holds its Work.
fn step_unless_held(situation: &Situation<'_>) -> Step {
    let Situation {
        target,
        was_applied,
        ..
    } = *situation;
    let policy = target.settings.policy;
    let only_reports = policy.drift == Some(Drift::Report);
    if let Some(step) = finished_hook(situation).or_else(|| job_that_has_run(situation)) {
        return step;
    }
    let (live, stamp, ownership, examination) = match &situation.presence {
        Presence::Present {
            live,
            stamp,
            ownership,
            examination,
        } => (live, stamp, ownership, examination),
        Presence::Unseen if target.is_observed() => return Step::Act(Action::Get, Purpose::Repair),
        Presence::Absent if target.is_observed() => {
            return Step::Done(Finding::progressing(
                "Missing",
                "it is only observed, and is not there",
            ));
        }
        Presence::Unseen if was_applied && only_reports => {
            return Step::Act(Action::Get, Purpose::Repair);
        }
        Presence::Absent if was_applied && only_reports => {
            let message = "it was deleted, and drift is only reported; set policy.drift to Repair to have it made again";
            return Step::Done(Finding::failed("Missing", message));
        }
        _ => return Step::Act(Action::Create, Purpose::repair_if(was_applied)),
    };
    if let Some(finalizers) = &live.finalizers {
        let waits = if finalizers.is_empty() {
            String::new()
        } else {
            format!(", and waits for {}", list_some(finalizers))
        };
        return Step::Stuck(Finding::progressing(
            "Terminating",
            format!("it is being deleted{waits}"),
        ));
    }
    step_for_present(situation, live, *stamp, ownership, examination)
}

/// For an object that is there, and is not being deleted.
fn step_for_present(
    situation: &Situation<'_>,
    live: &Live,
    stamp: Option<&Stamp>,
    ownership: &Ownership,
    examination: &Examination,
) -> Step {
    let Situation {
        target,
        was_applied,
        ..
    } = *situation;
    let only_reports = target.settings.policy.drift == Some(Drift::Report);
    let healthy = || Step::Done(examination.health.clone());
    let creates_only = target.creates_only();
    let is_current = stamp.is_some_and(|stamp| stamp.hash == target.hash);
    // A wiped stamp is drift, and no revision that has yet to be applied.
    let is_outdated = !is_current && (stamp.is_some() || !only_reports);
    let needs_repair = situation.has_drifted && !only_reports;
    let action = match ownership {
        _ if target.is_observed() => return healthy(),
        Ownership::Use
            if situation.is_mislabelled && !creates_only && !(only_reports && was_applied) =>
        {
            return Step::Act(Action::Label, Purpose::repair_if(was_applied));
        }
        Ownership::Use => {
            return Step::Done(Finding::new(
                ObjectState::Healthy,
                "Used",
                "it was already there, so it is used and not owned",
            ));
        }
        Ownership::Refused(finding) => return Step::Stuck(finding.clone()),
        Ownership::Take if stamp.is_some_and(|stamp| is_released_later(stamp, situation)) => {
            let message = "it was released after the broker last changed this Work, so the broker's store has gone \
                           back in time; it stays as it is until the Work is applied again";
            return Step::Stuck(Finding::failed(RELEASED_LATER, message));
        }
        Ownership::Take | Ownership::Adopt if creates_only => {
            return Step::Act(Action::Mark, Purpose::Change);
        }
        Ownership::Take | Ownership::Adopt if target.is_hook_run() => Action::Rerun,
        Ownership::Take | Ownership::Fill => Action::Apply,
        Ownership::Adopt => Action::Adopt,
        Ownership::Ours
            if !is_current && stamp.is_some_and(|stamp| stamp.sequence > situation.sequence) =>
        {
            return Step::Stuck(Finding::progressing(
                "NewerOnCluster",
                "a later revision than this one wrote it, so it is left as it is",
            ));
        }
        Ownership::Ours
            if stamp.is_some() && !is_current && !creates_only && target.is_hook_run() =>
        {
            return replace_hook(situation, examination);
        }
        Ownership::Ours if is_current && !creates_only && is_rerun(situation, live) => {
            return Step::Act(Action::Rerun, Purpose::Change);
        }
        Ownership::Ours if !creates_only && (is_outdated || needs_repair) => Action::Apply,
        Ownership::Ours
            if stamp.is_none() || live.label.as_ref() != stamp.map(|stamp| &stamp.broker) =>
        {
            return Step::Act(Action::Mark, Purpose::Repair);
        }
        Ownership::Ours
            if examination.is_scaled && !situation.knows_autoscaler && !creates_only =>
        {
            return Step::Act(Action::CheckAutoscaler, Purpose::Repair);
        }
        Ownership::Ours => return healthy(),
    };
    let is_repair = *ownership == Ownership::Ours && (is_current || stamp.is_none());
    let purpose = Purpose::repair_if(is_repair);
    if examination.is_scaled && !situation.knows_autoscaler {
        return Step::Act(Action::CheckAutoscaler, purpose);
    }
    Step::Act(action, purpose)
}
