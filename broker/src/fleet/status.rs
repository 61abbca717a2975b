//! The states of clusters, assignments and Works. None is stored: each follows from the records.

use towline_common::model::{
    names::Name,
    states::{
        AGENT_CANNOT_WRITE, AWAITING_APPROVAL, AssignmentState, Capability, ClusterState,
        RolloutState, WorkState,
    },
    text::{count, some_of},
};

use super::{
    Fleet,
    records::{Assignment, AssignmentKey, Cluster, Divergence, Key, Step, Work},
    rollout,
};

pub(super) const NO_TARGETS: &str = "no cluster matches the placement";

/// A state with the reason for it.
pub(crate) struct Condition<S> {
    pub(crate) state: S,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

fn verdict<S>(state: S, reason: &'static str, message: impl Into<String>) -> Condition<S> {
    Condition {
        state,
        reason,
        message: message.into(),
    }
}

/// Whether what a cluster last reported can be believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Connectivity {
    Up,
    Silent,
    ApiDown,
    NotExecuting,
    NotReporting,
}

impl Connectivity {
    pub(super) fn of(fleet: &Fleet, cluster: &Key) -> Self {
        match fleet
            .clusters
            .get(&cluster.host())
            .map(|host| &host.link)
            .filter(|link| link.connected)
        {
            None => Self::Silent,
            Some(link) if link.api_problem.is_some() => Self::ApiDown,
            Some(link) if !link.capabilities.contains(&Capability::Work) => Self::NotExecuting,
            Some(link) if !link.capabilities.contains(&Capability::Status) => Self::NotReporting,
            Some(_) => Self::Up,
        }
    }
}

/// Why the broker has its own word on an assignment: the agent's report is absent, old or not to be believed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StatusOverride {
    Diverged,
    RenderFailed,
    Late,
    Unreachable(Connectivity),
    Behind,
    Rendering,
    AwaitsClaims,
    LacksHealthRules,
    Delivering,
}

impl StatusOverride {
    pub(super) fn of(assignment: &Assignment, connectivity: Connectivity) -> Option<Self> {
        Some(match assignment.progress.map(|progress| progress.step) {
            _ if assignment.divergence == Some(Divergence::Open) => Self::Diverged,
            Some(Step::Waiting) if connectivity == Connectivity::Up => Self::Behind,
            _ if assignment.render_failure().is_some() && !assignment.is_behind() => {
                Self::RenderFailed
            }
            Some(Step::TimedOut) => Self::Late,
            _ if connectivity != Connectivity::Up => Self::Unreachable(connectivity),
            _ if assignment.awaits_rendering() => Self::Rendering,
            _ if !assignment.has_content() => Self::AwaitsClaims,
            _ if assignment.lacks_health_rules => Self::LacksHealthRules,
            _ if assignment.valid_answer().is_none() => Self::Delivering,
            _ => return None,
        })
    }
}

pub(super) fn assignment_state(
    assignment: &Assignment,
    connectivity: Connectivity,
) -> AssignmentState {
    match StatusOverride::of(assignment, connectivity) {
        Some(StatusOverride::Diverged) => AssignmentState::Diverged,
        _ if assignment.is_leaving() => AssignmentState::Deleting,
        Some(
            StatusOverride::RenderFailed | StatusOverride::Late | StatusOverride::LacksHealthRules,
        ) => AssignmentState::Failed,
        Some(StatusOverride::Unreachable(connectivity))
            if connectivity != Connectivity::NotExecuting =>
        {
            AssignmentState::Unknown
        }
        Some(_) => AssignmentState::Pending,
        None => assignment
            .report
            .as_ref()
            .map_or(AssignmentState::Pending, |report| report.state),
    }
}

/// A Work's assignments by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StateCounts([u32; AssignmentState::ALL.len()]);

impl StateCounts {
    pub(super) fn shift(&mut self, from: Option<AssignmentState>, to: Option<AssignmentState>) {
        from.into_iter()
            .for_each(|state| self.0[state as usize] -= 1);
        to.into_iter().for_each(|state| self.0[state as usize] += 1);
    }

    pub(crate) fn of(self, state: AssignmentState) -> u32 {
        self.0[state as usize]
    }

    pub(super) fn targets(self) -> u32 {
        self.0.iter().sum::<u32>() - self.of(AssignmentState::Deleting)
    }
}

impl Fleet {
    pub(crate) fn tally(&self, work: &Key) -> StateCounts {
        self.state_counts.get(work).copied().unwrap_or_default()
    }

    pub(crate) fn assignment_state(
        &self,
        key: &AssignmentKey,
        assignment: &Assignment,
    ) -> AssignmentState {
        assignment_state(assignment, Connectivity::of(self, &key.cluster))
    }

