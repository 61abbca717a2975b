//! Runs a Work's timers, and finds the clusters that are to lose it, or to have it back.

use std::{collections::BTreeMap, time::Duration};

use towline_common::model::{clock::parse_duration, names::Name, states::AssignmentState};

use super::{
    knowledge::{Knowledge, Needs},
    questions::given,
    situation::{Scope, Situation},
    sketch::Sketch,
};
use crate::fleet::{
    model::assignment_state::Connectivity,
    placement::{failover::is_mostly_silent, filter::candidates_among},
    records::{Assignment, AssignmentKey, Displacement, Phase, Timer, Trouble, Work},
};

/// A timer is looked at, and its count is stored, about this many times as it runs.
const STEPS: u32 = 10;
const MIN_LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(10);
const MIN_STORE_INTERVAL: Duration = Duration::from_secs(5);

/// A cluster that the Work did not run on gets none of it for at least this long.
const MIN_COOLING: Duration = Duration::from_mins(1);
const MAX_DOUBLINGS: u32 = 6;

/// After this long without trouble, a cluster's earlier ones no longer count.
const FORGIVEN_AFTER: Duration = Duration::from_hours(24);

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

fn allowed_for(work: &Work, trouble: Trouble) -> Option<Duration> {
    let placement = work.placement();
    parse_duration(match trouble {
        Trouble::Silent => &placement.failover_after,
        Trouble::Unschedulable => &placement.reschedule_after,
        Trouble::Unhealthy => &placement.failover_unhealthy_after,
    })
    .ok()
}

