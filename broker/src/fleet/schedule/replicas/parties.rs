//! The clusters that take part in one division, and the workloads that it is of.

use std::collections::BTreeMap;

use towline_common::model::{names::Name, states::DivideBy};

use crate::{
    fleet::{
        placement::divide::weight_in,
        records::Allotment,
        schedule::{
            apportion::sum,
            copies::stand_in_to_relieve,
            displaced::{is_cooling, return_needs_room},
            knowledge::{Knowledge, Needs, capacity},
            pick::pick,
            situation::{Ranked, Situation},
            sketch::Sketch,
            troubles::Moves,
        },
    },
    render::Workload,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Member,
    /// It gives up all that it has.
    Leaving,
    /// It gets the Work, with or without replicas.
    Joining,
    /// It gets the Work only if it gets replicas.
    Offered,
}

pub(super) struct Party<'a> {
    pub(super) cluster: Ranked<'a>,
    pub(super) role: Role,
    /// Empty for a cluster that lacks the Work.
    pub(super) old: Allotment,
    /// From `divideReplicas.weights`.
    pub(super) weight: u32,
    pub(super) is_open: bool,
    pub(super) is_cooling: bool,
}

impl Party<'_> {
    /// It has yet to take its share by weight from the others.
    pub(super) fn is_unweighed(&self) -> bool {
        self.role != Role::Offered && self.old.weight.is_none()
    }

    pub(super) fn is_new(&self) -> bool {
        matches!(self.role, Role::Joining | Role::Offered)
    }
}

pub(super) struct Division<'a> {
    pub(super) situation: &'a Situation<'a>,
    pub(super) knowledge: &'a Knowledge,
    pub(super) moves: Moves,
    pub(super) by: DivideBy,
    pub(super) needs_room: bool,
    pub(super) parties: Vec<Party<'a>>,
    /// By key. Where a chart gives clusters different numbers of replicas, the highest counts.
    pub(super) workloads: BTreeMap<&'a str, &'a Workload>,
}

pub(super) fn workloads_of<'a, 'n>(
    knowledge: &'a Knowledge,
    clusters: impl Iterator<Item = &'n Name>,
    revision: u32,
) -> BTreeMap<&'a str, &'a Workload> {
    let mut workloads = BTreeMap::<_, &Workload>::new();
    for workload in clusters
        .filter_map(|name| knowledge.demand(name, revision))
        .flat_map(|it| it.divisible())
    {
        let known = workloads.entry(&*workload.key).or_insert(workload);
        if workload.replicas > known.replicas {
            *known = workload;
        }
    }
    workloads
}

