//! Gives each party its share of the autoscalers' bounds, by the load that it has reported.

use std::time::Duration;

use towline_common::model::{
    manifest::ObjectId,
    names::Name,
    states::{AT_MAXIMUM, DivideBy},
    text::list_some,
};

use super::{
    moving::{Outcome, Share},
    parties::{Division, Party, Role},
};
use crate::{
    fleet::{
        records::Timer,
        schedule::{
            bounds::{Load, Scaler, draw, even_out, share_out},
            knowledge::{Needs, capacity},
            situation::DISPLACED_LEVEL,
            sketch::Sketch,
            timers::run_timer,
        },
    },
    render::{Portion, Workload},
};

/// As long as an autoscaler itself waits before it scales down.
const EVEN_OUT_AFTER: Duration = Duration::from_mins(5);

pub(super) fn add_bounds(
    division: &Division<'_>,
    outcome: &mut Outcome,
    sketch: &mut Sketch,
) -> Result<(), Needs> {
    let situation = division.situation;
    let mut last_draw = sketch.schedule.last_draw.take();
    last_draw.take_if(|timer| run_timer(situation, sketch, timer, EVEN_OUT_AFTER));
    for (key, workload) in &division.workloads {
        let Some(shares) = outcome.shares.get_mut(*key) else {
            continue;
        };
        let Some(autoscaler) = &workload.autoscaler else {
            shares
                .iter_mut()
                .for_each(|it| it.new = Portion::of(it.new.replicas));
            continue;
        };
        let scaler = |(party, share)| scaler(division, party, share, workload);
        let mut scalers: Vec<_> = division.parties.iter().zip(&*shares).map(scaler).collect();
        share_out(autoscaler, &mut scalers);
        let is_settled = scalers
            .iter()
            .zip(&*shares)
            .all(|(new, share)| new.portion == share.old);
        if is_settled && scalers.len() > 1 && situation.may_move() && !sketch.schedule.is_shrinking
        {
            add_loads(division, workload, &mut scalers, sketch)?;
            if draw(&mut scalers) > 0 {
                last_draw = Some(Timer::default());
                let gainers = division
                    .parties
                    .iter()
                    .zip(&scalers)
                    .zip(&*shares)
                    .filter(|((_, it), share)| it.portion.max > share.old.max);
                let raised = gainers.map(|((party, it), _)| {
                    format!("{} on {}", it.portion.max, party.cluster.name)
                });
                sketch.events.push((
                    "AutoscalerBoundsMoved",
                    format!("{key} may scale to {}", list_some(raised)),
                ));
            } else if last_draw.is_none() && !scalers.iter().any(wants_more) {
                even_out(autoscaler, &mut scalers);
            }
        }
        for (share, scaler) in shares.iter_mut().zip(scalers) {
            share.new = scaler.portion;
        }
    }
    sketch.schedule.last_draw = last_draw;
    Ok(())
}

fn wants_more(scaler: &Scaler) -> bool {
    scaler.load.is_some_and(|load| load.wants_more)
}

fn scaler(
    division: &Division<'_>,
    party: &Party<'_>,
    share: &Share,
    workload: &Workload,
) -> Scaler {
    let name = party.cluster.name;
    let stuck_at = division
        .moves
        .stuck
        .get(name)
        .and_then(|it| it.get(&workload.key))
        .copied();
    let is_displaced = party.cluster.level >= DISPLACED_LEVEL && !division.is_returning(name)
        || stuck_at.is_some();
    let has_room = !division.needs_room
        || share.old.max > 0
        || division
            .knowledge
            .room(name, &workload.key)
            .is_some_and(|it| it.fits > 0);
    let takes_part = matches!(party.role, Role::Member | Role::Joining)
        && !is_displaced
        && has_room
        && division.runs(name, &workload.key, division.situation.revision);
    Scaler {
        portion: share.new,
        weight: match division.by {
            DivideBy::Weights if takes_part => party.weight,
            _ => share.new.replicas,
        },
        rank: party.cluster.rank,
        has_gained: share.new.replicas > share.old.replicas,
        room: stuck_at,
        load: None,
    }
}

/// Where the Work goes by room, reschedules or has lacked room, a maximum rises only as far as there is room.
fn add_loads(
    division: &Division<'_>,
    workload: &Workload,
    scalers: &mut [Scaler],
    sketch: &mut Sketch,
) -> Result<(), Needs> {
    let Division {
        situation,
        knowledge,
        parties,
        ..
    } = division;
    let is_current = |party: &Party<'_>| {
        let name = party.cluster.name;
        let assignment = situation
            .holding(name)
            .filter(|it| it.has_content() && it.valid_answer().is_some());
        party.is_open && situation.is_up(name) && assignment.is_some_and(|it| it.withheld.is_none())
    };
    knowledge.need_objects(
        parties
            .iter()
            .filter(|it| is_current(it))
            .map(|it| it.cluster.name),
    )?;
    let reschedules = !situation.work.placement().reschedule_after.is_empty();
    let mut limited = Vec::new();
    for (party, scaler) in parties.iter().zip(scalers) {
        let name = party.cluster.name;
        scaler.load =
            load_of(division, name, workload, scaler.portion.max).filter(|_| is_current(party));
        let is_displaced = party.cluster.level >= DISPLACED_LEVEL;
        sketch.is_waiting |= wants_more(scaler);
        if wants_more(scaler) && (division.needs_room || is_displaced || reschedules) {
            limited.push((name, scaler));
        } else if is_displaced {
            scaler.room = Some(scaler.portion.max);
        }
    }
    knowledge.need_estimates(limited.iter().map(|(name, _)| *name))?;
    for (name, scaler) in limited {
        scaler.room = Some(knowledge.room(name, &workload.key).map_or(0, capacity));
    }
    Ok(())
}

fn load_of(division: &Division<'_>, cluster: &Name, workload: &Workload, max: u32) -> Option<Load> {
    let own = division
        .knowledge
        .demand(cluster, division.situation.revision)?
        .workload(&workload.key)?;
    let objects = division.knowledge.objects.get(cluster)?;
    let status = |id: &ObjectId| {
        objects
            .iter()
            .find(|it| (&it.kind, &it.namespace, &it.name) == (&id.kind, &id.namespace, &id.name))
    };
    let is_limited = status(&own.autoscaler.as_ref()?.id)?.reason == AT_MAXIMUM;
    // A custom kind reports no replicas, and so is taken to use all that it may.
    let replicas = status(&own.id)?.replicas.map_or(max, |it| it.desired);
    Some(Load {
        replicas,
        wants_more: is_limited && replicas >= max,
    })
}
