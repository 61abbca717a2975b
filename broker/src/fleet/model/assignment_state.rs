//! The state of an assignment. It is not stored, but follows from its record and its cluster's
//! connection.

use towline_common::model::states::{AssignmentState, Capability};

use crate::fleet::records::{AgentStatus, Assignment, Divergence, Step, WithheldChange};

/// Whether what a cluster last reported can be believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Connectivity {
    Up,
    Silent,
    ApiDown,
    /// The agent runs without its execution controller.
    NotExecuting,
    /// The agent runs without its workStatus controller.
    NotReporting,
}

impl Connectivity {
    pub(crate) fn of(agent: &AgentStatus) -> Self {
        if !agent.connected {
            Self::Silent
        } else if agent.api_problem.is_some() {
            Self::ApiDown
        } else if !agent.capabilities.contains(&Capability::Work) {
            Self::NotExecuting
        } else if !agent.capabilities.contains(&Capability::Status) {
            Self::NotReporting
        } else {
            Self::Up
        }
    }
}

/// Why the broker has its own word on an assignment: the agent's report is absent, old or not to be
/// believed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StatusOverride {
    Diverged,
    RenderFailed,
    TimedOut,
    /// One of its stage's checks was breached.
    CheckFailed,
    /// A hold keeps a change from it.
    Held,
    Unreachable(Connectivity),
    AwaitsTurn,
    Rendering,
    /// Its content cannot be rendered yet.
    AwaitsInputs,
    LacksHealthRules,
    Delivering,
}

impl StatusOverride {
    pub(crate) fn of(assignment: &Assignment, connectivity: Connectivity) -> Option<Self> {
        let withheld = assignment.withheld_change();
        let is_kept_back =
            withheld == Some(WithheldChange::Revision) || assignment.withheld_directive().is_some();
        // A failure on a revision that is about to be replaced is no longer news. One on the
        // revision that the cluster is to stay at is, and no hold may hide it.
        let is_its_own = !assignment.is_behind() || assignment.pin.is_some();
        let answered = assignment.valid_answer().map(|report| report.state);
        let has_failed = answered == Some(AssignmentState::Failed) && !assignment.was_healthy;
        let cause = match assignment.progress.map(|progress| progress.step) {
            _ if assignment.divergence == Some(Divergence::Open) => Self::Diverged,
            _ if assignment.render_failure().is_some() && is_its_own => Self::RenderFailed,
            _ if is_kept_back && connectivity == Connectivity::Up => {
                return (!is_its_own || !has_failed).then_some(Self::Held);
            }
            Some(Step::Waiting) if connectivity == Connectivity::Up => Self::AwaitsTurn,
            Some(Step::TimedOut) => Self::TimedOut,
            _ if assignment.breach.is_some() && !assignment.is_behind() => Self::CheckFailed,
            _ if connectivity != Connectivity::Up => Self::Unreachable(connectivity),
            _ if assignment.awaits_rendering() => Self::Rendering,
            _ if !assignment.has_content() => Self::AwaitsInputs,
            _ if assignment.lacks_health_rules => Self::LacksHealthRules,
            _ if assignment.valid_answer().is_none() => Self::Delivering,
            _ if withheld == Some(WithheldChange::Rendering) && assignment.is_healthy() => {
                Self::Held
            }
            _ => return None,
        };
        Some(cause)
    }

    /// The cluster goes on running what it has, and reporting on that.
    pub(crate) fn is_a_wait(self) -> bool {
        matches!(self, Self::Held | Self::AwaitsTurn)
    }
}

pub(crate) fn state_of(assignment: &Assignment, connectivity: Connectivity) -> AssignmentState {
    match StatusOverride::of(assignment, connectivity) {
        Some(StatusOverride::Diverged) => AssignmentState::Diverged,
        _ if assignment.is_leaving() => AssignmentState::Deleting,
        Some(
            StatusOverride::RenderFailed
            | StatusOverride::TimedOut
            | StatusOverride::CheckFailed
            | StatusOverride::LacksHealthRules,
        ) => AssignmentState::Failed,
        Some(StatusOverride::Unreachable(connectivity))
            if connectivity != Connectivity::NotExecuting =>
        {
            AssignmentState::Unknown
        }
        Some(cause) if cause.is_a_wait() && assignment.has_broken() => AssignmentState::Degraded,
        Some(_) => AssignmentState::Pending,
        None => assignment
            .report
            .as_ref()
            .map_or(AssignmentState::Pending, |report| report.state),
    }
}

/// How one assignment counts for its Work.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    state: AssignmentState,
    is_held: bool,
    is_healthy_before: bool,
}

impl Standing {
    pub(super) fn of(assignment: &Assignment, connectivity: Connectivity) -> Self {
        let state = state_of(assignment, connectivity);
        let cause = StatusOverride::of(assignment, connectivity);
        let pending_for = cause.filter(|_| state == AssignmentState::Pending);
        Self {
            state,
            is_held: pending_for == Some(StatusOverride::Held),
            is_healthy_before: pending_for.is_some_and(StatusOverride::is_a_wait)
                && assignment.runs_well(),
        }
    }
}

/// A Work's assignments by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StateCounts {
    by_state: [u32; AssignmentState::ALL.len()],
    /// Of the pending ones: those from which a hold keeps a change.
    pub(crate) held: u32,
    /// Of the pending ones: those that are Healthy with what they have meanwhile.
    pub(crate) healthy_before: u32,
}

impl StateCounts {
    pub(super) fn shift(&mut self, from: Option<Standing>, to: Option<Standing>) {
        if let Some(standing) = from {
            self.by_state[standing.state as usize] -= 1;
            self.held -= u32::from(standing.is_held);
            self.healthy_before -= u32::from(standing.is_healthy_before);
        }
        if let Some(standing) = to {
            self.by_state[standing.state as usize] += 1;
            self.held += u32::from(standing.is_held);
            self.healthy_before += u32::from(standing.is_healthy_before);
        }
    }

    pub(crate) fn of(self, state: AssignmentState) -> u32 {
        self.by_state[state as usize]
    }

    /// The clusters that the Work belongs on.
    pub(crate) fn targets(self) -> u32 {
        self.by_state.iter().sum::<u32>() - self.of(AssignmentState::Deleting)
    }
}
