//! Takes rollouts as far as they can go.

use crate::fleet::{
    assignment::issue::Reissue,
    model::tx::Tx,
    placement::place::place_work,
    records::Key,
    rollout::advance::{Advanced, advance_until_stop},
};

pub(crate) fn advance_rollout(tx: &mut Tx, key: &Key) {
    while advance_until_stop(tx, key) == Advanced::Stopped {
        place_work(tx, key, Reissue::None);
    }
}

/// Of every Work that this change has touched.
pub(crate) fn advance_rollouts(tx: &mut Tx) {
    if tx.timed.is_empty() {
        return;
    }
    let timed = tx.touched_works().filter(|key| tx.timed.contains(*key));
    let timed: Vec<_> = timed.cloned().collect();
    for key in &timed {
        advance_rollout(tx, key);
    }
}
