//! Picks `count` clusters: those that already have the Work first, then evenly over a label's values, then by hash.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use towline_common::model::crypto::sha256;

use crate::fleet::records::{Cluster, Key};

pub(super) type Candidate<'a> = (&'a Key, &'a Cluster);

/// Stays the same for a pair of names in every release, and differs between Works so that they do not pile up.
pub(super) fn rank(work: &Key, cluster: &Key) -> [u8; 32] {
    sha256(format!("{}/{}/{}", work.workspace, work.name, cluster.name).as_bytes())
}

/// Clusters without the label count as one more of its values.
pub(super) fn pick<'a>(
    work: &Key,
    label: &str,
    kept: Vec<Candidate<'a>>,
    spare: Vec<Candidate<'a>>,
    count: usize,
) -> Vec<Candidate<'a>> {
    let (mut chosen, pool) = if kept.len() > count {
        (Vec::new(), kept)
    } else {
        (kept, spare)
    };
    let domain = |(_, cluster): &Candidate<'a>| cluster.meta.labels.get(label);
    let mut taken = BTreeMap::<_, usize>::new();
    chosen
        .iter()
        .for_each(|candidate| *taken.entry(domain(candidate)).or_default() += 1);
    let mut ranked: Vec<_> = pool
        .iter()
        .enumerate()
        .map(|(index, (key, _))| (rank(work, key), index))
        .collect();
    ranked.sort_unstable();
    // Each takes its turn after those of its own domain that rank before it.
    let mut turns = BinaryHeap::new();
    for (rank, index) in ranked {
        let before = taken.entry(domain(&pool[index])).or_default();
        turns.push(Reverse((
            *before,
            domain(&pool[index]).is_none(),
            rank,
            index,
        )));
        *before += 1;
    }
    let wanted = count - chosen.len();
    chosen.extend(
        std::iter::from_fn(|| turns.pop())
            .take(wanted)
            .map(|Reverse((.., index))| pool[index]),
    );
    chosen
}
