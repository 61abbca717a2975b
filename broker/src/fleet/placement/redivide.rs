//! Divides a Work's replicas again after a few clusters have changed, by moving single replicas. It
//! ends where `divide` would, as no other division leaves every unmet bid below every met one.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::names::Name;

use super::divide::{Bid, totals_of};
use crate::fleet::{
    model::{
        divisions::{Class, Division, Party, Rank},
        fleet::Fleet,
    },
    records::{Assignment, AssignmentKey, Key, Work},
};

/// Whatever the Work's size, this many replicas or clusters are few.
const FEW: usize = 16;

/// What a change has made of one cluster.
pub(super) struct Entrant<'a> {
    pub(super) cluster: &'a Name,
    /// Unless it had none, or that was leaving. It may be gone from the fleet.
    pub(super) old: Option<&'a Assignment>,
    /// None if it is not to have the Work.
    pub(super) weight: Option<u32>,
}

/// By cluster, its share of each number of replicas.
pub(super) type NewShares = BTreeMap<Name, Arc<BTreeMap<u32, u32>>>;

/// For a Work that goes to every cluster that it allows. Gives the shares of the entrants that have
/// a weight, and of the others that must change. None if it is quicker, or needed, to divide afresh.
pub(super) fn redivide(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    entrants: &[Entrant<'_>],
) -> Option<NewShares> {
    let few = FEW + fleet.state_counts(key).targets() as usize / 4;
    if entrants.len() > few {
        return None;
    }
    let totals = totals_of(work);
    let mut moved = BTreeMap::<Name, BTreeMap<u32, u32>>::new();
    for entrant in entrants.iter().filter(|it| it.weight.is_some()) {
        moved.entry(entrant.cluster.clone()).or_default();
    }
    for &total in &totals {
        let mut exchange = Exchange {
            division: fleet.divisions.of(key, total)?.clone(),
            free: 0,
            shares: BTreeMap::new(),
        };
        for entrant in entrants {
            exchange.enter(&AssignmentKey::new(key, entrant.cluster), entrant, total)?;
        }
        exchange.settle(few)?;
        for (cluster, share) in exchange.shares {
            moved.entry(cluster).or_default().insert(total, share);
        }
    }
    let complete = |(cluster, mut shares): (Name, BTreeMap<u32, u32>)| {
        let old = fleet.assignment(key, &cluster);
        for total in &totals {
            if !shares.contains_key(total) {
                shares.insert(*total, *old?.shares.as_ref()?.get(total)?);
            }
        }
        Some((cluster, Arc::new(shares)))
    };
    moved.into_iter().map(complete).collect()
}

/// One number of replicas, while its shares are being moved.
struct Exchange {
    division: Division,
    /// Replicas that no cluster has.
    free: u32,
    /// Those that have been set.
    shares: BTreeMap<Name, u32>,
}

type ClassBid = Bid<Rank, (Class, Party)>;

fn bid(class: Class, party: &Party, seats: u32) -> ClassBid {
    Bid {
        weight: class.weight.unwrap_or_default().into(),
        seats: seats.into(),
        rank: party.rank,
        party: (class, party.clone()),
    }
}

impl Exchange {
    fn enter(&mut self, at: &AssignmentKey, entrant: &Entrant<'_>, total: u32) -> Option<()> {
        let party = Party::of(at);
        let mut share = 0;
        if let Some(old) = entrant.old {
            share = *old.shares.as_ref()?.get(&total)?;
            let weight = old.weight;
            self.division.remove(Class { weight, share }, &party);
        }
        match entrant.weight {
            weight @ Some(_) => self.put(Class { weight, share }, party),
            None => self.free += share,
        }
        Some(())
    }

    fn put(&mut self, class: Class, party: Party) {
        self.shares.insert(party.cluster.clone(), class.share);
        self.division.insert(class, party);
    }

    fn set_share(&mut self, (class, party): (Class, Party), share: u32) {
        self.division.remove(class, &party);
        self.put(Class { share, ..class }, party);
    }

    fn highest_unmet(&self) -> Option<ClassBid> {
        let classes = self.division.classes();
        classes
            .filter_map(|(class, parties)| Some(bid(*class, parties.get_min()?, class.share)))
            .max()
    }

    fn lowest_met(&self) -> Option<ClassBid> {
        let classes = self.division.classes();
        classes
            .filter_map(|(class, parties)| {
                Some(bid(*class, parties.get_max()?, class.share.checked_sub(1)?))
            })
            .min()
    }

    /// None if it takes more than `max_moves`, or a weight is not known, or all are zero.
    fn settle(&mut self, max_moves: usize) -> Option<()> {
        if self.division.classes().any(|(it, _)| it.weight.is_none()) {
            return None;
        }
        for _ in 0..max_moves {
            let unmet = self.highest_unmet().filter(|bid| bid.weight > 0)?;
            if self.free > 0 {
                self.free -= 1;
            } else if let Some(met) = self.lowest_met().filter(|met| *met < unmet) {
                self.set_share(met.party, met.seats as u32);
            } else {
                return Some(());
            }
            self.set_share(unmet.party, unmet.seats as u32 + 1);
        }
        None
    }
}
