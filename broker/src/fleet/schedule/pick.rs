//! Takes some clusters in their order, evenly over the values of a label.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
};

use towline_common::model::names::Name;

use super::{knowledge::Needs, situation::Ranked};

/// Takes up to `wanted` of `pool` beside those that are `kept`. `fits` is None for a cluster that has
/// yet to be asked. As many more are asked as have been found not to fit, so that few rounds do.
pub(super) fn pick<'a>(
    kept: impl Iterator<Item = Ranked<'a>>,
    pool: impl Iterator<Item = Ranked<'a>>,
    wanted: usize,
    fits: impl Fn(&Name) -> Option<bool>,
) -> Result<Vec<&'a Name>, Needs> {
    let mut picked = Vec::new();
    if wanted == 0 {
        return Ok(picked);
    }
    let mut taken = BTreeMap::<_, usize>::new();
    for cluster in kept {
        *taken.entry(cluster.domain).or_default() += 1;
    }
    let mut queues = BTreeMap::<_, VecDeque<_>>::new();
    for (position, cluster) in pool.enumerate() {
        queues
            .entry(cluster.domain)
            .or_default()
            .push_back((position, cluster.name));
    }
    let turn = |taken: usize, domain: Option<&'a String>, position: usize| {
        Reverse((taken, domain.is_none(), position, domain))
    };
    let first_turns = queues.iter().map(|(domain, queue)| {
        turn(
            taken.get(domain).copied().unwrap_or_default(),
            *domain,
            queue[0].0,
        )
    });
    let mut turns: BinaryHeap<_> = first_turns.collect();
    let mut needs = Needs::default();
    let mut refused = 0;
    while let Some(Reverse((mut taken, _, _, domain))) = turns.pop() {
        let queue = queues.entry(domain).or_default();
        let Some((_, name)) = queue.pop_front() else {
            continue;
        };
        match fits(name) {
            Some(false) => refused += 1,
            answer => {
                picked.push(name);
                taken += 1;
                needs
                    .estimates
                    .extend(answer.is_none().then(|| name.clone()));
            }
        }
        turns.extend(
            queue
                .front()
                .map(|(position, _)| turn(taken, domain, *position)),
        );
        if picked.len()
            >= wanted
                + if needs.estimates.is_empty() {
                    0
                } else {
                    refused
                }
        {
            break;
        }
    }
    if needs.estimates.is_empty() {
        Ok(picked)
    } else {
        Err(needs)
    }
}
