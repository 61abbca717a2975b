//! Records an event for each change of state that is worth telling.

use towline_common::model::states::{AssignmentState, ClusterState, WorkState};

use crate::fleet::{
    model::{changes::Subject, event::Event, fleet::Fleet, message::Message, tx::Tx},
    records::Key,
    status::{cluster::cluster_condition, work::work_condition},
};

struct Transition {
    event: Event,
    message: Message,
}

/// A cluster's silence is told once, not once for each Work.
pub(crate) fn record_transitions(tx: &mut Tx) {
    let transition = |subject: &Subject| match subject {
        Subject::Cluster(key) => cluster_transition(tx.before(), tx, key),
        Subject::Work(key) => work_transition(tx.before(), tx, key),
    };
    let subjects = tx.changes().subjects.iter();
    let transitions: Vec<_> = subjects.filter_map(transition).collect();
    for Transition { event, message } in transitions {
        tx.record_state_with(event, message);
    }
}

fn cluster_transition(before: &Fleet, after: &Fleet, key: &Key) -> Option<Transition> {
    let old = cluster_condition(before, key, before.clusters.get(key)?).state;
    let new = cluster_condition(after, key, after.clusters.get(key)?);
    if old == new.state || old == ClusterState::Pending || new.state == ClusterState::Removing {
        return None;
    }
    Some(Transition {
        event: Event::new(format!("Cluster{}", new.state), "").on_cluster(key),
        message: new.message,
    })
}

fn work_transition(before: &Fleet, after: &Fleet, key: &Key) -> Option<Transition> {
    let old_work = before.work(key).ok()?;
    let work = after.work(key).ok()?;
    // A rollout tells of its own stop.
    if work.has_stopped_rollout() {
        return None;
    }
    // A condition may look at every cluster that the Work names, so most reports are ruled out by
    // the counts alone.
    let counts = after.state_counts(key);
    let rollout_has_ended = old_work.is_rolling_out() && !work.is_rolling_out();
    if counts == before.state_counts(key) && !rollout_has_ended {
        return None;
    }
    let is_failing = counts.of(AssignmentState::Failed) + counts.of(AssignmentState::Diverged) > 0;
    if !is_failing && counts.of(AssignmentState::Healthy) < counts.targets() {
        return None;
    }

    let old = work_condition(before, key, old_work).state;
    let new = work_condition(after, key, work);
    let is_worth_telling = match new.state {
        WorkState::Failed => old != WorkState::Failed,
        WorkState::Healthy => old != WorkState::Healthy && old != WorkState::Unknown,
        _ => false,
    };
    if !is_worth_telling {
        return None;
    }
    let mut message = new.message;
    let revision = work.latest.number;
    message.text = match message.text.as_str() {
        "" => format!("revision {revision} is Healthy"),
        text => format!("revision {revision} {text}"),
    };
    Some(Transition {
        event: Event::new(format!("Work{}", new.state), "").on_work(key),
        message,
    })
}
