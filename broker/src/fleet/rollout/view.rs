//! A rollout as the API shows it.

use std::cmp::Ordering;

use towline_common::model::{
    states::{RolloutState, StageState},
    text::count,
};
use towline_proto::v1::{RolloutStatus, StageStatus};

use super::{planner::RolloutSnapshot, standings::Category};
use crate::fleet::{
    Fleet,
    records::{Key, Phase, Work},
    status::NO_TARGETS,
};

fn verdict(at: &RolloutSnapshot<'_>) -> (RolloutState, String) {
    match (&at.state.phase, at.stage()) {
        (Phase::Halted(why), _) => (RolloutState::Halted, why.clone()),
        (Phase::RolledBack(why), _) => (
            RolloutState::RolledBack,
            format!("clusters are back at what they ran before, as {why}"),
        ),
        _ if at.state.paused => (RolloutState::Paused, "the rollout is paused".into()),
        (Phase::Completed, _) => (RolloutState::Completed, String::new()),
        _ if at.total.all() == 0 && !at.awaits_approval() => {
            (RolloutState::Progressing, NO_TARGETS.into())
        }
        (_, None) => (
            RolloutState::Progressing,
            "waiting for the last clusters".into(),
        ),
        (_, Some((stage, counts))) => {
            let (name, needed) = (stage.name, stage.needs(counts.all()));
            let healthy = counts.of(Category::Healthy);
            if at.awaits_approval() {
                (
                    RolloutState::AwaitingApproval,
                    format!("stage {name} waits for approval"),
                )
            } else if let Some(silenced) = at.silenced().filter(|_| {
                counts.is_settled() && healthy >= needed
                    || at.is_held_by_silence() && !counts.is_settled()
            }) {
                let lost = count(silenced.lost(), "cluster");
                let message = format!(
                    "stage {name} waits, as {lost} fell silent after taking the revision, which is most that took it; \
                     if the revision is not the cause, promote it"
                );
                (RolloutState::Progressing, message)
            } else if at.state.confirming {
                (
                    RolloutState::Soaking,
                    format!("stage {name} has soaked, and waits to hear from its clusters"),
                )
            } else if let Some(end) = at.soak_end() {
                (
                    RolloutState::Soaking,
                    format!("stage {name} soaks until {end}"),
                )
            } else if counts.all() == 0 && needed > 0 {
                (
                    RolloutState::Progressing,
                    format!(
                        "stage {name} needs {needed} Healthy, and matches no cluster; label one, or promote it"
                    ),
                )
            } else if counts.is_settled() && healthy < needed {
                let has = format!(
                    "{}, {} silent",
                    count(counts.all(), "cluster"),
                    counts.silent()
                );
                (
                    RolloutState::Progressing,
                    format!("stage {name} needs {needed} Healthy and has {healthy}, of {has}"),
                )
            } else {
                (
                    RolloutState::Progressing,
                    format!(
                        "stage {name} is Healthy on {healthy} of {}",
                        count(counts.all(), "cluster")
                    ),
                )
            }
        }
    }
}

pub(in crate::fleet) fn state(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
) -> Option<(RolloutState, String)> {
    Some(verdict(&RolloutSnapshot::of(fleet, key, work)?))
}

pub(in crate::fleet) fn status(fleet: &Fleet, key: &Key, work: &Work) -> Option<RolloutStatus> {
    let at = RolloutSnapshot::of(fleet, key, work)?;
    let (state, message) = verdict(&at);
    let stages =
        at.plan
            .stages
            .iter()
            .zip(&at.counts)
            .enumerate()
            .map(|(index, (stage, counts))| {
                let soak_end = at.soak_end().filter(|_| index == at.current);
                let state = match index.cmp(&at.current) {
                    Ordering::Less => StageState::Passed,
                    Ordering::Greater => StageState::Pending,
                    Ordering::Equal if at.state.stopped().is_some() => StageState::Halted,
                    Ordering::Equal if at.awaits_approval() => StageState::AwaitingApproval,
                    Ordering::Equal if soak_end.is_some() => StageState::Soaking,
                    Ordering::Equal => StageState::Progressing,
                };
                StageStatus {
                    name: stage.name.into(),
                    state: state.to_string(),
                    clusters: counts.all(),
                    waiting: counts.of(Category::Waiting),
                    deferred: counts.silent(),
                    in_flight: counts.of(Category::InFlight) + counts.of(Category::Unconfirmed),
                    healthy: counts.of(Category::Healthy),
                    failed: counts.failed(),
                    min_healthy: stage.needs(counts.all()),
                    soak_end_time: soak_end.map(Into::into),
                }
            });
    Some(RolloutStatus {
        state: state.to_string(),
        message,
        last_good_revision: at.state.last_good.unwrap_or_default(),
        stages: stages.collect(),
        paused: at.state.paused,
        held_by_silence: at.is_held_by_silence(),
    })
}
