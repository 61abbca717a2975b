//! Holds as the API shows them.

use towline_common::model::{clock::Time, states::HoldKind};
use towline_proto::v1;

use crate::fleet::{
    freeze::scope_message,
    hold::active::{Hold, freezes_of_work, holds_on_assignment},
    model::fleet::Fleet,
    records::{AssignmentKey, Key},
};

const MAX_WORK_HOLDS: usize = 5;
/// A Work's status costs the same in a fleet of any size.
const SAMPLED_CLUSTERS: usize = 10;

pub(crate) fn hold_view(hold: &Hold<'_>) -> v1::Hold {
    let view = match *hold {
        Hold::Freeze(freeze) => v1::Hold {
            kind: HoldKind::Freeze.to_string(),
            author: freeze.author.clone(),
            reason: freeze.reason.clone(),
            create_time: Some(freeze.created.into()),
            end_time: freeze.ends.map(Into::into),
            scope: Some(scope_message(&freeze.scope)),
            stop_repair: freeze.stop_repair,
            ..Default::default()
        },
        Hold::Pin { work, pin } => v1::Hold {
            kind: HoldKind::Pin.to_string(),
            author: pin.author.clone(),
            reason: pin.reason.clone(),
            create_time: Some(pin.created.into()),
            work: work.to_string(),
            revision: pin.revision,
            ..Default::default()
        },
        Hold::Window { author, opens } => v1::Hold {
            kind: HoldKind::Window.to_string(),
            author: author.into(),
            end_time: opens.map(Into::into),
            ..Default::default()
        },
    };
    v1::Hold {
        message: hold.to_string(),
        ..view
    }
}

/// The freezes of the whole Work, and then what holds some of the clusters that wait.
pub(super) fn work_hold_views(fleet: &Fleet, key: &Key) -> Vec<v1::Hold> {
    let freezes = freezes_of_work(fleet, key).map(Hold::Freeze);
    let mut views: Vec<_> = freezes.map(|hold| hold_view(&hold)).collect();
    for cluster in fleet.withheld_from(key).take(SAMPLED_CLUSTERS) {
        let at = AssignmentKey::new(key, cluster);
        for hold in holds_on_assignment(fleet, &at, &fleet.assignments[&at], Time::now()) {
            let view = hold_view(&hold);
            if views.iter().all(|known| known.message != view.message) {
                views.push(view);
            }
        }
    }
    views.truncate(MAX_WORK_HOLDS);
    views
}

/// "held by ...". With none at hand, one has just ended or holds another Work.
pub(super) fn held_by(holds: &[v1::Hold]) -> String {
    if holds.is_empty() {
        return "held along with a Work that it depends on or that depends on it, or about to be released".into();
    }
    let messages: Vec<_> = holds.iter().map(|hold| hold.message.as_str()).collect();
    format!("held by {}", messages.join("; and by "))
}
