//! Finds each party's replicas, starting from those that it has.

use std::collections::BTreeMap;

use towline_common::model::states::DivideBy;

use super::parties::{Division, Party, Role};
use crate::{
    fleet::schedule::{
        apportion::{Bidder, Method, grow, shrink, sum},
        knowledge::{Needs, capacity},
        situation::{DISPLACED_LEVEL, HELD_LEVEL},
    },
    render::{Portion, Workload},
};

/// One party's part of one workload.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub(super) old: Portion,
    pub(super) new: Portion,
    /// Of its new replicas, those that it runs in place of a displaced cluster.
    pub(super) borrowed: u32,
    /// The replicas that it has lost to its trouble, or has got back.
    pub(super) displaced: u32,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// By workload, in the order of the parties.
    pub(super) shares: BTreeMap<String, Vec<Share>>,
    /// By workload, the replicas that have no cluster.
    pub(super) missing: BTreeMap<String, u32>,
    /// How many replicas a cluster was sought for.
    pub(super) grown: u32,
    /// Unschedulable ones that have found none.
    pub(super) left_stuck: u32,
    /// Of the parties that have gained.
    pub(super) worst_level: u32,
    /// Replicas that run are moving, and stay until their successors are Healthy.
    pub(super) is_gradual: bool,
    /// The replicas have been divided by the parties' present weights.
    pub(super) is_reweighed: bool,
    /// A cluster would leave, and its replicas have nowhere to go.
    pub(super) is_futile: bool,
}

impl Outcome {
    pub(super) fn replicas_of(&self, party: usize) -> u32 {
        sum(self
            .shares
            .values()
            .map(|shares| shares[party].new.replicas))
    }

    pub(super) fn newcomers_used(&self, division: &Division<'_>) -> usize {
        let parties = division.parties.iter().enumerate();
        parties
            .filter(|(index, it)| it.is_new() && self.replicas_of(*index) > 0)
            .count()
    }
}

/// How far what runs is divided anew.
#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    None,
    /// Clusters that have just joined take their share from the others.
    ForNewcomers,
    Afresh,
}

fn renewal(division: &Division<'_>) -> Renewal {
    let situation = division.situation;
    if situation.is_afresh() {
        return Renewal::Afresh;
    }
    if division.by != DivideBy::Weights
        || !situation.may_move()
        || division.is_moving()
        || division.moves.returning.is_some()
    {
        return Renewal::None;
    }
    let can_change =
        |it: &&Party<'_>| it.is_open && (!division.needs_room || situation.is_up(it.cluster.name));
    let changeable = || division.parties.iter().filter(can_change);
    if changeable()
        .any(|it| it.role == Role::Member && it.old.weight.is_some_and(|old| old != it.weight))
    {
        Renewal::Afresh
    } else if changeable().any(|it| it.is_unweighed()) {
        Renewal::ForNewcomers
    } else {
        Renewal::None
    }
}

pub(super) fn move_replicas(division: &Division<'_>) -> Result<Outcome, Needs> {
    let renewal = renewal(division);
    let mut outcome = Outcome {
        is_reweighed: renewal != Renewal::None,
        ..Outcome::default()
    };
    for (key, workload) in &division.workloads {
        let mut mover = Mover::new(division, workload, &outcome);
        mover.trim();
        mover.give_back()?;
        mover.fill(&mut outcome)?;
        mover.reschedule(&mut outcome)?;
        mover.renew(renewal, &mut outcome)?;
        for (share, party) in mover.shares.iter_mut().zip(&division.parties) {
            share.borrowed = share.borrowed.min(share.new.replicas);
            if share.new.replicas > share.old.replicas {
                outcome.worst_level = outcome.worst_level.max(party.cluster.level);
            }
        }
        outcome.shares.insert((*key).into(), mover.shares);
    }
    outcome.is_gradual |= division.moves.returning.is_some();
    let all = || outcome.shares.values().flatten();
    let has_gained = all().any(|it| it.new.replicas > it.old.replicas);
    let has_leavers = division.parties.iter().any(|it| it.role == Role::Leaving);
    let is_nowhere = division.parties.iter().all(|it| it.role == Role::Leaving);
    let is_short =
        !outcome.missing.is_empty() && (!has_gained || division.moves.returning.is_some());
    outcome.is_futile = has_leavers && (is_nowhere || is_short) && !division.situation.is_afresh();
    Ok(outcome)
}

/// The replicas of one workload, as they are moved.
struct Mover<'a> {
    division: &'a Division<'a>,
    workload: &'a Workload,
    shares: Vec<Share>,
    /// By party: it has replicas of an earlier workload.
    in_use: Vec<bool>,
}

