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
    /// Set for a Work, whose record remembers what was told last.
    announces: Option<(Key, WorkState)>,
}

/// A cluster's silence is told once, not once for each Work.
pub(crate) fn record_transitions(tx: &mut Tx) {
    let transition = |subject: &Subject| match subject {
        Subject::Cluster(key) => cluster_transition(tx.before(), tx, key),
        Subject::Work(key) => work_transition(tx.before(), tx, key),
    };
    let subjects = tx.changes().subjects.iter();
    let transitions: Vec<_> = subjects.filter_map(transition).collect();
    for transition in transitions {
        tx.record_state_with(transition.event, transition.message);
        if let Some((key, state)) = transition.announces {
            tx.edit_work(&key, |work| work.announced = Some(state));
        }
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
        announces: None,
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
    let is_now_placed = old_work.schedule.seeks_clusters() && !work.schedule.seeks_clusters();
    if counts == before.state_counts(key) && !rollout_has_ended && !is_now_placed {
        return None;
    }
    let troubles = [
        AssignmentState::Failed,
        AssignmentState::Degraded,
        AssignmentState::Diverged,
    ];
    let is_failing = troubles.into_iter().any(|state| counts.of(state) > 0);
    let healthy = counts.of(AssignmentState::Healthy);
    if !is_failing && healthy < counts.targets() {
        let is_well = healthy + counts.healthy_before == counts.targets();
        let has_recovered = is_well && work.announced == Some(WorkState::Degraded);
        return has_recovered.then(|| Transition {
            event: Event::new("WorkHealthyAgain", "").on_work(key),
            message: "every cluster is Healthy with what it runs".into(),
            announces: Some((key.clone(), WorkState::Progressing)),
        });
    }

    let old = work_condition(before, key, old_work).state;
    let new = work_condition(after, key, work);
    let reason = reason_to_tell(old, new.state, work.announced)?;
    let mut message = new.message;
    let revision = work.latest.number;
    message.text = match message.text.as_str() {
        "" => format!("revision {revision} is Healthy"),
        text => format!("revision {revision} {text}"),
    };
    Some(Transition {
        event: Event::new(reason, "").on_work(key),
        message,
        announces: Some((key.clone(), new.state)),
    })
}

/// `announced` is what was last told of the latest revision. A cluster's return is no news in
/// itself.
fn reason_to_tell(
    old: WorkState,
    new: WorkState,
    announced: Option<WorkState>,
) -> Option<&'static str> {
    let is_return = old == WorkState::Unknown;
    match (new, announced) {
        _ if old == new => None,
        (WorkState::Failed, _) => Some("WorkFailed"),
        (WorkState::Degraded, Some(WorkState::Degraded)) if is_return => None,
        (WorkState::Degraded, _) => Some("WorkDegraded"),
        (WorkState::Healthy, Some(WorkState::Degraded)) => Some("WorkHealthyAgain"),
        (WorkState::Healthy, Some(WorkState::Failed)) => Some("WorkHealthy"),
        (WorkState::Healthy, None | Some(WorkState::Progressing)) if !is_return => {
            Some("WorkHealthy")
        }
        _ => None,
    }
}
