//! Divides replicas by highest averages (D'Hondt), under which a cluster that comes or goes moves
//! only its own share.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
};

use towline_common::model::{names::Labels, selector};
use towline_proto::v1::{DivideReplicas, Weight};

use super::filter::Candidate;
use crate::fleet::{
    model::divisions::tie_break_rank,
    records::{Cluster, Key, Work},
};

pub(crate) fn replica_weight(division: &DivideReplicas, labels: &Labels) -> u32 {
    let matches = |weight: &&Weight| {
        weight
            .selector
            .as_ref()
            .is_none_or(|wanted| selector::matches(wanted, labels))
    };
    division
        .weights
        .iter()
        .find(matches)
        .map_or(1, |found| found.weight)
}

/// None unless the Work's replicas are divided.
pub(crate) fn weight_in(work: &Work, cluster: &Cluster) -> Option<u32> {
    let division = work.placement().divide_replicas.as_ref()?;
    Some(replica_weight(division, &cluster.meta.labels))
}

/// Each number of replicas in a kept revision.
pub(super) fn totals_of(work: &Work) -> BTreeSet<u32> {
    let totals = work.revisions().flat_map(|revision| &revision.replicas);
    totals.copied().collect()
}

/// For each of `chosen`, its share of every number of replicas in a kept revision. Empty unless
/// they are divided.
pub(crate) fn replica_shares(
    key: &Key,
    work: &Work,
    chosen: &[Candidate<'_>],
) -> Vec<Arc<BTreeMap<u32, u32>>> {
    let Some(division) = &work.placement().divide_replicas else {
        return Vec::new();
    };
    let party = |candidate: &Candidate<'_>| {
        let weight = replica_weight(division, &candidate.cluster.meta.labels);
        (weight, tie_break_rank(key, candidate.key))
    };
    let parties: Vec<_> = chosen.iter().map(party).collect();
    let totals = totals_of(work);
    let by_total: Vec<_> = totals.iter().map(|it| apportion(*it, &parties)).collect();
    // Most clusters get the same shares as many others, and then one copy of them.
    let mut distinct = BTreeMap::<Vec<u32>, Arc<BTreeMap<u32, u32>>>::new();
    let shares_of = |party: usize| {
        let own: Vec<_> = by_total.iter().map(|shares| shares[party]).collect();
        let shared = distinct.entry(own).or_insert_with_key(|own| {
            let totals = totals.iter().copied();
            Arc::new(totals.zip(own.iter().copied()).collect())
        });
        shared.clone()
    };
    (0..chosen.len()).map(shares_of).collect()
}

/// A claim to one more replica.
#[derive(PartialEq, Eq)]
pub(crate) struct Bid<R, P> {
    pub(crate) weight: u64,
    /// How many it has without that one.
    pub(crate) seats: u64,
    pub(crate) rank: R,
    pub(crate) party: P,
}

impl<R: Ord, P: Eq> Ord for Bid<R, P> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.weight * (other.seats + 1))
            .cmp(&(other.weight * (self.seats + 1)))
            .then(other.rank.cmp(&self.rank))
    }
}

impl<R: Ord, P: Eq> PartialOrd for Bid<R, P> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Each party is a weight and a rank that breaks ties. If every weight is zero, all count the same.
fn apportion<R: Ord + Copy>(total: u32, parties: &[(u32, R)]) -> Vec<u32> {
    let all_zero = parties.iter().all(|(weight, _)| *weight == 0);
    let weights: Vec<_> = parties
        .iter()
        .map(|(weight, _)| u64::from(*weight) + u64::from(all_zero))
        .collect();
    let sum: u64 = weights.iter().sum();
    // Nobody gets less than its exact share rounded down, so fewer replicas than parties are left
    // to bid for.
    let mut seats: Vec<_> = weights
        .iter()
        .map(|weight| u64::from(total) * weight / sum)
        .collect();
    let bid = |party: usize, seats: u64| Bid {
        weight: weights[party],
        seats,
        rank: parties[party].1,
        party,
    };
    let mut bids: BinaryHeap<_> = seats
        .iter()
        .enumerate()
        .map(|(party, seats)| bid(party, *seats))
        .collect();
    for _ in seats.iter().sum()..u64::from(total) {
        let Some(Bid { party, .. }) = bids.pop() else {
            break;
        };
        seats[party] += 1;
        bids.push(bid(party, seats[party]));
    }
    seats.into_iter().map(|seats| seats as u32).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::apportion;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn shares_add_up_and_a_newcomer_only_takes(
            total in 0u32..3000,
            weights in prop::collection::vec(1u32..9, 2..30),
        ) {
            let parties: Vec<_> = weights
                .iter()
                .enumerate()
                .map(|(index, weight)| (*weight, index * 7 % 31))
                .collect();
            let before = apportion(total, &parties[1..]);
            let after = apportion(total, &parties);
            prop_assert_eq!(before.iter().sum::<u32>(), total);
            prop_assert_eq!(after.iter().sum::<u32>(), total);
            prop_assert!(before.iter().zip(&after[1..]).all(|(before, after)| after <= before));
        }
    }

    #[test]
    fn a_weight_of_zero_gets_nothing_unless_all_have_it() {
        assert_eq!(apportion(9, &[(2, 0), (0, 1), (1, 2)]), [6, 0, 3]);
        assert_eq!(apportion(3, &[(0, 1), (0, 0)]), [1, 2]);
        assert_eq!(
            apportion(i32::MAX as u32, &[(1_000_000, 0)]),
            [i32::MAX as u32]
        );
    }
}
