//! The state of a cluster, and the reason for it.

use towline_common::model::{
    names::Name,
    states::{AGENT_CANNOT_WRITE, AWAITING_APPROVAL, ClusterState},
    text::list_some,
};

use crate::fleet::{
    model::{
        fleet::Fleet,
        message::{Condition, Hint, Message},
    },
    records::{AgentStatus, Cluster, Key},
};

pub(crate) fn cluster_condition(
    fleet: &Fleet,
    key: &Key,
    cluster: &Cluster,
) -> Condition<ClusterState> {
    let name = || key.name.clone();
    let agent = fleet.agent(key).unwrap_or(&cluster.agent);
    if cluster.removing {
        let message = "waiting for its agent to confirm that its Works are removed";
        return Condition::new(ClusterState::Removing, "Removing", message);
    }
    if cluster.share.as_ref().is_some_and(|share| !share.accepted) {
        let hint = Hint::AcceptShare { cluster: name() };
        let message = Message::with_hint("offered by its owner", hint);
        return Condition::new(ClusterState::Pending, "AwaitingAcceptance", message);
    }
    if let Some(applicant) = &cluster.applicant {
        let (state, wish) = match cluster.member {
            None => (ClusterState::Pending, "join"),
            Some(_) => (agent_state(agent), "replace it"),
        };
        let uid = &applicant.member.member_uid;
        let text = format!("the cluster whose kube-system UID is {uid} asks to {wish}");
        let hint = Hint::ApproveCluster { cluster: name() };
        return Condition::new(state, AWAITING_APPROVAL, Message::with_hint(text, hint));
    }
    if cluster.member.is_none() && cluster.share.is_none() {
        let hint = Hint::CreateJoinToken { cluster: name() };
        let message = Message::with_hint("no agent has joined", hint);
        return Condition::new(ClusterState::Pending, "NotJoined", message);
    }
    joined_condition(cluster, agent)
}

fn agent_state(agent: &AgentStatus) -> ClusterState {
    if !agent.connected {
        ClusterState::Unknown
    } else if agent.api_problem.is_some() {
        ClusterState::NotReady
    } else {
        ClusterState::Ready
    }
}

fn joined_condition(cluster: &Cluster, agent: &AgentStatus) -> Condition<ClusterState> {
    let state = agent_state(agent);
    if !agent.connected {
        return match agent.last_seen {
            Some(seen) => Condition::new(
                state,
                "Silent",
                format!("its agent was last seen at {seen}"),
            ),
            None => Condition::new(
                state,
                "Connecting",
                "its agent has joined, but not yet connected",
            ),
        };
    }
    match agent.api_problem.as_deref() {
        Some(problem) if agent.cannot_write => Condition::new(state, AGENT_CANNOT_WRITE, problem),
        Some(problem) => Condition::new(state, "ApiServerDown", problem),
        None if cluster.diverged_works.is_empty() => Condition::new(state, "", ""),
        None => Condition::new(
            state,
            "Diverged",
            divergence_message(cluster.diverged_works.keys()),
        ),
    }
}

pub(crate) fn divergence_message<'a>(works: impl IntoIterator<Item = &'a Name>) -> Message {
    let text = format!("it holds what the store has lost, of {}", list_some(works));
    Message::with_hint(text, Hint::Recover)
}
