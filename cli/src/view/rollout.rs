//! A Work's rollout, by stage.

use towline_common::model::{
    names::DEFAULT_WORKSPACE,
    states::{RolloutState, StageState},
    text::count,
};
use towline_proto::v1;

use super::{date, fields, format_state, holds, table};
use crate::document::Resource;

const COLUMNS: &[&str] = &[
    "STAGE",
    "STATE",
    "CLUSTERS",
    "HEALTHY",
    "NEEDED",
    "IN FLIGHT",
    "FAILED",
    "WAITING",
    "DEFERRED",
];

pub(crate) fn of(work: &v1::Work) -> Option<&v1::RolloutStatus> {
    work.status.as_ref()?.rollout.as_ref()
}

/// "Halted", or "Halted,Paused".
pub(super) fn state(rollout: &v1::RolloutStatus) -> String {
    let also_paused = rollout.paused && rollout.state != RolloutState::Paused;
    format!(
        "{}{}",
        rollout.state,
        if also_paused { ",Paused" } else { "" }
    )
}

pub(crate) fn summary(rollout: &v1::RolloutStatus) -> String {
    format_state(&state(rollout), "", &rollout.message)
}

/// What a person can do about a rollout that will not move by itself.
pub(crate) fn advice(work: &v1::Work) -> Option<String> {
    let rollout = of(work)?;
    let workspace = work
        .metadata
        .as_ref()
        .map_or("", |metadata| &metadata.workspace);
    let flag = if matches!(workspace, "" | DEFAULT_WORKSPACE) {
        String::new()
    } else {
        format!(" -w {workspace}")
    };
    let command = |verb| format!("towline{flag} rollout {verb} {}", work.name());
    Some(match rollout.state.parse().ok()? {
        RolloutState::AwaitingApproval => {
            let stage = rollout
                .stages
                .iter()
                .find(|stage| stage.state == StageState::AwaitingApproval)?;
            let revision = work.status.as_ref()?.revision;
            format!(
                "to approve, run `{} --stage {} --revision {revision}`",
                command("promote"),
                stage.name
            )
        }
        RolloutState::Paused => format!(
            "no further cluster takes the revision until `{}`",
            command("resume")
        ),
        RolloutState::Halted if work.status.as_ref()?.revision == 1 => {
            format!("apply a fix, or go on with `{}`", command("resume"))
        }
        RolloutState::Halted => {
            format!(
                "apply a fix, go back with `{}`, or go on with `{}`",
                command("undo"),
                command("resume")
            )
        }
        RolloutState::RolledBack => "apply a fix; the same content is not tried again".into(),
        RolloutState::Progressing | RolloutState::Soaking | RolloutState::Completed => return None,
    })
}

fn stage_state(stage: &v1::StageStatus) -> String {
    match stage.soak_end_time {
        Some(end) if stage.state == StageState::Soaking => {
            format!("Soaking until {}", date(Some(end)))
        }
        _ => stage.state.clone(),
    }
}

/// It holds no countdown, so that a log gets a line only when something has happened.
pub(crate) fn stage_line(stage: &v1::StageStatus) -> String {
    let others = [
        (stage.in_flight, "in flight"),
        (stage.failed, "failed"),
        (stage.waiting, "waiting"),
        (stage.deferred.saturating_sub(stage.held), "deferred"),
        (stage.held, "held"),
    ];
    let others = others
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!(", {number} {what}"));
    let healthy = format!(
        "{} of {} healthy",
        stage.healthy,
        count(stage.clusters, "cluster")
    );
    format!(
        "stage {}: {}; {healthy}{}",
        stage.name,
        stage_state(stage),
        others.collect::<String>()
    )
}

pub(super) fn stages(rollout: &v1::RolloutStatus) -> String {
    let has_held = rollout.stages.iter().any(|stage| stage.held > 0);
    let row = |stage: &v1::StageStatus| {
        let v1::StageStatus {
            clusters,
            healthy,
            min_healthy,
            in_flight,
            failed,
            waiting,
            deferred,
            ..
        } = *stage;
        let counts = [
            clusters,
            healthy,
            min_healthy,
            in_flight,
            failed,
            waiting,
            deferred,
        ];
        [stage.name.clone(), stage_state(stage)]
            .into_iter()
            .chain(counts.map(|number| number.to_string()))
            .chain(has_held.then(|| stage.held.to_string()))
            .collect()
    };
    let header = [COLUMNS, has_held.then_some("HELD").as_slice()].concat();
    table::render(&header, rollout.stages.iter().map(row)) + "\n"
}

/// The text of `rollout status`.
pub(crate) fn report(work: &v1::Work) -> String {
    let status = work.status.clone().unwrap_or_default();
    let rollout = of(work);
    // Once this revision has completed, nothing goes back to the one before.
    let under_way = rollout.filter(|rollout| rollout.state != RolloutState::Completed);
    let last_good = under_way
        .map(|rollout| rollout.last_good_revision)
        .filter(|revision| *revision > 0);
    let heading = fields([
        ("Work", work.name().into()),
        (
            "State",
            format_state(&status.state, &status.reason, &status.message),
        ),
        ("Revision", status.revision.to_string()),
        (
            "Rollout",
            rollout.map_or(
                "none; every cluster takes a revision at once".into(),
                summary,
            ),
        ),
        (
            "Last good",
            last_good
                .map(|revision| format!("revision {revision}"))
                .unwrap_or_default(),
        ),
        ("Next", advice(work).unwrap_or_default()),
    ]);
    let is_untold = |hold: &&v1::Hold| !status.message.contains(&hold.message);
    let held = holds::of_work(work).iter().filter(is_untold);
    heading
        + &fields(held.map(|hold| ("Held by", hold.message.clone())))
        + &rollout
            .map(|rollout| format!("\n{}", stages(rollout)))
            .unwrap_or_default()
}
