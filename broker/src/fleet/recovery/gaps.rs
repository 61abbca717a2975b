//! Tells the directives that this store has issued from those of a past that it has lost.
//!
//! Sequences follow the clock, and each start records the stretch since the last commit, in which
//! the store issued none. A directive from inside such a gap was issued by a store that has since
//! been rewound, however that came about.

use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::{AssignmentKey, RestoreHistory},
};

/// An agent that has slept through more starts than this is compared by its own rule alone: the
/// newer sequence wins.
const KEPT_GAPS: usize = 1000;

/// For a start, and for a broker that finds that the store's log does not go on from what it knew.
pub(crate) fn record_gap(tx: &mut Tx) {
    record_earlier_gap(tx, (tx.before().sequence, tx.sequence));
}

/// `gap` is the sequences of two commits that follow each other.
pub(crate) fn record_earlier_gap(tx: &mut Tx, gap: (u64, u64)) {
    let mut history = RestoreHistory::clone(&tx.restores);
    let gaps = &mut history.gaps;
    if let Err(index) = gaps.binary_search_by_key(&gap.0, |(start, _)| *start) {
        gaps.insert(index, gap);
    }
    let excess = gaps.len().saturating_sub(KEPT_GAPS);
    gaps.drain(..excess);
    tx.put_restores(history);
}

/// Whether this store never issued `sequence`.
pub(crate) fn is_lost_sequence(fleet: &Fleet, sequence: u64) -> bool {
    let gaps = &fleet.restores.gaps;
    let around = gaps.get(gaps.partition_point(|(_, end)| *end <= sequence));
    sequence > fleet.sequence || around.is_some_and(|(start, _)| *start < sequence)
}

/// Whether an admin has decided for the store since the lost `sequence`.
pub(crate) fn is_overruled(fleet: &Fleet, key: &AssignmentKey, sequence: u64) -> bool {
    let history = &fleet.restores;
    let works = history.overruled_works.get(&key.cluster.workspace);
    let of_work = works.and_then(|works| works.get(&key.work));
    history.overruled > sequence || of_work.is_some_and(|overruled| *overruled > sequence)
}
