//! One Work at one moment, and its clusters in the order in which they are tried.

use std::{collections::BTreeSet, sync::OnceLock};

use towline_common::model::{clock::Time, names::Name, states::AssignmentState};

use super::knowledge::Knowledge;
use crate::{
    fleet::{
        hold::{
            active::{Hold, holds_on_assignment},
            barrier::Barrier,
        },
        model::{assignment_state::Connectivity, fleet::Fleet, stopwatch::Stopwatch},
        placement::{
            filter::{Candidate, candidates, candidates_among},
            scheduled::tier_of,
        },
        records::{Assignment, AssignmentKey, Key, Work},
    },
    render::{Portion, Workload},
};

/// Added to a cluster's tier: it would get its replicas only once a hold has ended.
pub(super) const HELD_LEVEL: u32 = 100;

/// Added to a cluster's tier: it has lost some of this Work before.
pub(super) const DISPLACED_LEVEL: u32 = 200;

#[derive(Clone, PartialEq)]
pub(crate) enum Scope {
    /// As little moves as can.
    Whole,
    /// Only these clusters have changed, and the Work goes to every cluster that it fits.
    Only(BTreeSet<Name>),
    Afresh,
    /// As `Whole`, for the revision that runs while the goal is held back.
    Running,
}

pub(crate) struct Situation<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) key: &'a Key,
    pub(crate) work: &'a Work,
    pub(crate) scope: Scope,
    pub(super) now: Time,
    pub(super) stopwatch: Stopwatch,
    /// The one that is planned for: as a rule, [`Work::goal_revision`].
    pub(crate) revision: u32,
    /// Of its ranks, so that Works do not pile up.
    seed: u64,
    ranked: OnceLock<Vec<Place>>,
}

/// A [`Ranked`] that borrows nothing.
struct Place {
    name: Name,
    domain: Option<String>,
    level: u32,
    rank: u64,
}

/// A cluster that the placement allows.
#[derive(Clone, Copy)]
pub(super) struct Ranked<'a> {
    pub(super) name: &'a Name,
    /// Its value of the label in `spreadBy`.
    pub(super) domain: Option<&'a String>,
    pub(super) level: u32,
    pub(super) rank: u64,
}

