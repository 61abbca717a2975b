//! The state of a rollout, and the reason for it.

use towline_common::model::{states::RolloutState, text::count};

use crate::fleet::{
    model::rollout_index::Category,
    records::Phase,
    rollout::snapshot::{RolloutSnapshot, Unanswered},
};

pub(crate) const NO_TARGETS: &str = "no cluster matches the placement";

pub(crate) struct RolloutCondition {
    pub(crate) state: RolloutState,
    pub(crate) message: String,
}

impl RolloutCondition {
    fn new(state: RolloutState, message: impl Into<String>) -> Self {
        Self {
            state,
            message: message.into(),
        }
    }
}

pub(crate) fn rollout_condition(snapshot: &RolloutSnapshot<'_>) -> RolloutCondition {
    match &snapshot.state.phase {
        Phase::Halted(why) => RolloutCondition::new(RolloutState::Halted, why),
        Phase::RolledBack(why) => {
            let message = format!("clusters are back at what they ran before, as {why}");
            RolloutCondition::new(RolloutState::RolledBack, message)
        }
        _ if snapshot.state.paused => {
            RolloutCondition::new(RolloutState::Paused, "the rollout is paused")
        }
        Phase::Completed => RolloutCondition::new(RolloutState::Completed, ""),
        Phase::Running if snapshot.is_frozen => RolloutCondition::new(
            RolloutState::Progressing,
            "the rollout stands still, as it is frozen",
        ),
        Phase::Running => running_condition(snapshot),
    }
}

fn running_condition(snapshot: &RolloutSnapshot<'_>) -> RolloutCondition {
    if snapshot.total.all() == 0 && !snapshot.awaits_approval() {
        return RolloutCondition::new(RolloutState::Progressing, NO_TARGETS);
    }
    let Some((stage, counts)) = snapshot.stage() else {
        let message = match snapshot.total.held() {
            0 => "waiting for the last clusters".into(),
            held => format!("waiting for the last clusters, {held} held"),
        };
        return RolloutCondition::new(RolloutState::Progressing, message);
    };
    let name = stage.name;
    if snapshot.awaits_approval() {
        let message = format!("stage {name} waits for approval");
        return RolloutCondition::new(RolloutState::AwaitingApproval, message);
    }
    let needed = stage.needs(counts.all());
    let healthy = counts.of(Category::Healthy);
    let only_silence_holds_it = if counts.is_settled() {
        healthy >= needed
    } else {
        snapshot.is_held_by_silence()
    };
    if only_silence_holds_it && let Some(silenced) = snapshot.silenced() {
        let lost = count(silenced.lost(), "cluster");
        let message = format!(
            "stage {name} waits, as {lost} fell silent after taking the revision, which is most \
             that took it; if the revision is not the cause, promote it"
        );
        return RolloutCondition::new(RolloutState::Progressing, message);
    }
    if let Some(Unanswered { cluster, result }) = &snapshot.unanswered {
        let message = format!(
            "stage {name} waits, as check {} has no answer on {cluster}: {}",
            result.name, result.message
        );
        return RolloutCondition::new(RolloutState::Soaking, message);
    }
    if snapshot.is_repair_stopped {
        let message = format!("stage {name} soaks again once the freeze that stops repair ends");
        return RolloutCondition::new(RolloutState::Soaking, message);
    }
    if snapshot.state.confirming {
        let message = format!("stage {name} has soaked, and waits to hear from its clusters");
        return RolloutCondition::new(RolloutState::Soaking, message);
    }
    if let Some(end) = snapshot.soak_end() {
        let message = format!("stage {name} soaks until {end}");
        return RolloutCondition::new(RolloutState::Soaking, message);
    }
    let clusters = count(counts.all(), "cluster");
    let message = if counts.all() == 0 && needed > 0 {
        format!(
            "stage {name} needs {needed} Healthy, and matches no cluster; label one, or promote it"
        )
    } else if counts.is_settled() && healthy < needed {
        let silent = counts.silent();
        let held = match counts.held() {
            0 => String::new(),
            held => format!(", {held} held"),
        };
        format!(
            "stage {name} needs {needed} Healthy and has {healthy}, of {clusters}, \
             {silent} silent{held}"
        )
    } else {
        format!("stage {name} is Healthy on {healthy} of {clusters}")
    };
    RolloutCondition::new(RolloutState::Progressing, message)
}
