//! Picks `count` clusters: those that already have the Work first, then evenly over a label's
//! values, then by hash.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use super::filter::Candidate;
use crate::fleet::{model::divisions::tie_break_rank, records::Key};

/// The lowest is picked first. The fields are in the order in which they count.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    /// How many clusters with the same value of the label come before it.
    same_value_before: usize,
    lacks_label: bool,
    rank: [u8; 32],
    index: usize,
}

/// Clusters without the label count as one more of its values.
pub(crate) fn pick_spread<'a>(
    work: &Key,
    label: &str,
    kept: Vec<Candidate<'a>>,
    spare: Vec<Candidate<'a>>,
    count: usize,
) -> Vec<Candidate<'a>> {
    if kept.len() == count {
        return kept;
    }
    let (mut chosen, pool) = if kept.len() > count {
        (Vec::new(), kept)
    } else {
        (kept, spare)
    };
    let value_of = |candidate: &Candidate<'a>| candidate.cluster.meta.labels.get(label);
    let mut taken = BTreeMap::<_, usize>::new();
    for candidate in &chosen {
        *taken.entry(value_of(candidate)).or_default() += 1;
    }
    let mut ranked: Vec<_> = pool
        .iter()
        .enumerate()
        .map(|(index, candidate)| (tie_break_rank(work, candidate.key), index))
        .collect();
    ranked.sort_unstable();
    let mut queue = BinaryHeap::new();
    for (rank, index) in ranked {
        let value = value_of(&pool[index]);
        let before = taken.entry(value).or_default();
        queue.push(Reverse(Priority {
            same_value_before: *before,
            lacks_label: value.is_none(),
            rank,
            index,
        }));
        *before += 1;
    }
    while chosen.len() < count
        && let Some(Reverse(next)) = queue.pop()
    {
        chosen.push(pool[next.index]);
    }
    chosen
}
