//! Shows a broker's holds in a resource: as a list in its status, and as the condition `Held`.

use towline_common::model::clock::Time;
use towline_proto::v1;

use super::resources::Hold;
use crate::conditions::ConditionUpdate;

pub(super) const HELD: &str = "Held";

/// None if there are none, so that the status leaves the field out.
pub(super) fn copy_holds(holds: &[v1::Hold]) -> Option<Vec<Hold>> {
    let copy = |hold: &v1::Hold| Hold {
        kind: hold.kind.clone(),
        author: hold.author.clone(),
        end_time: hold.end_time.map(|time| Time::from(time).to_string()),
        message: hold.message.clone(),
    };
    (!holds.is_empty()).then(|| holds.iter().map(copy).collect())
}

/// Its reason is the kind of the first hold.
pub(super) fn held_condition(holds: &[v1::Hold]) -> ConditionUpdate {
    let Some(first) = holds.first() else {
        return ConditionUpdate::new(HELD, false, "NotHeld", "nothing holds it");
    };
    let messages: Vec<_> = holds.iter().map(|hold| hold.message.as_str()).collect();
    ConditionUpdate::new(HELD, true, &first.kind, messages.join("; "))
}
