//! Tells a Work's clusters which checks to make, after its rollout has changed.

use crate::fleet::{
    assignment::issue::{Notify, issue},
    model::{fleet::Fleet, tx::Tx},
    records::{Assignment, Key},
};

/// Whether the clusters that have breached a check are to be tried again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Breaches {
    Keep,
    Forget,
}

pub(crate) fn follow_soak(tx: &mut Tx, key: &Key, breaches: Breaches) {
    let stages = &tx.works[key].rollout_spec().stages;
    if breaches == Breaches::Keep && stages.iter().all(|stage| stage.checks.is_empty()) {
        return;
    }
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.work_assignments(key) {
        let mut next = Assignment::clone(assignment);
        if breaches == Breaches::Forget {
            next.breach = None;
        }
        issue(tx, at, next, Notify::IfChanged);
    }
}