/// Lets a timer run, and returns whether it has run out.
pub(super) fn run_timer(
    situation: &Situation<'_>,
    sketch: &mut Sketch,
    timer: &mut Timer,
    allowed: Duration,
) -> bool {
    let stopwatch = &situation.stopwatch;
    let unstored = if timer.since == 0 {
        Duration::ZERO
    } else {
        stopwatch.since(timer.since)
    };
    let elapsed = Duration::from_millis(timer.counted_millis) + unstored;
    if elapsed < allowed && unstored >= (allowed / STEPS).max(MIN_STORE_INTERVAL) {
        *timer = Timer {
            since: 0,
            counted_millis: elapsed.as_millis() as u64,
        };
    }
    let has_run_out = elapsed >= allowed && stopwatch.has_heard_enough(allowed);
    if has_run_out {
        sketch.is_waiting = true;
    } else {
        let pause = (allowed / STEPS).min(allowed.saturating_sub(elapsed));
        sketch.look_again_in(pause.clamp(MIN_LOOK_INTERVAL, MAX_LOOK_INTERVAL));
    }
    has_run_out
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

/// After the cluster has been away, a timer starts again, or goes on from its stored count.
fn resumed(situation: &Situation<'_>, cluster: &Name, timer: Timer, keeps_count: bool) -> Timer {
    let agent = situation.fleet.agent(&situation.key.beside(cluster));
    match agent.is_some_and(|agent| agent.silent_since > timer.since) {
        false => timer,
        true if keeps_count => Timer { since: 0, ..timer },
        true => Timer::default(),
    }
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

fn doubled(time: Duration, displacement: &Displacement) -> Duration {
    time.saturating_mul(1 << displacement.times.saturating_sub(1).min(MAX_DOUBLINGS))
}

/// Whether it must have room before it gets back what it lost.
pub(super) fn return_needs_room(work: &Work, displacement: &Displacement) -> bool {
    work.asks_for_room() || displacement.trouble == Trouble::Unschedulable
}

/// Returns the first that is to have back what it lost.
fn follow_displaced(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &mut Sketch,
) -> Result<Option<Name>, Needs> {
    let Situation {
        fleet, key, work, ..
    } = *situation;
    let fail_back_after = parse_duration(&work.placement().fail_back_after).ok();
    let mut displaced = std::mem::take(&mut sketch.schedule.displaced);
    displaced.retain(|name, _| fleet.clusters.contains_key(&key.beside(name)));
    let may_return = |name: &Name, it: &Displacement| {
        let is_allowed = candidates_among(fleet, key, work, [name.clone()].into_iter())
            .next()
            .is_some();
        fail_back_after.is_some()
            && !it.is_over
            && !it.stood_in
            && is_allowed
            && situation.is_up(name)
    };
    let to_ask = displaced
        .iter()
        .filter(|(name, it)| may_return(name, it) && return_needs_room(work, it));
    knowledge.need_estimates(to_ask.map(|(name, _)| name))?;

    let mut returning = None;
    for (name, mut displacement) in displaced {
        let cooling = match displacement.is_over {
            true => FORGIVEN_AFTER,
            false => doubled(
                allowed_for(work, displacement.trouble)
                    .unwrap_or_default()
                    .max(MIN_COOLING),
                &displacement,
            ),
        };
        displacement
            .cooling
            .take_if(|timer| run_timer(situation, sketch, timer, cooling));
        let may_return = may_return(&name, &displacement);
        sketch.is_waiting |= may_return;
        let is_well = may_return
            && (!return_needs_room(work, &displacement)
                || has_room_again(situation, knowledge, &name, &displacement));
        // A restart of the broker is no fault of the cluster's.
        let is_excused = situation.stopwatch.agents_may_be_reconnecting();
        let well = displacement.well.take();
        if is_excused && !is_well && knowledge.estimate(&name).is_none() {
            displacement.well = well;
            sketch.look_again_in(MAX_LOOK_INTERVAL);
        }
        if let Some(after) = fail_back_after.filter(|_| is_well) {
            let mut timer = resumed(situation, &name, well.unwrap_or_default(), is_excused);
            if run_timer(situation, sketch, &mut timer, doubled(after, &displacement))
                && situation.is_open(&name)
            {
                returning.get_or_insert(name.clone());
            }
            displacement.well = Some(timer);
        }
        if !displacement.is_over || displacement.cooling.is_some() {
            sketch.schedule.displaced.insert(name, displacement);
        }
    }
    Ok(returning)
}

fn has_room_again(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    cluster: &Name,
    displacement: &Displacement,
) -> bool {
    let has_more_room = |key: &String| {
        let workload = knowledge
            .demand(cluster, situation.revision)
            .and_then(|it| it.workload(key));
        let room = workload.zip(knowledge.room(cluster, key));
        room.is_none_or(|(workload, room)| {
            room.unschedulable == 0 && room.fits > situation.portion(cluster, workload).replicas
        })
    };
    situation.takes_whole_part(knowledge, cluster) == Some(true)
        && (displacement.lost.is_empty() || displacement.lost.keys().any(has_more_room))
}

/// Whether the cluster is to get nothing more for now.
pub(super) fn is_cooling(situation: &Situation<'_>, sketch: &Sketch, cluster: &Name) -> bool {
    let displacement = sketch
        .schedule
        .displaced
        .get(cluster)
        .filter(|it| !it.is_over);
    displacement.is_some_and(|it| it.cooling.is_some() || !situation.is_up(cluster))
}

/// Notes that `cluster` has lost the Work, or these replicas of it.
pub(super) fn displace(
    sketch: &mut Sketch,
    cluster: &Name,
    trouble: Trouble,
    lost: BTreeMap<String, u32>,
) {
    let allotment = &mut sketch.member(cluster).allotment;
    allotment.troubles.remove(&trouble);
    let stood_in = allotment.stands_in && lost.is_empty();
    let old = sketch.schedule.displaced.remove(cluster);
    let mut displacement = Displacement {
        stood_in,
        cooling: (trouble != Trouble::Silent).then(Timer::default),
        ..Displacement::new(trouble)
    };
    if let Some(old) = old {
        // Replicas that go on leaving are one displacement.
        displacement.times = old.times + u32::from(old.is_over || old.cooling.is_none());
        displacement.lost = old.lost;
    }
    for (workload, replicas) in lost {
        let owed = displacement.lost.entry(workload).or_default();
        *owed = owed.saturating_add(replicas);
    }
    sketch
        .schedule
        .displaced
        .insert(cluster.clone(), displacement);
}

pub(super) fn end_displacement(sketch: &mut Sketch, cluster: &Name) {
    if let Some(it) = sketch
        .schedule
        .displaced
        .get_mut(cluster)
        .filter(|it| !it.is_over)
    {
        *it = Displacement {
            times: it.times,
            cooling: Some(Timer::default()),
            is_over: true,
            ..Displacement::new(it.trouble)
        };
    }
}