    pub(super) fn work_verdict(&self, key: &Key, work: &Work) -> Condition<WorkState> {
        use AssignmentState::{Deleting, Diverged, Failed, Pending, Progressing, Unknown};
        let tally = self.tally(key);
        let share = |number: u32| format!("{number} of {}", count(tally.targets(), "cluster"));
        if work.revived {
            let message = format!(
                "it was deleted, and a restore of their own has brought it back on {}; it is not enforced there, \
                 and `towline delete work {}` removes its objects, or with --keep-resources releases them",
                count(tally.of(Deleting), "cluster"),
                key.name
            );
            return verdict(WorkState::Deleting, "Revived", message);
        }
        if work.deletion.is_some() {
            let message = format!(
                "waiting for {} to confirm the removal",
                count(tally.of(Deleting), "cluster")
            );
            return verdict(WorkState::Deleting, "Deleting", message);
        }
        let rollout = rollout::view::state(self, key, work);
        match &rollout {
            Some((RolloutState::Halted, why)) => {
                return verdict(WorkState::Failed, "RolloutHalted", why);
            }
            Some((RolloutState::RolledBack, why)) => {
                return verdict(WorkState::Failed, "RolledBack", why);
            }
            _ => {}
        }
        if let failed @ 1.. = tally.of(Failed) + tally.of(Diverged) {
            let message = format!(
                "failed or diverged on {}; `towline status {}` says why",
                share(failed),
                key.name
            );
            return verdict(WorkState::Failed, "AssignmentFailed", message);
        }
        let (named, wanted) = (&work.placement().clusters, work.placement().count);
        if let Some(wanted) = wanted.filter(|wanted| (1..*wanted).contains(&tally.targets())) {
            let message = format!(
                "placement.count is {wanted}, and only {} qualify",
                tally.targets()
            );
            return verdict(WorkState::Pending, "TooFewClusters", message);
        }
        if wanted.is_none() && named.len() > tally.targets() as usize {
            let has_joined = |name: &str| {
                Name::cluster(name).is_ok_and(|name| {
                    self.clusters
                        .get(&key.beside(&name))
                        .is_some_and(|cluster| cluster.accepts_work())
                })
            };
            let missing = some_of(named.iter().filter(|name| !has_joined(name)));
            if !missing.is_empty() {
                return verdict(
                    WorkState::Pending,
                    "ClusterMissing",
                    format!("named in the placement, but not joined: {missing}"),
                );
            }
        }
        match (
            tally.targets(),
            tally.of(Pending) + tally.of(Progressing),
            tally.of(Unknown),
        ) {
            (0, ..) => verdict(WorkState::Pending, "NoTargets", NO_TARGETS),
            (_, behind @ 1.., _) => {
                let message = format!("not yet Healthy on {}", share(behind));
                match rollout.filter(|(state, _)| *state != RolloutState::Completed) {
                    _ if work.spec.suspend => verdict(WorkState::Progressing, "Suspended", message),
                    Some((state, why)) => verdict(
                        WorkState::Progressing,
                        state.as_str(),
                        format!("{message}; {why}"),
                    ),
                    None => verdict(WorkState::Progressing, "Progressing", message),
                }
            }
            (.., silent @ 1..) => verdict(
                WorkState::Unknown,
                "ClusterSilent",
                format!("no word from {}", share(silent)),
            ),
            // A rollout that is still under way may yet take the revision back.
            _ => match rollout.filter(|_| work.is_rolling_out()) {
                Some((state, why)) => verdict(WorkState::Progressing, state.as_str(), why),
                None => verdict(WorkState::Healthy, "", ""),
            },
        }
    }

    pub(crate) fn cluster_verdict(&self, key: &Key, cluster: &Cluster) -> Condition<ClusterState> {
        use ClusterState::{NotReady, Pending, Ready, Removing, Unknown};
        let name = &key.name;
        let link = &self
            .clusters
            .get(&key.host())
            .map_or(cluster, |host| host)
            .link;
        match cluster {
            Cluster { removing: true, .. } => verdict(
                Removing,
                "Removing",
                "waiting for its agent to confirm that its Works are removed",
            ),
            Cluster {
                share: Some(share), ..
            } if !share.accepted => verdict(
                Pending,
                "AwaitingAcceptance",
                format!("offered by its owner; run `towline cluster accept {name}`"),
            ),
            Cluster {
                applicant: Some(applicant),
                member,
                ..
            } => {
                let (state, wish) = match (member, link.connected, &link.api_problem) {
                    (None, ..) => (Pending, "join"),
                    (_, false, _) => (Unknown, "replace it"),
                    (_, _, problem) => (
                        if problem.is_some() { NotReady } else { Ready },
                        "replace it",
                    ),
                };
                let uid = &applicant.member.member_uid;
                verdict(
                    state,
                    AWAITING_APPROVAL,
                    format!(
                        "the cluster whose kube-system UID is {uid} asks to {wish}; run `towline cluster approve {name}`"
                    ),
                )
            }
            Cluster {
                member: None,
                share: None,
                ..
            } => verdict(
                Pending,
                "NotJoined",
                format!(
                    "no agent has joined; make its token with `towline token create --cluster {name}`"
                ),
            ),
            _ => match (link.connected, &link.api_problem, link.last_seen) {
                (true, None, _) if !cluster.diverged_works.is_empty() => {
                    let works = some_of(cluster.diverged_works.keys());
                    verdict(
                        Ready,
                        "Diverged",
                        format!(
                            "it holds what the store has lost, of {works}; see `towline recover`"
                        ),
                    )
                }
                (true, None, _) => verdict(Ready, "", ""),
                (true, Some(problem), _) if link.cannot_write => {
                    verdict(NotReady, AGENT_CANNOT_WRITE, problem)
                }
                (true, Some(problem), _) => verdict(NotReady, "ApiServerDown", problem),
                (false, _, Some(seen)) => verdict(
                    Unknown,
                    "Silent",
                    format!("its agent was last seen at {seen}"),
                ),
                (false, _, None) => verdict(
                    Unknown,
                    "Connecting",
                    "its agent has joined, but not yet connected",
                ),
            },
        }
    }
}
