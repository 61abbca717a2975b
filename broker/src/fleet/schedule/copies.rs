//! Places whole copies of a Work: on every cluster that it fits, or on `count` of them.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    names::Name,
    text::{count, list_some},
};

use super::{
    displaced::{displace, end_displacement, is_cooling},
    knowledge::{Knowledge, Needs},
    pick::pick,
    shortfall::{describe_copy, shortfall},
    situation::{Ranked, Scope, Situation},
    sketch::Sketch,
    troubles::Moves,
};
use crate::fleet::records::Trouble;

struct Copies<'a> {
    situation: &'a Situation<'a>,
    knowledge: &'a Knowledge,
}

pub(super) fn place<'a>(
    situation: &'a Situation<'a>,
    knowledge: &'a Knowledge,
    sketch: &mut Sketch,
    moves: &Moves,
) -> Result<(), Needs> {
    let copies = Copies {
        situation,
        knowledge,
    };
    sketch.schedule.is_shrinking = false;
    let Some(wanted) = situation.work.placement().count.map(|it| it as usize) else {
        return copies.everywhere(sketch);
    };
    if situation.is_afresh() {
        copies.choose_afresh(sketch, wanted)?;
    }
    copies.fill(sketch, wanted)?;
    copies.fail_over(sketch, &moves.failing)?;
    if let Some(home) = &moves.returning {
        copies.fail_back(sketch, home);
    }
    let has = sketch.staying().count();
    copies.note_shortfall(
        sketch,
        (has < wanted).then(|| {
            format!(
                "it fits {has} of the {} that it needs",
                count(wanted, "cluster")
            )
        }),
    );
    Ok(())
}

impl<'a> Copies<'a> {
    /// None if the cluster has yet to be asked.
    fn fits(&self, cluster: &Name, needs_room: bool) -> Option<bool> {
        let Self {
            situation,
            knowledge,
        } = self;
        if situation.holding(cluster).is_some() {
            Some(true)
        } else if !situation.is_up(cluster) {
            Some(!needs_room && situation.work.failover_after().is_none())
        } else if needs_room {
            situation.takes_whole_part(knowledge, cluster)
        } else {
            Some(true)
        }
    }

    fn add(&self, sketch: &mut Sketch, cluster: &Name) {
        let member = sketch.member(cluster);
        member.asked_at = self.knowledge.estimate(cluster).map(|it| it.sequence);
        let demand = self.knowledge.demand(cluster, self.situation.revision);
        member.gains.extend(
            demand
                .iter()
                .flat_map(|it| &it.workloads)
                .map(|it| (it.key.clone(), it.replicas)),
        );
        end_displacement(sketch, cluster);
    }

    fn note_shortfall(&self, sketch: &mut Sketch, missing: Option<String>) {
        let Self {
            situation,
            knowledge,
        } = self;
        sketch.schedule.shortfall = missing.map(|missing| {
            let parts: Vec<_> = [missing]
                .into_iter()
                .chain(describe_copy(situation, knowledge, sketch))
                .collect();
            shortfall(situation, knowledge, sketch, parts.join("; "), false)
        });
    }

    fn everywhere(&self, sketch: &mut Sketch) -> Result<(), Needs> {
        let situation = self.situation;
        let names = situation.ranked().map(|it| it.name);
        let others: Vec<_> = names
            .filter(|name| situation.holding(name).is_none() && situation.is_up(name))
            .collect();
        self.knowledge.need_estimates(others.iter().copied())?;
        for name in others {
            match self.fits(name, true) {
                Some(true) => self.add(sketch, name),
                _ => sketch.is_waiting = true,
            }
        }
        let is_nowhere = sketch.members.is_empty();
        if !is_nowhere || !matches!(situation.scope, Scope::Only(_)) {
            self.note_shortfall(sketch, is_nowhere.then(|| "it fits no cluster".into()));
        }
        Ok(())
    }

