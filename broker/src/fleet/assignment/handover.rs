//! The objects that a cluster is to hand from one Work to another, as `work::moves` has recorded
//! them.

use crate::fleet::{
    model::fleet::Fleet,
    records::{Assignment, AssignmentKey, History, ObjectMove},
};

/// The objects that this cluster must release rather than delete.
pub(crate) fn pending_moves<'a>(
    fleet: &'a Fleet,
    key: &'a AssignmentKey,
    assignment: &'a Assignment,
    history: &'a History,
) -> impl Iterator<Item = &'a ObjectMove> {
    history.moves.iter().filter(|moved| {
        // An earlier revision of the new owner itself must not prune what the latest is about to
        // take back.
        let is_taken = moved.new_owner == key.work && assignment.is_current();
        moved.sequence > assignment.pruned_through
            && !is_taken
            && fleet.may_get(&key.cluster.beside(&moved.new_owner), &key.cluster.name)
    })
}
