//! A plan, and a plan in the making.

use std::{collections::BTreeMap, time::Duration};

use towline_common::model::names::Name;

use super::situation::{Scope, Situation};
use crate::fleet::records::{Allotment, Key, Schedule, Work};

/// What the scheduler has decided for one Work.
#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    pub(crate) key: Key,
    pub(super) basis: Basis,
    pub(super) schedule: Schedule,
    /// Only the clusters on which something changes.
    pub(super) changes: BTreeMap<Name, Member>,
    /// Each is a reason and a message.
    pub(super) events: Vec<(&'static str, String)>,
    /// Nothing of it need be stored.
    pub(crate) is_idle: bool,
    /// The goal revision is not to be delivered, so the one that runs needs a plan of its own.
    pub(crate) is_held_back: bool,
    /// Set while a timer runs: how soon to look again.
    pub(crate) next_look: Option<Duration>,
    /// A change of room, or the end of a hold, could change the plan. No commit tells of those.
    pub(crate) is_waiting: bool,
}

/// What must not have changed since a plan was made.
#[derive(Clone, PartialEq)]
pub(super) struct Basis {
    version: u64,
    revision: u32,
    due: Option<u64>,
    decided: u64,
}

impl Basis {
    pub(super) fn of(work: &Work) -> Self {
        Self {
            version: work.meta.version,
            revision: work.goal_revision().number,
            due: work.schedule.due,
            decided: work.schedule.decided,
        }
    }
}

/// A cluster that has the Work, or is to get it.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Member {
    pub(super) allotment: Allotment,
    pub(super) is_new: bool,
    pub(super) leaves: bool,
    /// By workload, the pods that it gets beyond those it had.
    pub(super) gains: BTreeMap<String, u32>,
    /// The sequence of the estimate that the gains rest on, if any does.
    pub(super) asked_at: Option<u64>,
}

impl Member {
    pub(super) fn takes_more(&self) -> bool {
        self.is_new || !self.gains.is_empty()
    }
}

impl Plan {
    /// The clusters on which something changes.
    pub(crate) fn clusters(&self) -> impl Iterator<Item = &Name> {
        self.changes.keys()
    }
}

#[derive(Clone)]
pub(super) struct Sketch {
    pub(super) members: BTreeMap<Name, Member>,
    pub(super) schedule: Schedule,
    pub(super) events: Vec<(&'static str, String)>,
    pub(super) is_waiting: bool,
    next_look: Option<Duration>,
}

impl Sketch {
    pub(super) fn of(situation: &Situation<'_>) -> Self {
        let mut members = BTreeMap::new();
        if !matches!(situation.scope, Scope::Only(_)) {
            for (at, assignment) in situation
                .fleet
                .work_assignments(situation.key)
                .filter(|(_, it)| !it.is_leaving())
            {
                let allotment = assignment.allotment.as_deref().cloned().unwrap_or_default();
                members.insert(
                    at.cluster.name.clone(),
                    Member {
                        allotment,
                        ..Member::default()
                    },
                );
            }
        }
        let mut schedule = Schedule::clone(&situation.work.schedule);
        if situation.scope != Scope::Running {
            schedule.due = None;
            schedule.held_back = None;
            schedule.revision = situation.revision;
        }
        Self {
            members,
            schedule,
            events: Vec::new(),
            is_waiting: false,
            next_look: None,
        }
    }

    /// Those that are to have the Work.
    pub(super) fn staying(&self) -> impl Iterator<Item = &Name> {
        self.members
            .iter()
            .filter(|(_, it)| !it.leaves)
            .map(|(name, _)| name)
    }

    pub(super) fn member(&mut self, cluster: &Name) -> &mut Member {
        self.members
            .entry(cluster.clone())
            .or_insert_with(|| Member {
                is_new: true,
                ..Member::default()
            })
    }

    pub(super) fn look_again_in(&mut self, pause: Duration) {
        self.next_look = Some(self.next_look.map_or(pause, |sooner| sooner.min(pause)));
    }

    pub(super) fn finish(mut self, situation: &Situation<'_>) -> Plan {
        let old = &*situation.work.schedule;
        self.members.retain(|name, member| {
            let had = situation
                .holding(name)
                .and_then(|it| it.allotment.as_deref());
            member.is_new
                || member.leaves
                || had.map_or(member.allotment != Allotment::default(), |had| {
                    *had != member.allotment
                })
        });
        if let Some(shortfall) = &self.schedule.shortfall {
            self.is_waiting = true;
            if shortfall.has_prospects && old.shortfall.as_ref().is_none_or(|it| !it.has_prospects)
            {
                self.events
                    .push(("WorkLacksCapacity", shortfall.message.clone()));
            }
        }
        Plan {
            key: situation.key.clone(),
            basis: Basis::of(situation.work),
            is_idle: self.members.is_empty() && self.schedule == *old,
            is_held_back: self.schedule.held_back.is_some(),
            schedule: self.schedule,
            changes: self.members,
            events: self.events,
            next_look: self.next_look,
            is_waiting: self.is_waiting,
        }
    }
}
