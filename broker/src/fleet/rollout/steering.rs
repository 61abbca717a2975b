//! What people do to a rollout: pause it, resume it, promote it.

use towline_common::model::text::{quote, some_of};

use super::planner::RolloutSnapshot;
use crate::fleet::{
    FleetError, Result, Tx, check_version,
    events::Event,
    records::{Key, Phase, Rollout},
};

pub(crate) enum Steer {
    Pause,
    Resume {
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

pub(crate) fn steer(tx: &mut Tx, key: &Key, steer: &Steer, expected_version: &str) -> Result<()> {
    let work = tx.work(key)?.clone();
    check_version("work", key, expected_version, Some(work.meta.version))?;
    let refuse =
        |problem: String| FleetError::Precondition(format!("work {:?} {problem}", key.name));
    let at = RolloutSnapshot::of(tx, key, &work).ok_or_else(|| {
        refuse("has no rollout; give its spec one, or set `suspend` to hold it".into())
    })?;
    let mut next = at.state.clone();
    let (reason, message) = match steer {
        Steer::Pause => {
            next.paused = true;
            ("RolloutPaused", "paused".into())
        }
        Steer::Resume { keeps_halt } => (
            "RolloutResumed",
            resume(&at, *keeps_halt, &mut next).map_err(refuse)?,
        ),
        Steer::Promote {
            revision: Some(named),
            ..
        } if *named != work.latest.number => {
            let latest = work.latest.number;
            return Err(refuse(format!(
                "is at revision {latest}, not {named}; look at that one before you promote it"
            )));
        }
        Steer::Promote { stage, passes, .. } => (
            "RolloutPromoted",
            promote(&at, stage, *passes, &mut next).map_err(refuse)?,
        ),
    };
    if next != *at.state {
        tx.record(
            Event::new(
                reason,
                format!("revision {}: {message}", work.latest.number),
            )
            .on_work(key),
        );
        tx.edit_rollout(key, |rollout| *rollout = next);
        tx.advance_rollout(key);
    }
    Ok(())
}

fn resume(
    at: &RolloutSnapshot<'_>,
    keeps_halt: bool,
    next: &mut Rollout,
) -> Result<String, String> {
    let was_paused = std::mem::take(&mut next.paused);
    match at.state.phase {
        // A pause that was put on a halt comes off first, so that one command never lets a bad revision go by surprise.
        _ if was_paused => Ok("resumed".into()),
        Phase::RolledBack(_) => {
            Err("was rolled back; apply a changed revision to try again".into())
        }
        Phase::Halted(_) if keeps_halt => {
            Err("is not paused, and has halted; look at its failures first".into())
        }
        Phase::Halted(_) => {
            (next.phase, next.tolerated) = (Phase::Running, at.total.failed());
            Ok(format!("resumed past {} failed", next.tolerated))
        }
        Phase::Running | Phase::Completed => Ok(String::new()),
    }
}

fn promote(
    at: &RolloutSnapshot<'_>,
    expected: &str,
    passes: bool,
    next: &mut Rollout,
) -> Result<String, String> {
    if let Some(why) = at.state.stopped() {
        return Err(format!(
            "cannot be promoted, as its rollout has stopped: {why}; apply a changed revision, or resume a halt"
        ));
    }
    // A job that is run again must not go on to skip the soak of the stage that it has approved.
    if at.state.approved.contains(expected) && !passes {
        return Ok(String::new());
    }
    let names = || at.plan.stages.iter().map(|stage| stage.name);
    if !expected.is_empty() && !names().any(|name| name == expected) {
        return Err(format!(
            "has no stage {}; it has {}",
            quote(expected),
            some_of(names())
        ));
    }
    let (stage, counts) = at.stage().ok_or("has no stage left to promote")?;
    let name = stage.name;
    if !expected.is_empty() && expected != name {
        Err(format!(
            "is at stage {name}, and not at the one that was named; promote {name}, or wait"
        ))
    } else if at.awaits_approval() && passes {
        Err(format!(
            "waits for the approval of stage {name}, which comes before it can pass"
        ))
    } else if at.awaits_approval() {
        next.approved.insert(name.into());
        Ok(format!("stage {name} approved"))
    } else if counts.is_settled() {
        next.pass(name.into());
        next.excused = at.total.lost();
        Ok(format!("stage {name} passed by hand"))
    } else if at.is_held_by_silence() {
        next.excused = at.total.lost();
        Ok(format!("stage {name} goes on past {} silent", next.excused))
    } else {
        Err(format!(
            "has nothing to promote: clusters of stage {name} are still taking the revision"
        ))
    }
}
