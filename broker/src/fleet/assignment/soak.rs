//! The checks that a cluster is to make while its stage soaks, and what a breach does.

use std::time::Duration;

use towline_common::model::{clock::parse_duration, states::CheckState};
use towline_proto::v1::{self, AssignmentStatus, Soak};

use crate::fleet::records::{Assignment, Encoded, Phase, Report, Step, Work};

/// A short soak still has this many rounds of checks.
const MIN_ROUNDS: u32 = 5;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(15);

/// The cluster's stage, if it has checks that the latest revision has yet to pass there.
pub(super) fn checked_stage<'a>(work: &'a Work, assignment: &Assignment) -> Option<&'a v1::Stage> {
    let rollout = work.rollout.as_ref()?;
    let progress = assignment.progress?;
    let stage = work
        .rollout_spec()
        .stages
        .get(usize::from(progress.stage))?;
    let is_on_trial = rollout.phase == Phase::Running && progress.step != Step::Waiting;
    let is_spared = rollout.urgent || rollout.passed.contains(&stage.name);
    (is_on_trial && !is_spared && !stage.checks.is_empty()).then_some(stage)
}

fn wanted_soak(work: &Work, assignment: &Assignment) -> Option<Soak> {
    let stage = checked_stage(work, assignment)?;
    let (soaking, since) = work.rollout.as_ref()?.soaking.as_ref()?;
    let has_been_healthy = assignment.progress?.step == Step::WasHealthy;
    if *soaking != stage.name || !has_been_healthy || assignment.breach.is_some() {
        return None;
    }
    let interval = parse_duration(&stage.soak).ok()? / MIN_ROUNDS;
    Some(Soak {
        id: *since,
        checks: stage.checks.clone(),
        interval: interval.clamp(MIN_INTERVAL, MAX_INTERVAL).try_into().ok(),
    })
}

/// Brings an assignment's checks in line with its Work's rollout. A breach ends with the rollout.
pub(crate) fn update_soak(work: &Work, next: &mut Assignment) {
    if matches!(work.phase(), None | Some(Phase::Completed)) {
        next.breach = None;
    }
    next.soak = wanted_soak(work, next).as_ref().map(Encoded::new);
}

/// What is to be kept of a report, if it tells of a breach.
pub(crate) fn breach_in(assignment: &Assignment, report: &Report) -> Option<AssignmentStatus> {
    assignment.soak.as_ref()?;
    let checks = report.status.decode().checks;
    let breached = checks
        .iter()
        .find(|result| result.state.parse() == Ok(CheckState::Breached))?;
    Some(AssignmentStatus {
        message: format!("check {} was breached: {}", breached.name, breached.message),
        checks,
        ..AssignmentStatus::default()
    })
}
