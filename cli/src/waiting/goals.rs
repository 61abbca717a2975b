//! What a command can wait for, and whether a Work or a cluster has got there.

use towline_common::model::states::{ClusterState, HELD, RolloutState, WorkState};
use towline_proto::v1;

use crate::{
    document::Resource,
    view::{self, holds, rollout},
    watch::Watched,
};

/// The clusters that are not waited for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Skipped {
    pub(crate) offline: bool,
    pub(crate) held: bool,
}

pub(crate) enum WorkGoal {
    State(WorkState),
    /// This revision of this Work is Healthy.
    Delivered {
        uid: String,
        revision: u32,
        skipped: Skipped,
    },
    /// The rollout of this Work is complete, with whatever failures and silence it tolerates.
    RolledOut {
        uid: String,
        revision: Option<u32>,
        until_approval: bool,
    },
    /// The Work with this UID no longer exists.
    Gone {
        uid: String,
    },
}

pub(crate) enum ClusterGoal {
    State(ClusterState),
    /// The cluster with this UID no longer exists.
    Gone {
        uid: String,
    },
}

/// How a resource stands to its goal.
#[derive(Debug, PartialEq)]
pub(crate) enum GoalState {
    Met,
    /// Met, if the clusters that are silent are really away.
    MetExceptOffline,
    NotYet,
    /// With the reason, which follows the resource's name in a sentence.
    Impossible(String),
}

fn met_if(met: bool) -> GoalState {
    if met {
        GoalState::Met
    } else {
        GoalState::NotYet
    }
}

/// A kind of resource that can be waited for.
pub(crate) trait Awaited: Watched {
    type Goal;

    fn evaluate(current: Option<&Self>, goal: &Self::Goal) -> GoalState;
    fn summary(&self) -> String;
    /// Lines to go under the summary.
    fn details(&self) -> Vec<String> {
        Vec::new()
    }
    /// What keeps changes from it, or from some of its clusters.
    fn holds(&self) -> &[v1::Hold] {
        &[]
    }
    /// Selects the assignments of the resource with this name.
    fn assignments(name: &str) -> v1::ListAssignmentsRequest;
}

fn has_uid(resource: &impl Resource, uid: &str) -> bool {
    resource
        .metadata()
        .is_some_and(|metadata| metadata.uid == uid)
}

impl Awaited for v1::Work {
    type Goal = WorkGoal;

    fn evaluate(current: Option<&Self>, goal: &WorkGoal) -> GoalState {
        let status = current
            .and_then(|work| work.status.clone())
            .unwrap_or_default();
        match (goal, current) {
            (WorkGoal::Gone { uid }, _) => met_if(current.is_none_or(|work| !has_uid(work, uid))),
            (WorkGoal::State(_), None) => GoalState::Impossible("was not found".into()),
            (WorkGoal::State(state), Some(_)) => met_if(status.state == *state),
            (
                WorkGoal::Delivered {
                    uid,
                    revision,
                    skipped,
                },
                Some(work),
            ) if has_uid(work, uid) => why_ended(&status, Some(*revision))
                .map_or_else(|| delivered(&status, *skipped), GoalState::Impossible),
            (
                WorkGoal::RolledOut {
                    uid,
                    revision,
                    until_approval,
                },
                Some(work),
            ) if has_uid(work, uid) => why_ended(&status, *revision).map_or_else(
                || rolled_out(&status, *until_approval),
                GoalState::Impossible,
            ),
            (WorkGoal::Delivered { .. } | WorkGoal::RolledOut { .. }, _) => {
                GoalState::Impossible("was deleted".into())
            }
        }
    }

    fn summary(&self) -> String {
        match rollout::of(self).filter(|rollout| rollout.state != RolloutState::Completed) {
            Some(rollout) => format!("rollout {}", rollout::summary(rollout)),
            None => state(&self.status.clone().unwrap_or_default()),
        }
    }

    fn details(&self) -> Vec<String> {
        let stages = rollout::of(self)
            .into_iter()
            .flat_map(|rollout| &rollout.stages);
        stages
            .map(rollout::stage_line)
            .chain(rollout::advice(self))
            .collect()
    }

    fn holds(&self) -> &[v1::Hold] {
        holds::of_work(self)
    }

    fn assignments(name: &str) -> v1::ListAssignmentsRequest {
        v1::ListAssignmentsRequest {
            work: name.into(),
            ..Default::default()
        }
    }
}

fn state(status: &v1::WorkStatus) -> String {
    view::format_state(&status.state, &status.reason, &status.message)
}

/// Why `revision`, or else the latest, will get no further.
pub(crate) fn why_ended(status: &v1::WorkStatus, revision: Option<u32>) -> Option<String> {
    let latest = status.revision;
    match revision {
        _ if status.state == WorkState::Deleting => Some("is being deleted".into()),
        Some(wanted) if wanted < latest => Some(format!(
            "revision {wanted} was superseded by revision {latest}"
        )),
        Some(wanted) if wanted > latest => {
            Some(format!("has no revision {wanted}; its latest is {latest}"))
        }
        _ => status
            .rollout
            .as_ref()
            .and_then(|rollout| match rollout.state.parse() {
                Ok(RolloutState::Halted) => Some(format!("is halted: {}", rollout.message)),
                Ok(RolloutState::RolledBack) => {
                    Some(format!("was rolled back: {}", rollout.message))
                }
                _ => None,
            }),
    }
}

