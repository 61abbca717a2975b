//! Gives shares to the revisions, beside the goal, that a cluster runs or may go back to.

use towline_common::model::names::Name;

use super::parties::{Division, workloads_of};
use crate::{
    fleet::{
        schedule::{
            apportion::{Bidder, Method, grow, sum},
            bounds::{Scaler, share_out},
            knowledge::Needs,
            situation::Scope,
            sketch::Sketch,
        },
        work::revisions::revisions_in_use,
    },
    render::{Portion, Workload},
};

/// They keep their shares while those add up and no replica moves, so that a rollback changes nothing else.
pub(super) fn derive_other_revisions(
    division: &Division<'_>,
    sketch: &mut Sketch,
    has_moved: bool,
) -> Result<(), Needs> {
    let Division {
        situation,
        knowledge,
        ..
    } = division;
    let work = situation.work;
    let has_moved = has_moved || work.schedule.is_shrinking != sketch.schedule.is_shrinking;
    let mut in_use = revisions_in_use(situation.fleet, situation.key, &work.earlier);
    in_use.extend([work.latest.number, situation.revision]);
    in_use.extend(work.rollout.as_ref().and_then(|it| it.last_good));
    // A revision that is held back gets no shares.
    let is_held_back =
        |number: u32| situation.scope == Scope::Running && number > situation.revision;
    in_use.retain(|number| work.revision(*number).is_some() && !is_held_back(*number));
    let names: Vec<_> = sketch.staying().cloned().collect();
    for &revision in in_use.iter().filter(|it| **it != situation.revision) {
        let is_known = |name: &Name| {
            sketch.members[name]
                .allotment
                .portions
                .contains_key(&revision)
        };
        if !has_moved && work.schedule.due.is_none() && names.iter().all(is_known) {
            continue;
        }
        knowledge.need_demands(&names, revision)?;
        for (key, workload) in workloads_of(knowledge, names.iter(), revision) {
            let portions = derive(division, sketch, &names, workload, revision, has_moved);
            for (name, portion) in names.iter().zip(portions) {
                sketch
                    .member(name)
                    .allotment
                    .portions
                    .entry(revision)
                    .or_default()
                    .insert(key.into(), portion);
            }
        }
        for name in &names {
            let portions = sketch
                .member(name)
                .allotment
                .portions
                .entry(revision)
                .or_default();
            for key in knowledge
                .demand(name, revision)
                .iter()
                .flat_map(|it| &it.overridden)
            {
                portions.entry(key.clone()).or_default();
            }
        }
    }
    for name in &names {
        sketch
            .member(name)
            .allotment
            .portions
            .retain(|revision, _| in_use.contains(revision));
    }
    Ok(())
}

/// One workload of another revision than the goal, for each of `names`.
fn derive(
    division: &Division<'_>,
    sketch: &Sketch,
    names: &[Name],
    workload: &Workload,
    revision: u32,
    has_moved: bool,
) -> Vec<Portion> {
    let situation = division.situation;
    let of = |revision: u32| -> Vec<_> {
        let portion = |name: &Name| {
            sketch.members[name]
                .allotment
                .portions
                .get(&revision)?
                .get(&workload.key)
                .copied()
        };
        names
            .iter()
            .map(|name| portion(name).unwrap_or_default())
            .collect()
    };
    let mut portions = of(revision);
    let is_first = names.iter().all(|name| {
        !sketch.members[name]
            .allotment
            .portions
            .contains_key(&revision)
    });
    if is_first {
        // It is running with the shares that it had before the scheduler took the Work over.
        let had = |name| {
            situation
                .holding(name)
                .and_then(|it| it.shares.as_ref()?.get(&workload.replicas).copied())
        };
        portions = names
            .iter()
            .map(|name| Portion::of(had(name).unwrap_or_default()))
            .collect();
    }
    let goal = of(situation.revision);
    if has_moved || sum(portions.iter().map(|it| it.replicas)) != workload.replicas {
        let same = division.workloads.get(&*workload.key);
        if same.is_some_and(|it| {
            it.replicas == workload.replicas && it.autoscaler == workload.autoscaler
        }) {
            return goal;
        }
        let has_pods = goal.iter().any(|it| it.replicas > 0);
        let bidder = |(index, name): (usize, &Name)| Bidder {
            weight: if has_pods { goal[index].replicas } else { 1 },
            rank: index as u64,
            cap: if division.runs(name, &workload.key, revision) {
                u32::MAX
            } else {
                0
            },
            ..Bidder::default()
        };
        let mut bidders: Vec<_> = names.iter().enumerate().map(bidder).collect();
        grow(Method::Proportional, &mut bidders, workload.replicas);
        portions = bidders.iter().map(|it| Portion::of(it.share)).collect();
    }
    let Some(autoscaler) = &workload.autoscaler else {
        return portions;
    };
    let scaler = |(index, portion): (usize, &Portion)| Scaler {
        portion: *portion,
        weight: portion.pods(),
        rank: index as u64,
        ..Scaler::default()
    };
    let mut scalers: Vec<_> = portions.iter().enumerate().map(scaler).collect();
    if sum(portions.iter().map(|it| it.max)) != autoscaler.max {
        share_out(autoscaler, &mut scalers);
    }
    scalers.iter().map(|it| it.portion).collect()
}
