//! Finds the clusters on which a Work has been in trouble for too long.

use std::collections::BTreeMap;

use towline_common::model::{names::Name, states::AssignmentState};

use super::displaced::follow_displaced;
use super::timers::{allowed_for, resumed, run_timer};
use super::{
    knowledge::{Knowledge, Needs},
    questions::given,
    situation::{Scope, Situation},
    sketch::Sketch,
};
use crate::fleet::{
    model::assignment_state::Connectivity,
    placement::failover::is_mostly_silent,
    records::{Assignment, AssignmentKey, Phase, Trouble, Work},
};

/// By workload: how many of its pods are on nodes, where the others find none, or are over a quota.
type Stuck = BTreeMap<String, u32>;

/// What is to move, if there is somewhere for it to go.
#[derive(Clone, Default)]
pub(super) struct Moves {
    /// Clusters that are to lose the whole Work.
    pub(super) failing: BTreeMap<Name, Trouble>,
    pub(super) stuck: BTreeMap<Name, Stuck>,
    /// A displaced cluster that has been well for long enough.
    pub(super) returning: Option<Name>,
}

pub(super) fn follow(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &mut Sketch,
) -> Result<Moves, Needs> {
    if situation.is_afresh() {
        sketch.schedule.displaced.clear();
        for member in sketch.members.values_mut() {
            member.allotment.borrowed.clear();
            member.allotment.stands_in = false;
        }
    }
    if !matches!(situation.scope, Scope::Whole | Scope::Running) {
        return Ok(Moves::default());
    }
    let mut moves = follow_members(situation, knowledge, sketch)?;
    spare_if_widespread(situation, sketch, &mut moves);
    let returning = follow_displaced(situation, knowledge, sketch)?;
    let is_calm = moves.failing.is_empty()
        && moves.stuck.is_empty()
        && !situation.fleet.is_moving(situation.key)
        && !sketch.schedule.is_shrinking
        && !situation.work.is_rolling_out();
    moves.returning = returning.filter(|_| is_calm);
    Ok(if situation.may_move() {
        moves
    } else {
        Moves::default()
    })
}

fn is_unhealthy(situation: &Situation<'_>, cluster: &Name, assignment: &Assignment) -> bool {
    use AssignmentState::{Degraded, Failed, Progressing};
    let state = situation
        .fleet
        .assignment_state(&AssignmentKey::new(situation.key, cluster), assignment);
    situation.is_up(cluster) && matches!(state, Progressing | Degraded | Failed)
}

/// None if the cluster has not said.
fn stuck_workloads(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    cluster: &Name,
) -> Option<Stuck> {
    let rooms = &knowledge.estimate(cluster)?.rooms;
    let mut stuck = BTreeMap::new();
    for workload in &knowledge.demand(cluster, situation.revision)?.workloads {
        let Some(room) = rooms.get(&workload.key) else {
            continue;
        };
        let is_autoscaled = workload.autoscaler.is_some();
        let lacks_pods = room.scheduled < given(situation, cluster, workload);
        let is_full = room.fits <= room.scheduled && !workload.is_job() && !is_autoscaled;
        if room.unschedulable > 0 && (lacks_pods || is_autoscaled) || lacks_pods && is_full {
            stuck.insert(workload.key.clone(), room.scheduled);
        }
    }
    Some(stuck)
}

fn follow_members(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &mut Sketch,
) -> Result<Moves, Needs> {
    let work = situation.work;
    let names: Vec<_> = sketch.members.keys().cloned().collect();
    let holdings = || {
        names
            .iter()
            .filter_map(|name| Some((name, situation.holding(name)?)))
    };
    if allowed_for(work, Trouble::Unschedulable).is_some() {
        let unhealthy = holdings().filter(|(name, it)| is_unhealthy(situation, name, it));
        knowledge.need_estimates(unhealthy.map(|(name, _)| name))?;
    }
    let mut moves = Moves::default();
    for (name, assignment) in holdings() {
        let stuck = stuck_workloads(situation, knowledge, name);
        let mut timers = std::mem::take(&mut sketch.member(name).allotment.troubles);
        if work.schedule.revision != situation.revision {
            timers.retain(|trouble, _| *trouble == Trouble::Silent);
        }
        for trouble in [Trouble::Silent, Trouble::Unschedulable, Trouble::Unhealthy] {
            let Some(allowed) = allowed_for(work, trouble) else {
                continue;
            };
            let has_it = has_trouble(situation, name, assignment, trouble, stuck.as_ref());
            // Pods can become unschedulable with no new report.
            sketch.is_waiting |=
                trouble == Trouble::Unschedulable && is_unhealthy(situation, name, assignment);
            let timer = match (has_it, timers.remove(&trouble)) {
                (Some(false), _) | (None, None) => continue,
                (None, Some(paused)) => paused,
                (Some(true), old) => {
                    let mut timer = resumed(
                        situation,
                        name,
                        old.unwrap_or_default(),
                        trouble != Trouble::Silent,
                    );
                    if run_timer(situation, sketch, &mut timer, allowed)
                        && !situation.is_kept_as_it_is(name)
                    {
                        add_move(
                            situation,
                            &mut moves,
                            (name, assignment),
                            trouble,
                            stuck.as_ref(),
                        );
                    }
                    timer
                }
            };
            sketch
                .member(name)
                .allotment
                .troubles
                .insert(trouble, timer);
        }
    }
    Ok(moves)
}

