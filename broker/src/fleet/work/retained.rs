//! Lists the copies of Works that keep running where they are no longer placed.

use towline_common::model::names::Name;

use crate::fleet::{
    model::fleet::Fleet,
    records::{AssignmentKey, Key},
};

pub(crate) fn retained_in<'a>(
    fleet: &'a Fleet,
    workspace: &'a Name,
) -> impl Iterator<Item = &'a AssignmentKey> {
    let first = AssignmentKey::first_on(&Key {
        workspace: workspace.clone(),
        name: Name::default(),
    });
    let rest = fleet.retained.range(first..);
    rest.take_while(move |at| at.cluster.workspace == *workspace)
}
