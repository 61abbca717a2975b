//! Deals with a Work that a cluster has removed, and that a restore of the cluster's own etcd has
//! brought back.

use crate::fleet::{
    assignment::{issue::Reissue, removal::issue_tombstone},
    model::{event::Event, tx::Tx},
    records::{Assignment, AssignmentKey, DeleteRequest, Desired, Work},
};

/// An agent holds a directive that this store issued at `sequence`, for an assignment that is gone.
pub(crate) fn record_revival(tx: &mut Tx, key: &AssignmentKey, sequence: u64) {
    let work_key = key.work_key();
    if !tx.works.contains_key(&work_key) {
        let mut work = Work::blank(tx.new_meta());
        work.deletion = Some(DeleteRequest {
            keep_resources: false,
            forced: false,
        });
        work.revived = true;
        tx.put_work(&work_key, Some(work));
    }
    let work = tx.works[&work_key].clone();
    // Nothing says whether an earlier Work of this name was deleted with its resources kept.
    let keep_resources = !work.revived && work.meta.created.0 > sequence;
    let outcome = if work.revived {
        "it is no longer enforced, and its objects stay until it is deleted again"
    } else if keep_resources {
        "its objects are released"
    } else {
        "it is removed again"
    };
    let message = format!(
        "the cluster had removed this Work, and holds it again, as after a restore; {outcome}"
    );
    tx.record_state(Event::new("WorkRevived", message).on_assignment(key));
    let mut assignment = Assignment::new(tx.sequence, Desired::Remove { keep_resources });
    assignment.pruned_through = sequence;
    tx.put_assignment(key, Some(assignment));
    issue_tombstone(tx, key, &work, Reissue::None);
}
