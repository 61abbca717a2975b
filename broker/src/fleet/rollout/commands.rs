//! What people do to a rollout: pause it, resume it, promote it.

use super::snapshot::RolloutSnapshot;
use crate::fleet::{
    model::{error::RolloutProblem, event::Event, fleet::Fleet},
    records::{Key, Phase, Rollout, Work},
};

pub(crate) enum RolloutCommand {
    Pause,
    Resume {
        /// It is to end a pause only, and not a halt.
        keeps_halt: bool,
    },
    Promote {
        /// The one that the rollout must be at, or nothing for whichever that is.
        stage: String,
        /// The one that must be the latest.
        revision: Option<u32>,
        /// It is to end a wait of the stage after its approval, and to approve nothing.
        passes: bool,
    },
}

/// A rollout's record after a command, and the event that tells of it.
pub(crate) struct RolloutEdit {
    pub(crate) rollout: Rollout,
    pub(crate) event: Event,
}

/// None if the command changes nothing.
pub(crate) fn decide_command(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    command: &RolloutCommand,
) -> Result<Option<RolloutEdit>, RolloutProblem> {
    let snapshot = RolloutSnapshot::of(fleet, key, work).ok_or(RolloutProblem::NoRollout)?;
    let latest = work.latest.number;
    let mut rollout = snapshot.state.clone();
    let (reason, message) = match command {
        RolloutCommand::Pause => {
            rollout.paused = true;
            ("RolloutPaused", "paused".into())
        }
        RolloutCommand::Resume { keeps_halt } => {
            let message = resume(&snapshot, *keeps_halt, &mut rollout)?;
            ("RolloutResumed", message)
        }
        RolloutCommand::Promote {
            stage,
            revision,
            passes,
        } => {
            if let Some(named) = *revision
                && named != latest
            {
                return Err(RolloutProblem::OtherRevision { latest, named });
            }
            let message = promote(&snapshot, stage, *passes, &mut rollout)?;
            ("RolloutPromoted", message)
        }
    };
    if rollout == *snapshot.state {
        return Ok(None);
    }
    let event = Event::new(reason, format!("revision {latest}: {message}")).on_work(key);
    Ok(Some(RolloutEdit { rollout, event }))
}

/// Returns what it did, in words.
fn resume(
    snapshot: &RolloutSnapshot<'_>,
    keeps_halt: bool,
    next: &mut Rollout,
) -> Result<String, RolloutProblem> {
    // A pause that was put on a halt comes off first, so that one command never lets a bad revision
    // go by surprise.
    if next.paused {
        next.paused = false;
        return Ok("resumed".into());
    }
    match snapshot.state.phase {
        Phase::RolledBack(_) => Err(RolloutProblem::RolledBack),
        Phase::Halted(_) if keeps_halt => Err(RolloutProblem::Halted),
        Phase::Halted(_) => {
            next.phase = Phase::Running;
            next.tolerated = snapshot.total.failed();
            Ok(format!("resumed past {} failed", next.tolerated))
        }
        Phase::Running | Phase::Completed => Ok(String::new()),
    }
}

/// Returns what it did, in words.
fn promote(
    snapshot: &RolloutSnapshot<'_>,
    expected: &str,
    passes: bool,
    next: &mut Rollout,
) -> Result<String, RolloutProblem> {
    if let Some(why) = snapshot.state.stopped() {
        return Err(RolloutProblem::Stopped { why: why.into() });
    }
    // A job that is run again must not go on to skip the soak of the stage that it has approved.
    if snapshot.state.approved.contains(expected) && !passes {
        return Ok(String::new());
    }
    let stages = &snapshot.config.stages;
    if !expected.is_empty() && !stages.iter().any(|stage| stage.name == expected) {
        return Err(RolloutProblem::NoSuchStage {
            named: expected.into(),
            stages: stages.iter().map(|stage| stage.name.into()).collect(),
        });
    }
    let (stage, counts) = snapshot.stage().ok_or(RolloutProblem::NoStageLeft)?;
    let name = stage.name;
    if !expected.is_empty() && expected != name {
        Err(RolloutProblem::OtherStage { stage: name.into() })
    } else if snapshot.awaits_approval() && passes {
        Err(RolloutProblem::NotApproved { stage: name.into() })
    } else if snapshot.awaits_approval() {
        next.approved.insert(name.into());
        Ok(format!("stage {name} approved"))
    } else if counts.is_settled() {
        next.pass(name.into());
        next.excused = snapshot.total.lost();
        Ok(format!("stage {name} passed by hand"))
    } else if snapshot.is_held_by_silence() {
        next.excused = snapshot.total.lost();
        Ok(format!("stage {name} goes on past {} silent", next.excused))
    } else {
        Err(RolloutProblem::StageInProgress { stage: name.into() })
    }
}