fn delivered(status: &v1::WorkStatus, skipped: Skipped) -> GoalState {
    let under_way = status
        .rollout
        .as_ref()
        .filter(|rollout| rollout.state != RolloutState::Completed);
    let has_failures =
        under_way.is_some_and(|rollout| rollout.stages.iter().any(|stage| stage.failed > 0));
    let somewhere = status.clusters.is_some_and(|clusters| clusters.healthy > 0);
    match status.state.parse() {
        Ok(WorkState::Healthy) if under_way.is_none() => GoalState::Met,
        Ok(WorkState::Failed) if under_way.is_none() => {
            GoalState::Impossible(format!("is {}", state(status)))
        }
        // Other failures are of earlier revisions, which this one may be on its way to cure.
        _ if has_failures => GoalState::Impossible(format!(
            "is {}; its rollout tolerates that, and goes on",
            state(status)
        )),
        // Until a rollout completes, it may still need some of those that are silent.
        Ok(WorkState::Unknown) if skipped.offline && somewhere && under_way.is_none() => {
            GoalState::MetExceptOffline
        }
        Ok(WorkState::Progressing) if skipped.held && waits_only_for_holds(status) => {
            match status.clusters.unwrap_or_default().unknown {
                0 => GoalState::Met,
                _ if skipped.offline => GoalState::MetExceptOffline,
                _ => GoalState::NotYet,
            }
        }
        _ => GoalState::NotYet,
    }
}

/// Silent clusters aside. A soak may yet fail the revision on those that have it.
fn waits_only_for_holds(status: &v1::WorkStatus) -> bool {
    let clusters = status.clusters.unwrap_or_default();
    // A frozen rollout stops before their turn comes, so they are not counted as held.
    let is_frozen = status.rollout.is_some() && status.holds.iter().any(freezes_every_cluster);
    let held = if is_frozen {
        clusters.pending
    } else {
        clusters.held
    };
    let accounted_for = clusters.healthy + held + clusters.unknown;
    let is_soaking = status
        .rollout
        .iter()
        .any(|it| it.state == RolloutState::Soaking);
    let waits_for_hold = status.reason == HELD || (is_frozen && held > 0);
    waits_for_hold && accounted_for >= clusters.targets && !is_soaking
}

fn freezes_every_cluster(hold: &v1::Hold) -> bool {
    let scope = hold.scope.as_ref();
    scope.is_some_and(|scope| scope.cluster.is_empty() && scope.label_selector.is_empty())
}

fn rolled_out(status: &v1::WorkStatus, until_approval: bool) -> GoalState {
    match &status.rollout {
        Some(rollout) if rollout.state == RolloutState::AwaitingApproval => met_if(until_approval),
        Some(rollout) => met_if(rollout.state == RolloutState::Completed),
        None => {
            let skipped = Skipped {
                offline: true,
                held: false,
            };
            delivered(status, skipped)
        }
    }
}

impl Awaited for v1::Cluster {
    type Goal = ClusterGoal;

    fn evaluate(current: Option<&Self>, goal: &ClusterGoal) -> GoalState {
        // A cluster that is absent may be about to join.
        let status = current.and_then(|cluster| cluster.status.as_ref());
        met_if(match goal {
            ClusterGoal::Gone { uid } => current.is_none_or(|cluster| !has_uid(cluster, uid)),
            ClusterGoal::State(wanted) => status.is_some_and(|status| status.state == *wanted),
        })
    }

    fn summary(&self) -> String {
        let status = self.status.clone().unwrap_or_default();
        view::format_state(&status.state, &status.reason, &status.message)
    }

    fn assignments(name: &str) -> v1::ListAssignmentsRequest {
        v1::ListAssignmentsRequest {
            cluster: name.into(),
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_status(targets: u32, unknown: u32) -> v1::WorkStatus {
        v1::WorkStatus {
            state: WorkState::Progressing.to_string(),
            reason: HELD.into(),
            clusters: Some(v1::AssignmentCounts {
                targets,
                healthy: 1,
                held: 1,
                unknown,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    #[test]
    fn each_flag_skips_only_its_own_clusters() {
        for (targets, unknown, offline, held, expected) in [
            (2, 0, true, false, GoalState::NotYet),
            (2, 0, false, true, GoalState::Met),
            (3, 0, true, true, GoalState::NotYet),
            (3, 1, false, true, GoalState::NotYet),
            (3, 1, true, true, GoalState::MetExceptOffline),
        ] {
            let status = held_status(targets, unknown);
            assert_eq!(delivered(&status, Skipped { offline, held }), expected);
        }
    }

    #[test]
    fn a_degraded_work_may_yet_recover() {
        let status = v1::WorkStatus {
            state: WorkState::Degraded.to_string(),
            ..held_status(2, 0)
        };
        let skipped = Skipped {
            offline: true,
            held: true,
        };
        assert_eq!(delivered(&status, skipped), GoalState::NotYet);
    }

    #[test]
    fn only_the_revision_that_was_written_counts() {
        let evaluate = |uid: &str, revision, state: &str| {
            let metadata = Some(v1::Metadata {
                uid: uid.into(),
                ..Default::default()
            });
            let status = Some(v1::WorkStatus {
                revision,
                state: state.into(),
                ..Default::default()
            });
            v1::Work::evaluate(
                Some(&v1::Work {
                    metadata,
                    spec: None,
                    status,
                }),
                &WorkGoal::Delivered {
                    uid: "a".into(),
                    revision: 2,
                    skipped: Skipped::default(),
                },
            )
        };
        assert_eq!(
            (evaluate("a", 2, "Healthy"), evaluate("a", 2, "Unknown")),
            (GoalState::Met, GoalState::NotYet)
        );
        for goal_state in [
            evaluate("a", 3, "Healthy"),
            evaluate("b", 2, "Healthy"),
            evaluate("a", 2, "Failed"),
            evaluate("a", 2, "Deleting"),
        ] {
            assert!(matches!(goal_state, GoalState::Impossible(_)));
        }
    }
}
