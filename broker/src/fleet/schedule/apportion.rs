//! Shares a number out among bidders, each of which has some already and can take only so many.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};

use crate::fleet::placement::divide::Bid;

#[derive(Clone, Copy, Default)]
pub(super) struct Bidder {
    /// A higher one gets only what the lower ones cannot take.
    pub(super) level: u32,
    pub(super) weight: u32,
    /// Breaks ties, the lowest first.
    pub(super) rank: u64,
    pub(super) share: u32,
    pub(super) cap: u32,
    /// Under packing, it is filled before any that is not.
    pub(super) is_in_use: bool,
}

impl Bidder {
    fn room(&self) -> u32 {
        self.cap.saturating_sub(self.share)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// By highest averages.
    Proportional,
    /// The roomiest first.
    Packing,
}

pub(super) fn sum(shares: impl IntoIterator<Item = u32>) -> u32 {
    shares.into_iter().fold(0, u32::saturating_add)
}

/// Adds `more` to the shares, and returns how many found no room. A weight of 0 gets none.
pub(super) fn grow(method: Method, bidders: &mut [Bidder], mut more: u32) -> u32 {
    let levels: BTreeSet<_> = bidders.iter().map(|bidder| bidder.level).collect();
    for level in levels {
        let mut open: Vec<_> = bidders
            .iter_mut()
            .filter(|it| it.level == level && it.weight > 0 && it.room() > 0)
            .collect();
        more = match method {
            Method::Proportional => by_averages(&mut open, more),
            Method::Packing => by_packing(&mut open, more),
        };
    }
    more
}

/// Brings the shares down to `total`, which they keep as they would have been given it. None goes
/// below its entry in `floors`, if that has any.
pub(super) fn shrink(method: Method, bidders: &mut [Bidder], floors: &[u32], total: u32) {
    for (index, bidder) in bidders.iter_mut().enumerate() {
        bidder.cap = bidder.share;
        bidder.share = floors.get(index).map_or(0, |floor| bidder.cap.min(*floor));
    }
    let kept = sum(bidders.iter().map(|it| it.share));
    let left = grow(method, bidders, total.saturating_sub(kept));
    bidders.iter_mut().for_each(|it| it.weight = 1);
    grow(method, bidders, left);
}

fn by_packing(bidders: &mut [&mut Bidder], mut more: u32) -> u32 {
    bidders.sort_by_key(|it| {
        (
            !it.is_in_use,
            Reverse(it.room().min(more)),
            Reverse(it.weight),
            it.rank,
        )
    });
    for bidder in bidders {
        let taken = bidder.room().min(more);
        bidder.share += taken;
        more -= taken;
    }
    more
}

fn by_averages(bidders: &mut [&mut Bidder], mut more: u32) -> u32 {
    if more as usize > 2 * bidders.len() {
        more -= give_most(bidders, more);
    }
    let bid = |party: usize, it: &Bidder| Bid {
        weight: it.weight.into(),
        seats: it.share.into(),
        rank: it.rank,
        party,
    };
    let open = bidders.iter().enumerate().filter(|(_, it)| it.room() > 0);
    let mut bids: BinaryHeap<_> = open.map(|(party, it)| bid(party, it)).collect();
    while more > 0
        && let Some(Bid { party, .. }) = bids.pop()
    {
        bidders[party].share += 1;
        more -= 1;
        if bidders[party].room() > 0 {
            bids.push(bid(party, bidders[party]));
        }
    }
    more
}

/// Meets every bid above the lowest price at which no more than `more` are met, and returns how many
/// those are. That leaves about one for each bidder, however large the number is.
fn give_most(bidders: &mut [&mut Bidder], more: u32) -> u32 {
    const FRACTION_BITS: u32 = 40;
    let gain = |it: &Bidder, per_weight: u128| {
        let seats = (u128::from(it.weight) * per_weight) >> FRACTION_BITS;
        seats.clamp(it.share.into(), it.cap.into()) as u32 - it.share
    };
    let mut per_weight = 0;
    for bit in (0..FRACTION_BITS + u32::BITS).rev() {
        let tried = per_weight | 1 << bit;
        if bidders
            .iter()
            .map(|it| u64::from(gain(it, tried)))
            .sum::<u64>()
            <= more.into()
        {
            per_weight = tried;
        }
    }
    let mut given = 0;
    for bidder in bidders {
        let gained = gain(bidder, per_weight);
        bidder.share += gained;
        given += gained;
    }
    given
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn giving_many_at_once_ends_where_giving_one_at_a_time_does() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let bidder = |rank| Bidder {
                level: rng.u32(..2),
                weight: rng.u32(..9),
                rank,
                share: rng.u32(..20),
                cap: rng.u32(..200),
                is_in_use: false,
            };
            let mut at_once: Vec<_> = (0..6).map(bidder).collect();
            let mut singly = at_once.clone();
            let more = rng.u32(..600);
            let left = grow(Method::Proportional, &mut at_once, more);
            assert_eq!(
                left,
                sum((0..more).map(|_| grow(Method::Proportional, &mut singly, 1)))
            );
            let shares = |all: &[Bidder]| all.iter().map(|it| it.share).collect::<Vec<_>>();
            assert_eq!(shares(&at_once), shares(&singly), "seed {seed}");
        }
    }

    #[test]
    fn the_largest_number_of_replicas_is_divided_exactly() {
        let bidder = |weight| Bidder {
            weight,
            cap: u32::MAX,
            ..Bidder::default()
        };
        let mut bidders = [bidder(u32::MAX), bidder(1_000_000), bidder(1)];
        assert_eq!(grow(Method::Proportional, &mut bidders, u32::MAX), 0);
        assert_eq!(
            bidders.iter().map(|it| u64::from(it.share)).sum::<u64>(),
            u64::from(u32::MAX)
        );
    }
}