/// None while the cluster cannot say: it is away, or has yet to answer a new share.
fn has_trouble(
    situation: &Situation<'_>,
    cluster: &Name,
    assignment: &Assignment,
    trouble: Trouble,
    stuck: Option<&Stuck>,
) -> Option<bool> {
    if trouble == Trouble::Silent {
        return Some(
            situation.fleet.connectivity(&situation.key.beside(cluster)) == Connectivity::Silent,
        );
    }
    if is_unhealthy(situation, cluster, assignment) {
        return if trouble == Trouble::Unhealthy {
            Some(true)
        } else {
            stuck.map(|it| !it.is_empty())
        };
    }
    let has_answered =
        situation.is_up(cluster) && assignment.has_content() && assignment.valid_answer().is_some();
    has_answered.then_some(false)
}

fn add_move(
    situation: &Situation<'_>,
    moves: &mut Moves,
    (cluster, assignment): (&Name, &Assignment),
    trouble: Trouble,
    stuck: Option<&Stuck>,
) {
    let work = situation.work;
    if trouble != Trouble::Silent && is_on_trial(work, assignment) {
        return;
    }
    if trouble == Trouble::Unschedulable && work.divides_replicas() {
        if situation.is_open(cluster) {
            moves
                .stuck
                .insert(cluster.clone(), stuck.cloned().unwrap_or_default());
        }
    } else {
        moves.failing.entry(cluster.clone()).or_insert(trouble);
    }
}

/// Its rollout is to judge the revision by how it does there.
fn is_on_trial(work: &Work, assignment: &Assignment) -> bool {
    !matches!(work.phase(), None | Some(Phase::Completed))
        && assignment.revision() == Some(work.latest.number)
}

/// What most clusters have is the revision's fault, or the broker's, and would only spread.
fn spare_if_widespread(situation: &Situation<'_>, sketch: &Sketch, moves: &mut Moves) {
    let Situation {
        fleet, key, work, ..
    } = *situation;
    let has = |moves: &Moves, trouble| moves.failing.values().any(|it| *it == trouble);
    let has_pods = |name: &Name| {
        let portions = sketch.members[name]
            .allotment
            .portions
            .get(&work.schedule.revision);
        portions.is_none_or(|it| it.is_empty() || it.values().any(|portion| portion.pods() > 0))
    };
    if has(moves, Trouble::Unhealthy) {
        let mut copies = 0;
        let mut unhealthy = 0;
        for (at, assignment) in fleet.work_assignments(key) {
            let name = &at.cluster.name;
            if assignment.retained || !assignment.is_leaving() && has_pods(name) {
                copies += 1;
                unhealthy += u32::from(
                    situation.is_up(name)
                        && assignment.valid_answer().is_some()
                        && !assignment.is_healthy(),
                );
            }
        }
        // A revision that has been Healthy is not at fault for its only copy.
        let is_proven_alone = copies == 1 && work.goal_revision().has_completed();
        if unhealthy * 2 > copies && !is_proven_alone {
            moves
                .failing
                .retain(|_, trouble| *trouble != Trouble::Unhealthy);
        }
    }
    let runs_nowhere = || {
        work.divides_replicas()
            && !sketch
                .staying()
                .any(|name| situation.is_up(name) && has_pods(name))
    };
    if has(moves, Trouble::Silent) && is_mostly_silent(fleet, &key.workspace) && !runs_nowhere() {
        moves
            .failing
            .retain(|_, trouble| *trouble != Trouble::Silent);
    }
    moves
        .stuck
        .retain(|name, _| !moves.failing.contains_key(name));
}
