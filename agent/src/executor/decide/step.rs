//! The next step for one object that a Work wants.

use towline_common::{spec::policy::Drift, states::ObjectState, text::some_of};

use super::{
    examine::Examination,
    finding::Finding,
    live::{Live, Stamp},
    ownership::Claim,
    plan::Target,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Reads an object that no watch shows.
    Look,
    /// Creates the object if it is absent, and reads it if it is not.
    Create,
    Apply,
    /// Applies over another tool's object.
    Adopt,
    /// Writes the label and the annotation alone.
    Mark,
    /// Finds out whether a HorizontalPodAutoscaler has the replicas.
    AskAutoscaler,
    /// Finds out why a workload's pods are not ready.
    AskPods,
}

impl Action {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Create | Self::Apply | Self::Adopt | Self::Mark)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// The object has what this revision asks for, or all that its policy lets it have.
    Done(Finding),
    /// Nothing can be done for it now.
    Stuck(Finding),
    /// With whether it puts right something that had been done before.
    Act(Action, bool),
}

/// Why nothing new may be written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Hold {
    Suspended,
    /// Repairs still go ahead.
    Wave,
}

/// What is remembered of a Job that may no longer be there.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Run {
    Started,
    Succeeded,
    Failed(String),
}

pub(crate) enum Presence<'a> {
    /// Our watch does not show it, but that shows only what has our label.
    Unseen,
    Absent,
    Present {
        live: &'a Live,
        stamp: Option<&'a Stamp>,
        claim: Claim,
        examination: &'a Examination,
    },
}

pub(crate) struct Situation<'a> {
    pub(crate) target: &'a Target,
    pub(crate) presence: Presence<'a>,
    pub(crate) sequence: u64,
    pub(crate) hold: Option<Hold>,
    /// This revision's object has been there before.
    pub(crate) was_applied: bool,
    pub(crate) has_drifted: bool,
    pub(crate) knows_autoscaler: bool,
    pub(crate) run: Option<&'a Run>,
}

pub(crate) fn next(situation: &Situation<'_>) -> Step {
    let held = |reason, message| Step::Stuck(Finding::new(ObjectState::Pending, reason, message));
    match (wanted(situation), situation.hold) {
        (Step::Act(action, _), Some(Hold::Suspended)) if action.writes() => match &situation.presence {
            Presence::Present { examination, claim: Claim::Ours, stamp: Some(stamp), .. }
                if stamp.hash == situation.target.hash =>
            {
                Step::Done(examination.health.clone())
            }
            _ => held("Suspended", "the Work is suspended"),
        },
        (Step::Act(_, false), Some(Hold::Wave)) => held("WaitingForWave", "an earlier wave is not yet Healthy"),
        (step, _) => step,
    }
}

fn wanted(situation: &Situation<'_>) -> Step {
    let Situation { target, was_applied, .. } = *situation;
    let policy = target.settings.policy;
    let only_reports = policy.drift == Some(Drift::Report);
    let (live, stamp, claim, examination) = match (&situation.presence, situation.run) {
        (Presence::Present { live, stamp, claim, examination }, _) => (live, stamp, claim, examination),
        (Presence::Unseen, _) if target.is_observed() => return Step::Act(Action::Look, true),
        (Presence::Absent, _) if target.is_observed() => {
            return Step::Done(Finding::progressing("Missing", "it is only observed, and is not there"));
        }
        (_, Some(Run::Succeeded)) => {
            return Step::Done(Finding::new(ObjectState::Healthy, "Finished", "it succeeded, and has been cleaned up"));
        }
        (_, Some(Run::Started)) => {
            return Step::Done(Finding::new(
                ObjectState::Healthy,
                "Finished",
                "it ran and was cleaned up while the agent was not looking",
            ));
        }
        (_, Some(Run::Failed(why))) => {
            return Step::Done(Finding::failed("JobFailed", format!("it failed, and has been cleaned up: {why}")));
        }
        (Presence::Unseen, _) if was_applied && only_reports => return Step::Act(Action::Look, true),
        (Presence::Absent, _) if was_applied && only_reports => {
            let message =
                "it was deleted, and drift is only reported; set policy.drift to Repair to have it made again";
            return Step::Done(Finding::failed("Missing", message));
        }
        _ => return Step::Act(Action::Create, was_applied),
    };
    if let Some(finalizers) = &live.finalizers {
        let waits =
            if finalizers.is_empty() { String::new() } else { format!(", and waits for {}", some_of(finalizers)) };
        return Step::Stuck(Finding::progressing("Terminating", format!("it is being deleted{waits}")));
    }
    let healthy = || Step::Done(examination.health.clone());
    let creates_only = target.creates_only();
    let is_current = stamp.is_some_and(|stamp| stamp.hash == target.hash);
    let action = match claim {
        _ if target.is_observed() => return healthy(),
        Claim::Use => {
            return Step::Done(Finding::new(
                ObjectState::Healthy,
                "Used",
                "it was already there, so it is used and not owned",
            ));
        }
        Claim::Refused(finding) => return Step::Stuck(finding.clone()),
        Claim::Take | Claim::Adopt if creates_only => return Step::Act(Action::Mark, false),
        Claim::Take => Action::Apply,
        Claim::Adopt => Action::Adopt,
        Claim::Ours if !is_current && stamp.is_some_and(|stamp| stamp.sequence > situation.sequence) => {
            return Step::Stuck(Finding::progressing(
                "NewerOnCluster",
                "a later revision than this one wrote it, so it is left as it is",
            ));
        }
        Claim::Ours
            if !creates_only
                && (!is_current && (stamp.is_some() || !only_reports) || situation.has_drifted && !only_reports) =>
        {
            Action::Apply
        }
        Claim::Ours if stamp.is_none() || live.label.as_ref() != stamp.map(|stamp| &stamp.broker) => {
            return Step::Act(Action::Mark, true);
        }
        Claim::Ours if examination.is_scaled && !situation.knows_autoscaler && !creates_only => {
            return Step::Act(Action::AskAutoscaler, true);
        }
        Claim::Ours => return healthy(),
    };
    let is_repair = *claim == Claim::Ours && (is_current || stamp.is_none());
    Step::Act(
        if examination.is_scaled && !situation.knows_autoscaler { Action::AskAutoscaler } else { action },
        is_repair,
    )
}