impl<'a> Mover<'a> {
    fn new(division: &'a Division<'a>, workload: &'a Workload, so_far: &Outcome) -> Self {
        let share = |party: &Party<'_>| {
            let name = party.cluster.name;
            let old = division.situation.portion(name, workload);
            let keeps = party.role != Role::Leaving
                && division.runs(name, &workload.key, division.situation.revision);
            Share {
                old,
                new: if keeps { old } else { Portion::default() },
                borrowed: party
                    .old
                    .borrowed
                    .get(&workload.key)
                    .copied()
                    .unwrap_or_default(),
                displaced: if party.role == Role::Leaving {
                    old.replicas
                } else {
                    0
                },
            }
        };
        let in_use = (0..division.parties.len()).map(|party| so_far.replicas_of(party) > 0);
        Self {
            division,
            workload,
            shares: division.parties.iter().map(share).collect(),
            in_use: in_use.collect(),
        }
    }

    fn method(&self) -> Method {
        match self.division.by {
            DivideBy::Packing => Method::Packing,
            _ => Method::Proportional,
        }
    }

    fn placed(&self) -> u32 {
        sum(self.shares.iter().map(|it| it.new.replicas))
    }

    fn need_room(&self, is_asked: impl Fn(&Party<'_>) -> bool) -> Result<(), Needs> {
        let Division {
            situation,
            knowledge,
            parties,
            needs_room,
            ..
        } = self.division;
        let asked = parties
            .iter()
            .filter(|it| *needs_room && it.role != Role::Leaving && is_asked(it));
        knowledge.need_estimates(
            asked
                .map(|it| it.cluster.name)
                .filter(|name| situation.is_up(name)),
        )
    }

    /// The most that a party can have.
    fn cap(&self, index: usize) -> u32 {
        let division = self.division;
        let party = &division.parties[index];
        let name = party.cluster.name;
        let has = self.shares[index].new.replicas;
        let is_a_move =
            division.is_standing_in() && !(party.is_open && division.situation.is_up(name));
        let is_barred = party.role == Role::Leaving
            || party.is_cooling
            || division.moves.stuck.contains_key(name)
            || !division.runs(name, &self.workload.key, division.situation.revision);
        if is_barred || is_a_move {
            has
        } else if division.needs_room {
            division
                .knowledge
                .room(name, &self.workload.key)
                .map_or(has, |room| room.fits.max(has))
        } else {
            u32::MAX
        }
    }

    fn bidders(&self) -> Vec<Bidder> {
        let division = self.division;
        let situation = division.situation;
        // A new revision waits for a hold wherever it goes.
        let is_replacing = situation.work.schedule.revision == situation.revision;
        let bidder = |(index, party): (usize, &Party<'_>)| {
            let share = self.shares[index].new.replicas;
            let room = division
                .knowledge
                .room(party.cluster.name, &self.workload.key);
            Bidder {
                level: party.cluster.level
                    + if is_replacing && !party.is_open {
                        HELD_LEVEL
                    } else {
                        0
                    },
                weight: match division.by {
                    DivideBy::Weights => party.weight,
                    _ => room.map_or(share, capacity),
                },
                rank: party.cluster.rank,
                share,
                cap: self.cap(index),
                is_in_use: self.in_use[index] || share > 0,
            }
        };
        division.parties.iter().enumerate().map(bidder).collect()
    }

    fn adopt(&mut self, bidders: &[Bidder], is_borrowed: bool) {
        for ((share, bidder), party) in self
            .shares
            .iter_mut()
            .zip(bidders)
            .zip(&self.division.parties)
        {
            if is_borrowed && party.cluster.level < DISPLACED_LEVEL {
                share.borrowed += bidder.share.saturating_sub(share.new.replicas);
            }
            share.new.replicas = bidder.share;
        }
    }

    /// The least preferred clusters lose first, and equals in proportion.
    fn trim(&mut self) {
        if self.placed() <= self.workload.replicas {
            return;
        }
        let mut bidders = self.bidders();
        for (bidder, party) in bidders.iter_mut().zip(&self.division.parties) {
            bidder.level = party.cluster.level;
            if self.division.by != DivideBy::Weights {
                bidder.weight = bidder.share;
            }
        }
        shrink(self.method(), &mut bidders, &[], self.workload.replicas);
        self.adopt(&bidders, false);
    }

    fn give_back(&mut self) -> Result<(), Needs> {
        let division = self.division;
        let Some(home) = division
            .parties
            .iter()
            .position(|it| division.is_returning(it.cluster.name))
        else {
            return Ok(());
        };
        self.need_room(|it| division.is_returning(it.cluster.name))?;
        let displacement = division
            .situation
            .work
            .schedule
            .displaced
            .get(division.parties[home].cluster.name);
        let lost = displacement
            .and_then(|it| it.lost.get(&self.workload.key))
            .copied()
            .unwrap_or_default();
        let wanted = lost.min(self.cap(home) - self.shares[home].new.replicas);
        let mut back = wanted.min(self.workload.replicas - self.placed());
        let mut lenders: Vec<_> = (0..self.shares.len())
            .filter(|it| *it != home && division.parties[*it].is_open)
            .collect();
        lenders.sort_by_key(|it| {
            std::cmp::Reverse((
                division.parties[*it].old.stands_in,
                division.parties[*it].cluster.level,
            ))
        });
        for lender in lenders {
            let share = &mut self.shares[lender];
            let taken = share.borrowed.min(share.new.replicas).min(wanted - back);
            share.borrowed -= taken;
            share.new.replicas -= taken;
            back += taken;
        }
        self.shares[home].new.replicas += back;
        self.shares[home].displaced = back;
        Ok(())
    }

    fn fill(&mut self, outcome: &mut Outcome) -> Result<(), Needs> {
        let missing = self.workload.replicas - self.placed();
        if missing == 0 {
            return Ok(());
        }
        self.need_room(|_| true)?;
        let mut bidders = self.bidders();
        let left = grow(self.method(), &mut bidders, missing);
        self.adopt(&bidders, self.division.is_standing_in());
        outcome.grown = outcome.grown.saturating_add(missing);
        if left > 0 {
            outcome.missing.insert(self.workload.key.clone(), left);
        }
        Ok(())
    }

    /// Only as many move as have somewhere to go.
    fn reschedule(&mut self, outcome: &mut Outcome) -> Result<(), Needs> {
        let division = self.division;
        for (index, party) in division.parties.iter().enumerate() {
            let scheduled = division
                .moves
                .stuck
                .get(party.cluster.name)
                .and_then(|it| it.get(&self.workload.key));
            let stuck = scheduled.map_or(0, |scheduled| {
                self.shares[index].new.replicas.saturating_sub(*scheduled)
            });
            if stuck == 0 {
                continue;
            }
            self.need_room(|_| true)?;
            let mut bidders = self.bidders();
            let left = grow(self.method(), &mut bidders, stuck);
            bidders[index].share -= stuck - left;
            self.adopt(&bidders, true);
            self.shares[index].displaced = stuck - left;
            outcome.grown = outcome.grown.saturating_add(stuck);
            outcome.left_stuck = outcome.left_stuck.saturating_add(left);
        }
        Ok(())
    }

    fn renew(&mut self, renewal: Renewal, outcome: &mut Outcome) -> Result<(), Needs> {
        if renewal == Renewal::None {
            return Ok(());
        }
        let division = self.division;
        let may_gain = |it: &Party<'_>| renewal == Renewal::Afresh || it.is_unweighed();
        self.need_room(may_gain)?;
        let mut bidders = self.bidders();
        let mut pool = 0;
        for ((bidder, party), in_use) in bidders.iter_mut().zip(&division.parties).zip(&self.in_use)
        {
            let name = party.cluster.name;
            let is_known = !division.needs_room
                || !may_gain(party)
                || division.knowledge.estimate(name).is_some();
            let is_free = party.is_open
                && is_known
                && (division.situation.is_up(name) || !division.situation.is_afresh());
            if !is_free || !may_gain(party) {
                bidder.cap = bidder.share;
            }
            if is_free {
                // Pods that it has no room for are better off elsewhere.
                if let Some(room) = division
                    .knowledge
                    .room(name, &self.workload.key)
                    .filter(|_| division.situation.is_afresh())
                {
                    bidder.cap = bidder.cap.min(room.fits.max(room.scheduled));
                }
                pool += std::mem::take(&mut bidder.share);
                bidder.is_in_use = *in_use;
            }
        }
        let mut left = grow(self.method(), &mut bidders, pool);
        // What has nowhere to go stays where it is.
        for (bidder, share) in bidders.iter_mut().zip(&self.shares) {
            let kept = share.new.replicas.saturating_sub(bidder.share).min(left);
            bidder.share += kept;
            left -= kept;
        }
        outcome.is_gradual |= bidders
            .iter()
            .zip(&self.shares)
            .any(|(new, old)| new.share < old.new.replicas);
        self.adopt(&bidders, false);
        outcome.grown = outcome.grown.max(pool);
        Ok(())
    }
}