    /// `kept` count towards the spread, and `fits` says which of the others may be taken.
    fn pick(
        &self,
        sketch: &Sketch,
        kept: &BTreeSet<&Name>,
        wanted: usize,
        fits: impl Fn(&Name) -> Option<bool>,
    ) -> Result<Vec<&'a Name>, Needs> {
        if wanted == 0 {
            return Ok(Vec::new());
        }
        let situation = self.situation;
        let ranked = || situation.ranked();
        let is_kept = |it: &Ranked<'_>| kept.contains(it.name);
        let may_be_taken = |name: &Name| {
            if is_cooling(situation, sketch, name) {
                Some(false)
            } else {
                fits(name)
            }
        };
        pick(
            situation,
            ranked().filter(is_kept),
            ranked().filter(|it| !is_kept(it)),
            wanted,
            may_be_taken,
        )
    }

    fn fill(&self, sketch: &mut Sketch, wanted: usize) -> Result<(), Needs> {
        let kept: BTreeSet<_> = sketch.staying().collect();
        let needs_room = self.situation.work.asks_for_room();
        let picked = self.pick(sketch, &kept, wanted.saturating_sub(kept.len()), |name| {
            self.fits(name, needs_room)
        })?;
        for name in &picked {
            self.add(sketch, name);
        }
        if !picked.is_empty() {
            sketch
                .events
                .push(("WorkScheduled", format!("placed on {}", list_some(picked))));
        }
        Ok(())
    }

    fn may_move_to(&self, cluster: &Name) -> bool {
        self.situation.is_up(cluster) && self.situation.is_open(cluster)
    }

    fn choose_afresh(&self, sketch: &mut Sketch, wanted: usize) -> Result<(), Needs> {
        let kept: BTreeSet<_> = sketch
            .staying()
            .filter(|name| !self.may_move_to(name))
            .collect();
        let needs_room = self.situation.work.asks_for_room();
        let fits = |name: &Name| {
            if self.may_move_to(name) {
                self.fits(name, needs_room)
            } else {
                Some(false)
            }
        };
        let picked = self.pick(sketch, &kept, wanted.saturating_sub(kept.len()), fits)?;
        let chosen: BTreeSet<Name> = kept.into_iter().chain(picked).cloned().collect();
        for (name, member) in &mut sketch.members {
            member.leaves = !chosen.contains(name);
        }
        for name in chosen
            .iter()
            .filter(|name| self.situation.holding(name).is_none())
        {
            self.add(sketch, name);
        }
        Ok(())
    }

    /// A copy stays where it is unless there is a cluster to take its place.
    fn fail_over(
        &self,
        sketch: &mut Sketch,
        failing: &BTreeMap<Name, Trouble>,
    ) -> Result<(), Needs> {
        let needs_room = self.situation.work.asks_for_room()
            || failing.values().any(|it| *it == Trouble::Unschedulable);
        let kept: BTreeSet<_> = sketch
            .staying()
            .filter(|name| !failing.contains_key(*name))
            .collect();
        let fits = |name: &Name| match !failing.contains_key(name) && self.may_move_to(name) {
            true => self.fits(name, needs_room),
            false => Some(false),
        };
        let picked = self.pick(sketch, &kept, failing.len(), fits)?;
        for ((old, trouble), new) in failing.iter().zip(picked) {
            let is_going_home = sketch
                .schedule
                .displaced
                .get(new)
                .is_some_and(|it| !it.is_over && !it.stood_in);
            self.add(sketch, new);
            sketch.member(new).allotment.stands_in = !is_going_home;
            sketch.member(old).leaves = true;
            displace(sketch, old, *trouble, BTreeMap::new());
            sketch.events.push((
                "WorkFailedOver",
                format!("from {old} to {new}, as {trouble}"),
            ));
        }
        Ok(())
    }

    fn fail_back(&self, sketch: &mut Sketch, home: &Name) {
        if !sketch
            .members
            .iter()
            .any(|(_, it)| it.allotment.stands_in && !it.leaves)
        {
            return end_displacement(sketch, home);
        }
        if let Some(stand_in) = stand_in_to_relieve(self.situation, sketch, home) {
            sketch.member(&stand_in).leaves = true;
            self.add(sketch, home);
            sketch
                .events
                .push(("WorkFailedBack", format!("from {stand_in} to {home}")));
        }
    }
}

/// One in the same domain of the spread if there is any, and else the least preferred.
pub(super) fn stand_in_to_relieve(
    situation: &Situation<'_>,
    sketch: &Sketch,
    home: &Name,
) -> Option<Name> {
    let domain = situation.rank_of(home)?.domain;
    let stand_ins = sketch
        .staying()
        .filter(|name| sketch.members[*name].allotment.stands_in && situation.is_open(name));
    let ranked = stand_ins.filter_map(|name| situation.rank_of(name));
    ranked
        .max_by_key(|it| (it.domain == domain, it.level, it.rank))
        .map(|it| it.name.clone())
}