impl<'a> Division<'a> {
    /// `tried` are clusters that lack the Work.
    pub(super) fn new(
        situation: &'a Situation<'a>,
        knowledge: &'a Knowledge,
        sketch: &Sketch,
        moves: &Moves,
        tried: &[Ranked<'a>],
    ) -> Result<Self, Needs> {
        let work = situation.work;
        let returning = moves
            .returning
            .as_ref()
            .and_then(|name| sketch.schedule.displaced.get(name));
        let mut division = Self {
            situation,
            knowledge,
            moves: moves.clone(),
            by: work.divides_by().unwrap_or(DivideBy::Weights),
            needs_room: work.asks_for_room()
                || !moves.stuck.is_empty()
                || returning.is_some_and(|it| return_needs_room(work, it)),
            parties: Vec::new(),
            workloads: BTreeMap::new(),
        };
        for cluster in sketch
            .members
            .keys()
            .filter_map(|name| situation.rank_of(name))
        {
            let role = if moves.failing.contains_key(cluster.name) {
                Role::Leaving
            } else {
                Role::Member
            };
            division.add(sketch, cluster, role);
        }
        division.admit_returning(sketch)?;
        let tried: Vec<_> = tried
            .iter()
            .filter(|it| !is_cooling(situation, sketch, it.name))
            .copied()
            .collect();
        let names = || tried.iter().map(|it| it.name);
        if division.needs_room {
            knowledge.need_estimates(names().filter(|name| situation.is_up(name)))?;
        } else {
            knowledge.need_demands(names(), situation.revision)?;
        }
        division.workloads = workloads_of(knowledge, sketch.members.keys(), situation.revision);
        if division.workloads.is_empty() {
            division.workloads = workloads_of(knowledge, names(), situation.revision);
        }
        division.admit(sketch, tried)?;
        if division
            .parties
            .iter()
            .all(|it| it.weight == 0 || it.role == Role::Leaving)
        {
            division.parties.iter_mut().for_each(|it| it.weight = 1);
        }
        Ok(division)
    }

    fn add(&mut self, sketch: &Sketch, cluster: Ranked<'a>, role: Role) {
        let situation = self.situation;
        let name = cluster.name;
        let record = &situation.fleet.clusters[&situation.key.beside(name)];
        self.parties.push(Party {
            cluster,
            role,
            old: sketch
                .members
                .get(name)
                .map(|it| it.allotment.clone())
                .unwrap_or_default(),
            weight: weight_in(situation.work, record).unwrap_or(1),
            is_open: situation.is_open(name),
            is_cooling: is_cooling(situation, sketch, name) && !self.is_returning(name),
        });
    }

    pub(super) fn is_returning(&self, cluster: &Name) -> bool {
        self.moves.returning.as_ref() == Some(cluster)
    }

    /// Under a `count`, it takes the place of one that stood in.
    fn admit_returning(&mut self, sketch: &Sketch) -> Result<(), Needs> {
        let situation = self.situation;
        let home = self
            .moves
            .returning
            .as_ref()
            .filter(|name| !sketch.members.contains_key(*name));
        let Some(home) = home.and_then(|name| situation.rank_of(name)) else {
            return Ok(());
        };
        self.knowledge
            .need_demands([home.name], situation.revision)?;
        if situation
            .work
            .placement()
            .count
            .is_some_and(|count| sketch.members.len() >= count as usize)
        {
            let Some(relieved) = stand_in_to_relieve(situation, sketch, home.name) else {
                return Ok(());
            };
            for party in self
                .parties
                .iter_mut()
                .filter(|it| *it.cluster.name == relieved)
            {
                party.role = Role::Leaving;
            }
        }
        self.add(sketch, home, Role::Joining);
        Ok(())
    }

    fn can_join(&self, cluster: &Name) -> bool {
        let situation = self.situation;
        let is_a_move = self.is_standing_in() && !situation.work.goes_everywhere()
            || self.is_moving()
            || situation.is_afresh();
        if is_a_move && !(situation.is_up(cluster) && situation.is_open(cluster)) {
            false
        } else if self.needs_room {
            situation.takes_whole_part(self.knowledge, cluster) == Some(true)
        } else {
            situation.is_up(cluster) || situation.work.failover_after().is_none()
        }
    }

    /// Whether replicas leave a cluster because of its trouble.
    pub(super) fn is_moving(&self) -> bool {
        !self.moves.failing.is_empty() || !self.moves.stuck.is_empty()
    }

    /// Whether what a cluster gains now is in place of a displaced one.
    pub(super) fn is_standing_in(&self) -> bool {
        let situation = self.situation;
        let schedule = &situation.work.schedule;
        let is_owed = schedule.revision == situation.revision
            && schedule.displaced.values().any(|it| !it.is_over);
        self.is_moving() || is_owed && !situation.is_afresh()
    }

    /// For all the divided pods together.
    fn room_of(&self, cluster: &Name) -> u32 {
        sum(self
            .workloads
            .keys()
            .filter_map(|key| self.knowledge.room(cluster, key))
            .map(capacity))
    }

    fn admit(&mut self, sketch: &Sketch, mut tried: Vec<Ranked<'a>>) -> Result<(), Needs> {
        let situation = self.situation;
        tried.retain(|it| self.can_join(it.name));
        let has_replicas = self.workloads.values().any(|it| it.replicas > 0);
        if self.needs_room && has_replicas {
            tried.retain(|it| self.room_of(it.name) > 0);
        }
        let count = situation.work.placement().count;
        let takes_all = situation.work.goes_everywhere();
        // A Work without replicas is still somewhere.
        let Some(count) = count.or((!has_replicas && !takes_all).then_some(1)) else {
            for cluster in tried {
                let is_displaced = sketch
                    .schedule
                    .displaced
                    .get(cluster.name)
                    .is_some_and(|it| !it.is_over);
                self.add(
                    sketch,
                    cluster,
                    if takes_all && !is_displaced {
                        Role::Joining
                    } else {
                        Role::Offered
                    },
                );
            }
            return Ok(());
        };
        let may_be_replaced = |it: &Party<'_>| {
            situation.is_afresh() && has_replicas && it.is_open && situation.is_up(it.cluster.name)
        };
        let staying = || self.parties.iter().filter(|it| it.role != Role::Leaving);
        let kept: Vec<_> = staying()
            .filter(|it| !may_be_replaced(it))
            .map(|it| it.cluster)
            .collect();
        let replaceable: Vec<_> = staying()
            .filter(|it| may_be_replaced(it))
            .map(|it| it.cluster)
            .collect();
        if self.needs_room {
            self.knowledge
                .need_estimates(replaceable.iter().map(|it| it.name))?;
        }
        tried.extend(&replaceable);
        let room = |name| {
            if self.needs_room {
                self.room_of(name)
            } else {
                0
            }
        };
        tried.sort_by_cached_key(|it| (it.level, std::cmp::Reverse(room(it.name)), it.rank));
        let wanted = (count as usize).saturating_sub(kept.len());
        let picked = pick(
            situation,
            kept.into_iter(),
            tried.iter().copied(),
            wanted,
            |_| Some(true),
        )?;
        for cluster in tried {
            let index = self
                .parties
                .iter()
                .position(|it| it.cluster.name == cluster.name);
            match (index, picked.contains(&cluster.name)) {
                (Some(index), false) => self.parties[index].role = Role::Leaving,
                (None, true) => self.add(sketch, cluster, Role::Joining),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn has_newcomers(&self) -> bool {
        self.parties.iter().any(|it| it.role == Role::Joining)
    }

    pub(super) fn lacks_clusters(&self) -> bool {
        let staying = self
            .parties
            .iter()
            .filter(|it| it.role != Role::Leaving)
            .count();
        staying < self.situation.work.placement().count.unwrap_or(1) as usize
    }

    /// Whether the cluster's content has the workload to divide. Content that cannot be rendered may.
    pub(super) fn runs(&self, cluster: &Name, workload: &str, revision: u32) -> bool {
        let demand = self.knowledge.demand(cluster, revision);
        demand.is_none_or(|it| it.workload(workload).is_some_and(|it| it.is_divisible))
    }
}
