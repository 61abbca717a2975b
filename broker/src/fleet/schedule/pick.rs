//! Takes some clusters in their order, evenly over the values of a label.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
};

use towline_common::model::names::Name;

use super::{
    knowledge::Needs,
    situation::{Ranked, Situation},
};

struct Picker<'a, F> {
    wanted: usize,
    fits: F,
    /// With those that have yet to be asked.
    picked: Vec<&'a Name>,
    needs: Needs,
    refused: usize,
}

impl<'a, F: Fn(&Name) -> Option<bool>> Picker<'a, F> {
    /// Returns whether it is taken.
    fn offer(&mut self, cluster: &'a Name) -> bool {
        let answer = (self.fits)(cluster);
        if answer == Some(false) {
            self.refused += 1;
            return false;
        }
        self.needs
            .estimates
            .extend(answer.is_none().then(|| cluster.clone()));
        self.picked.push(cluster);
        true
    }

    /// As many more are asked as have been found not to fit, so that few rounds do.
    fn has_enough(&self) -> bool {
        let more = if self.needs.estimates.is_empty() {
            0
        } else {
            self.refused
        };
        self.picked.len() >= self.wanted + more
    }

    fn spread(
        &mut self,
        kept: impl Iterator<Item = Ranked<'a>>,
        pool: impl Iterator<Item = Ranked<'a>>,
    ) {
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
        while !self.has_enough()
            && let Some(Reverse((mut taken, _, _, domain))) = turns.pop()
        {
            let queue = queues.entry(domain).or_default();
            if let Some((_, name)) = queue.pop_front() {
                taken += usize::from(self.offer(name));
            }
            turns.extend(
                queue
                    .front()
                    .map(|(position, _)| turn(taken, domain, *position)),
            );
        }
    }
}

/// Takes up to `wanted` of `pool` beside those that are `kept`. `fits` is None for a cluster that has
/// yet to be asked.
pub(super) fn pick<'a>(
    situation: &Situation<'_>,
    kept: impl Iterator<Item = Ranked<'a>>,
    mut pool: impl Iterator<Item = Ranked<'a>>,
    wanted: usize,
    fits: impl Fn(&Name) -> Option<bool>,
) -> Result<Vec<&'a Name>, Needs> {
    let mut picker = Picker {
        wanted,
        fits,
        picked: Vec::new(),
        needs: Needs::default(),
        refused: 0,
    };
    if situation.work.placement().spread_by.is_empty() {
        while !picker.has_enough()
            && let Some(cluster) = pool.next()
        {
            picker.offer(cluster.name);
        }
    } else {
        picker.spread(kept, pool);
    }
    if picker.needs.estimates.is_empty() {
        Ok(picker.picked)
    } else {
        Err(picker.needs)
    }
}
