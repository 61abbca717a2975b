//! Explains an assignment where the broker knows better than its agent's report.

use std::sync::Arc;

use towline_common::model::states::{AssignmentState, HELD};

use crate::fleet::{
    model::{
        assignment_state::{Connectivity, StatusOverride},
        fleet::Fleet,
        message::{Hint, Message},
    },
    records::{Assignment, AssignmentKey, Encoded, Key, Phase, RenderState, Report, Work},
};

/// Replaces the reason and the message of a report.
pub(crate) struct Explanation {
    pub(crate) reason: &'static str,
    pub(crate) message: Message,
}

impl Explanation {
    pub(crate) fn new(reason: &'static str, message: impl Into<Message>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// None if the report can be shown as it is.
pub(crate) fn shown_override(
    assignment: &Assignment,
    connectivity: Connectivity,
) -> Option<StatusOverride> {
    let cause = StatusOverride::of(assignment, connectivity)?;
    // An agent that says so itself knows best why it has diverged.
    let reported = assignment.report.as_ref().map(|report| report.state);
    if cause == StatusOverride::Diverged && reported == Some(AssignmentState::Diverged) {
        return None;
    }
    // What has broken matters more than what it waits for.
    if cause.is_a_wait() && assignment.has_broken() {
        return None;
    }
    Some(cause)
}

/// The report on the current directive, if the cluster is still there to stand by it.
pub(crate) fn live_answer(assignment: &Assignment, connectivity: Connectivity) -> Option<&Report> {
    assignment
        .answer()
        .filter(|_| connectivity == Connectivity::Up)
}

pub(crate) fn explain_override(
    fleet: &Fleet,
    key: &AssignmentKey,
    assignment: &Assignment,
    cause: StatusOverride,
) -> Explanation {
    let answer = || live_answer(assignment, fleet.connectivity(&key.cluster));
    match cause {
        StatusOverride::Diverged => {
            let text = "the cluster holds a revision that the store has lost";
            Explanation::new("Diverged", Message::with_hint(text, Hint::RecoverOrApply))
        }
        StatusOverride::RenderFailed => explain_render_failure(key, assignment),
        StatusOverride::TimedOut => {
            let last = match answer() {
                Some(report) => report.status.decode().message,
                None => "no word from its agent".into(),
            };
            let message = format!("not Healthy within the rollout's deadline: {last}");
            Explanation::new("DeadlineExceeded", message)
        }
        StatusOverride::CheckFailed => {
            let breach = assignment.breach.as_ref().map(Encoded::decode);
            Explanation::new("CheckFailed", breach.unwrap_or_default().message)
        }
        StatusOverride::Held => Explanation::new(HELD, describe_running(assignment, answer())),
        StatusOverride::AwaitsTurn => {
            let work = fleet.works.get(&key.work_key()).map(Arc::as_ref);
            explain_behind(work, assignment, answer())
        }
        StatusOverride::Unreachable(connectivity) => {
            explain_unreachable(fleet, &key.cluster, connectivity)
        }
        StatusOverride::Rendering => {
            Explanation::new("Rendering", "the broker is making this cluster's content")
        }
        StatusOverride::AwaitsInputs => explain_awaited_inputs(assignment),
        StatusOverride::LacksHealthRules => Explanation::new(
            "Unsupported",
            "its agent is too old for the workspace's health rules; upgrade it",
        ),
        StatusOverride::Delivering => Explanation::new(
            "Delivering",
            "the agent has not yet reported on this change",
        ),
    }
}

fn explain_render_failure(key: &AssignmentKey, assignment: &Assignment) -> Explanation {
    let problem = assignment.render_failure().unwrap_or_default();
    if !matches!(assignment.render_state(), Some(RenderState::Held(_))) {
        return Explanation::new("RenderFailed", problem);
    }
    let work = key.work.clone();
    let message = Message::with_hint(problem, Hint::ConfirmRender { work });
    Explanation::new("NeedsConfirmation", message)
}

fn explain_awaited_inputs(assignment: &Assignment) -> Explanation {
    match assignment.render_state() {
        Some(RenderState::AwaitsShare) => Explanation::new(
            "Scheduling",
            "the replicas of its revision have yet to be divided",
        ),
        Some(RenderState::AwaitsCluster) => Explanation::new(
            "AwaitingCluster",
            "its chart needs an answer from the cluster, whose agent has yet to give it",
        ),
        Some(RenderState::AwaitsDependency(work)) => Explanation::new(
            "WaitingForDependency",
            format!("its chart is rendered once work {work:?} is Healthy on this cluster"),
        ),
        _ => Explanation::new(
            "AwaitingClaims",
            "its content takes claims or has a chart, and its agent has sent no facts yet",
        ),
    }
}

/// For a cluster that waits.
fn describe_running(assignment: &Assignment, answer: Option<&Report>) -> String {
    let reported = answer
        .filter(|_| assignment.has_content())
        .map(|report| report.state);
    match (assignment.revision(), reported) {
        _ if assignment.divergence.is_some() => {
            "meanwhile it keeps the revision that the store has lost".into()
        }
        _ if assignment.withheld_directive().is_some() => {
            "it keeps what it had, as the change had not been carried out".into()
        }
        (Some(revision), Some(state)) => format!("it runs revision {revision}, which is {state}"),
        (Some(revision), None) => format!("it is being given revision {revision}"),
        (None, _) => "it runs nothing yet".into(),
    }
}

fn explain_behind(
    work: Option<&Work>,
    assignment: &Assignment,
    answer: Option<&Report>,
) -> Explanation {
    let runs = describe_running(assignment, answer);
    match work.and_then(Work::phase) {
        Some(Phase::RolledBack(_)) => Explanation::new(
            "RolledBack",
            format!("the latest revision was rolled back; {runs}"),
        ),
        Some(Phase::Halted(_)) => {
            Explanation::new("RolloutHalted", format!("the rollout has halted; {runs}"))
        }
        _ => {
            let stage = work.map_or("", |work| work.stage_name(assignment));
            Explanation::new(
                "AwaitingTurn",
                format!("it waits for its turn in stage {stage}; {runs}"),
            )
        }
    }
}

fn explain_unreachable(fleet: &Fleet, cluster: &Key, connectivity: Connectivity) -> Explanation {
    match connectivity {
        Connectivity::ApiDown => Explanation::new(
            "ClusterNotReady",
            "the agent cannot reach its API server, or write to it",
        ),
        Connectivity::NotExecuting => Explanation::new(
            "ExecutionOff",
            "the agent runs without its execution controller",
        ),
        Connectivity::NotReporting => Explanation::new(
            "StatusOff",
            "the agent runs without its workStatus controller",
        ),
        Connectivity::Silent | Connectivity::Up => {
            let mut message = "the cluster's agent is not connected".to_owned();
            if let Some(seen) = fleet.agent(cluster).and_then(|agent| agent.last_seen) {
                message += &format!("; it was last seen at {seen}");
            }
            Explanation::new("ClusterSilent", message)
        }
    }
}
