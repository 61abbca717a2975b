//! The clusters that have lost some of a Work: when they may get more, and when they get it back.

use std::{collections::BTreeMap, time::Duration};

use towline_common::model::{clock::parse_duration, names::Name};

use super::timers::{MAX_LOOK_INTERVAL, allowed_for, resumed, run_timer};
use super::{
    knowledge::{Knowledge, Needs},
    situation::Situation,
    sketch::Sketch,
};
use crate::fleet::{
    placement::filter::candidates_among,
    records::{Displacement, Timer, Trouble, Work},
};

/// A cluster that the Work did not run on gets none of it for at least this long.
const MIN_COOLING: Duration = Duration::from_mins(1);
const MAX_DOUBLINGS: u32 = 6;

/// After this long without trouble, a cluster's earlier ones no longer count.
const FORGIVEN_AFTER: Duration = Duration::from_hours(24);

fn doubled(time: Duration, displacement: &Displacement) -> Duration {
    time.saturating_mul(1 << displacement.times.saturating_sub(1).min(MAX_DOUBLINGS))
}

/// Whether it must have room before it gets back what it lost.
pub(super) fn return_needs_room(work: &Work, displacement: &Displacement) -> bool {
    work.asks_for_room() || displacement.trouble == Trouble::Unschedulable
}

/// Returns the first that is to have back what it lost.
pub(super) fn follow_displaced(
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