/// FNV-1a, which is the same in every release, and far cheaper than the hash that `count` goes by.
fn hash(seed: u64, text: &str) -> u64 {
    let mixed = text.bytes().fold(seed, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<'a> Situation<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        key: &'a Key,
        work: &'a Work,
        scope: Scope,
        now: Time,
        stopwatch: Stopwatch,
    ) -> Self {
        let scope = match scope {
            Scope::Only(_)
                if work.schedule.due.is_some()
                    || work.placement().count.is_some()
                    || work.divides_replicas() =>
            {
                Scope::Whole
            }
            scope => scope,
        };
        let running = work
            .revision(work.schedule.revision)
            .filter(|_| scope == Scope::Running);
        let revision = running.unwrap_or(work.goal_revision()).number;
        Self {
            fleet,
            key,
            work,
            scope,
            now,
            stopwatch,
            revision,
            seed: hash(0xcbf2_9ce4_8422_2325, &key.name),
            ranked: OnceLock::new(),
        }
    }

    pub(super) fn is_afresh(&self) -> bool {
        self.scope == Scope::Afresh
    }

    /// The best first. Those that run the Work already come before their equals.
    pub(super) fn ranked(&self) -> impl Iterator<Item = Ranked<'_>> {
        let places = self.ranked.get_or_init(|| {
            let Self {
                fleet, key, work, ..
            } = *self;
            let allowed: Box<dyn Iterator<Item = Candidate<'a>>> = match &self.scope {
                Scope::Only(names) => Box::new(candidates_among(
                    fleet,
                    key,
                    work,
                    names.clone().into_iter(),
                )),
                _ => candidates(fleet, key, work),
            };
            let mut running = BTreeSet::new();
            if !matches!(self.scope, Scope::Only(_)) {
                running.extend(
                    fleet
                        .work_assignments(key)
                        .filter(|(_, it)| !it.has_tombstone())
                        .map(|(at, _)| &at.cluster.name),
                );
            }
            let place = |it: Ranked<'_>| Place {
                name: it.name.clone(),
                domain: it.domain.cloned(),
                level: it.level,
                rank: it.rank,
            };
            let mut places: Vec<_> = allowed
                .map(|it| place(self.rank(it, running.contains(&it.key.name))))
                .collect();
            places.sort_unstable_by_key(|it| (it.level, it.rank));
            places
        });
        places.iter().map(|it| Ranked {
            name: &it.name,
            domain: it.domain.as_ref(),
            level: it.level,
            rank: it.rank,
        })
    }

    /// For a cluster that has the Work.
    pub(super) fn rank_of(&self, name: &Name) -> Option<Ranked<'a>> {
        let (key, cluster) = self.fleet.clusters.get_key_value(&self.key.beside(name))?;
        Some(self.rank(Candidate { key, cluster }, true))
    }

    fn rank(&self, Candidate { key, cluster }: Candidate<'a>, runs_it: bool) -> Ranked<'a> {
        // After a restore, a cluster may run what the store has lost.
        let runs_it = runs_it || cluster.diverged_works.contains_key(&self.key.name);
        let spread_by = &self.work.placement().spread_by;
        let displaced = self.work.schedule.displaced.get(&key.name);
        let is_displaced = !self.is_afresh() && displaced.is_some_and(|it| !it.is_over);
        Ranked {
            name: &key.name,
            domain: Some(spread_by)
                .filter(|it| !it.is_empty())
                .and_then(|it| cluster.meta.labels.get(it)),
            level: tier_of(self.work, cluster) + if is_displaced { DISPLACED_LEVEL } else { 0 },
            rank: hash(self.seed, &key.name) >> 1 | u64::from(!runs_it) << 63,
        }
    }

    /// None unless the cluster has the Work, and is to keep it.
    pub(super) fn holding(&self, cluster: &Name) -> Option<&'a Assignment> {
        self.fleet
            .assignment(self.key, cluster)
            .map(|it| &**it)
            .filter(|it| !it.is_leaving())
    }

    pub(crate) fn is_up(&self, cluster: &Name) -> bool {
        self.fleet.connectivity(&self.key.beside(cluster)) == Connectivity::Up
    }

    /// Whether no freeze, pin or closed window keeps a change from the cluster.
    pub(super) fn is_open(&self, cluster: &Name) -> bool {
        let at = AssignmentKey::new(self.key, cluster);
        Barrier::at(self.fleet, &at, self.work, self.now)
            .to_change(false)
            .is_none()
            && !self.is_kept_as_it_is(cluster)
    }

    /// Whether somebody has frozen or pinned the Work there. A closed window only delays its removal.
    pub(super) fn is_kept_as_it_is(&self, cluster: &Name) -> bool {
        let at = AssignmentKey::new(self.key, cluster);
        self.holding(cluster).is_some_and(|assignment| {
            let holds = holds_on_assignment(self.fleet, &at, assignment, self.now);
            holds
                .iter()
                .any(|hold| !matches!(hold, Hold::Window { .. }))
        })
    }

    /// Whether anything may be taken from one cluster, and given to another.
    pub(super) fn may_move(&self) -> bool {
        !self.work.spec.suspend
            && self
                .fleet
                .state_counts(self.key)
                .of(AssignmentState::Diverged)
                == 0
    }

    /// What a cluster has of any workload: its portion of one that is divided, and else all or none.
    pub(super) fn part(&self, cluster: &Name, workload: &Workload) -> Portion {
        if self.divides(workload) {
            self.portion(cluster, workload)
        } else {
            Portion::of(self.holding(cluster).map_or(0, |_| workload.replicas))
        }
    }

    /// What a cluster has of a divided workload, once any move from it has ended.
    pub(super) fn portion(&self, cluster: &Name, workload: &Workload) -> Portion {
        let Some(assignment) = self.holding(cluster) else {
            return Portion::default();
        };
        if let Some(allotment) = &assignment.allotment {
            let own = allotment.portion(self.revision, self.work.schedule.revision, &workload.key);
            if let Some(portion) = allotment.shrinks_to.get(&workload.key).copied().or(own) {
                return portion;
            }
        }
        // Until now it had a share by weight alone, or all the replicas.
        let shares = assignment.shares.as_deref();
        let share = shares.and_then(|it| {
            it.get_key_value(&workload.replicas)
                .or_else(|| it.last_key_value())
        });
        let (total, share) = share.map_or((1, 1), |(total, share)| (*total.max(&1), *share));
        Portion::of((u64::from(workload.replicas) * u64::from(share)).div_ceil(total.into()) as u32)
    }

    /// Whether a cluster that lacks the Work has room for all of it that is not divided. None if it has
    /// yet to be asked.
    pub(super) fn takes_whole_part(&self, knowledge: &Knowledge, cluster: &Name) -> Option<bool> {
        let estimate = knowledge.estimates.get(cluster)?;
        let Some((estimate, demand)) = estimate
            .as_ref()
            .ok()
            .zip(knowledge.demand(cluster, self.revision))
        else {
            return Some(false);
        };
        let mut whole = demand.workloads.iter().filter(|it| !self.divides(it));
        Some(whole.all(|it| {
            estimate
                .rooms
                .get(&it.key)
                .is_none_or(|room| room.fits >= it.replicas)
        }))
    }

    pub(super) fn divides(&self, workload: &Workload) -> bool {
        workload.is_divisible && self.work.divides_replicas()
    }
}
