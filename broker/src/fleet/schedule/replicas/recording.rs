//! Puts the outcome of a division in the plan.

use std::collections::BTreeMap;

use towline_common::model::{
    names::Name,
    states::DivideBy,
    text::{count, list_some},
};

use super::other_revisions::derive_other_revisions;
use super::{
    moving::{Outcome, Share},
    parties::{Division, Party, Role},
};
use crate::{
    fleet::{
        records::Trouble,
        schedule::{
            apportion::sum,
            displaced::{displace, end_displacement},
            knowledge::Needs,
            shortfall::{describe_pods, shortfall},
            situation::Scope,
            sketch::{Member, Sketch},
        },
    },
    render::Portions,
};

pub(super) fn record(
    division: &Division<'_>,
    outcome: &Outcome,
    sketch: &mut Sketch,
) -> Result<(), Needs> {
    let situation = division.situation;
    let last = situation.work.schedule.revision;
    let has_moved =
        last == situation.revision && outcome.shares.values().flatten().any(|it| it.new != it.old);
    for (index, party) in division.parties.iter().enumerate() {
        let is_empty = outcome.replicas_of(index) == 0;
        if leaves(division, outcome, party, is_empty) {
            sketch.member(party.cluster.name).leaves = true;
        } else if party.role != Role::Offered || !is_empty {
            record_party(division, outcome, index, sketch);
        }
    }
    record_moves(division, outcome, sketch);
    if situation.scope != Scope::Running {
        note_shortfall(division, outcome, sketch);
    }
    end_shrinking(division, sketch);
    derive_other_revisions(division, sketch, has_moved)
}

/// Whether the cluster runs pods of a workload that the revision drops, and has yet to be given that.
fn loses_a_workload(division: &Division<'_>, party: &Party<'_>) -> bool {
    let situation = division.situation;
    let last = situation.work.schedule.revision;
    let mut running = party.old.portions.get(&last).into_iter().flatten();
    last < situation.revision
        && !division.workloads.is_empty()
        && running
            .any(|(key, portion)| portion.pods() > 0 && !division.workloads.contains_key(&**key))
}

/// The shares of the workloads that the revision brings.
fn new_workloads<'a>(
    division: &'a Division<'_>,
    outcome: &'a Outcome,
) -> impl Iterator<Item = (&'a String, &'a Vec<Share>)> {
    let last = division.situation.work.schedule.revision;
    let has = move |party: &Party<'_>, key: &String| {
        party
            .old
            .portions
            .get(&last)
            .is_some_and(|it| it.contains_key(key))
    };
    outcome
        .shares
        .iter()
        .filter(move |(key, _)| !division.parties.iter().any(|party| has(party, key)))
}

/// A new workload may be the successor of one that its revision prunes, so all of it must fit. If it
/// does not, the plan says that and nothing else.
pub(super) fn holds_back(division: &Division<'_>, outcome: &Outcome, sketch: &mut Sketch) -> bool {
    let is_short =
        new_workloads(division, outcome).any(|(key, _)| outcome.missing.contains_key(key));
    if !is_short
        || !division
            .parties
            .iter()
            .any(|it| loses_a_workload(division, it))
    {
        return false;
    }
    *sketch = Sketch::of(division.situation);
    sketch.schedule.revision = division.situation.work.schedule.revision;
    note_shortfall(division, outcome, sketch);
    sketch.schedule.held_back = Some(division.situation.revision);
    true
}

/// One that is only scaled to nothing stays, with its volumes and its Services.
fn leaves(division: &Division<'_>, outcome: &Outcome, party: &Party<'_>, is_empty: bool) -> bool {
    let situation = division.situation;
    let is_wanted_anyway =
        situation.work.goes_everywhere() || situation.work.placement().count.is_some();
    let is_relieved =
        situation.is_afresh() || division.moves.returning.is_some() && party.old.stands_in;
    let is_spare =
        party.role == Role::Member && is_empty && party.is_open && !is_wanted_anyway && is_relieved;
    party.role == Role::Leaving
        || is_spare
            && outcome
                .shares
                .values()
                .flatten()
                .any(|it| it.new.replicas > 0)
}

fn record_party(division: &Division<'_>, outcome: &Outcome, index: usize, sketch: &mut Sketch) {
    let Division {
        situation,
        knowledge,
        ..
    } = division;
    let party = &division.parties[index];
    let name = party.cluster.name;
    let last = situation.work.schedule.revision;
    let demand = knowledge.demand(name, situation.revision);
    let member = sketch.member(name);
    let mut portions = Portions::new();
    member.allotment.shrinks_to.clear();
    member.allotment.borrowed.clear();
    for (key, shares) in &outcome.shares {
        let share = shares[index];
        let running = party
            .old
            .portion(situation.revision, last, key)
            .unwrap_or(share.old);
        let lingers = outcome.is_gradual || party.old.shrinks_to.contains_key(key);
        let has_the_same_form =
            (running.max > 0) == division.workloads[&**key].autoscaler.is_some();
        if lingers
            && has_the_same_form
            && share.new.replicas < running.replicas
            && !division.moves.stuck.contains_key(name)
        {
            portions.insert(key.clone(), running);
            member.allotment.shrinks_to.insert(key.clone(), share.new);
        } else {
            portions.insert(key.clone(), share.new);
        }
        if share.new.replicas > running.replicas || share.new.pods() > 0 && running.pods() == 0 {
            member.gains.insert(
                key.clone(),
                share.new.pods().saturating_sub(running.pods()).max(1),
            );
        }
        if share.borrowed > 0 {
            member
                .allotment
                .borrowed
                .insert(key.clone(), share.borrowed);
        }
    }
    match demand {
        Some(demand) => {
            for key in demand
                .overridden
                .iter()
                .chain(demand.divisible().map(|it| &it.key))
            {
                portions.entry(key.clone()).or_default();
            }
        }
        // With what it had, the renderer gets as far as saying why it cannot be rendered.
        None if portions.is_empty() => {
            portions = party.old.portions.get(&last).cloned().unwrap_or_default()
        }
        None => {}
    }
    member
        .allotment
        .portions
        .insert(situation.revision, portions);
    member.asked_at = knowledge.estimate(name).map(|it| it.sequence);
    if party.is_new() {
        let whole = demand
            .iter()
            .flat_map(|it| &it.workloads)
            .filter(|it| !it.is_divisible);
        member
            .gains
            .extend(whole.map(|it| (it.key.clone(), it.replicas)));
        member.allotment.stands_in = !member.allotment.borrowed.is_empty()
            && (party.role == Role::Offered || situation.work.placement().count.is_some());
    }
    // With none of the successors, it would prune at once, and so it waits for those that have them.
    let mut brought = new_workloads(division, outcome).peekable();
    if brought.peek().is_some()
        && loses_a_workload(division, party)
        && brought.all(|(_, shares)| shares[index].new.pods() == 0)
    {
        member.allotment.deferred = Some(situation.revision);
    }
    let can_change = party.is_open && (!division.needs_room || situation.is_up(name));
    let is_first = last == 0 && party.is_new() || party.role == Role::Offered;
    let keeps_what_it_has =
        party.old.weight.is_none() && situation.work.asks_for_room() && !party.is_new();
    if outcome.is_reweighed && can_change
        || is_first
        || keeps_what_it_has
        || division.by != DivideBy::Weights
    {
        member.allotment.weight = Some(party.weight);
    }
    sketch.is_waiting |= member.allotment.weight != Some(party.weight) || demand.is_none();
}

fn record_moves(division: &Division<'_>, outcome: &Outcome, sketch: &mut Sketch) {
    let gainers = sketch.members.iter().filter(|(_, it)| it.takes_more());
    let gainers = list_some(gainers.map(|(name, _)| name));
    let to = if gainers.is_empty() {
        String::new()
    } else {
        format!(" to {gainers}")
    };
    let events_before = sketch.events.len();
    for (index, party) in division.parties.iter().enumerate() {
        let name = party.cluster.name;
        let moved = outcome
            .shares
            .iter()
            .map(|(key, shares)| (key.clone(), shares[index].displaced));
        let moved: BTreeMap<_, _> = moved.filter(|(_, replicas)| *replicas > 0).collect();
        let replicas = count(sum(moved.values().copied()), "replica");
        if let Some(trouble) = division.moves.failing.get(name) {
            displace(sketch, name, *trouble, own_part(party, moved));
            sketch.events.push((
                "WorkFailedOver",
                format!("{replicas} from {name}{to}, as {trouble}"),
            ));
        } else if division.moves.stuck.contains_key(name) && !moved.is_empty() {
            displace(sketch, name, Trouble::Unschedulable, own_part(party, moved));
            sketch.events.push((
                "ReplicasRescheduled",
                format!("{replicas} from {name}{to}, as they stayed unschedulable"),
            ));
        } else if division.is_returning(name) {
            if !moved.is_empty() || party.is_new() {
                sketch
                    .events
                    .push(("WorkFailedBack", format!("{replicas} to {name}")));
            }
            settle_debt(sketch, name, &moved);
        } else if party.is_new() && sketch.members.contains_key(name) {
            end_displacement(sketch, name);
        }
    }
    if sketch.events.len() == events_before
        && !gainers.is_empty()
        && !division.situation.is_afresh()
    {
        sketch
            .events
            .push(("WorkScheduled", format!("replicas go to {gainers}")));
    }
    // A cluster that cannot take the Work yet may come to.
    let takes_all = division.situation.work.goes_everywhere();
    let is_left_out = |name: &Name| {
        !sketch.members.contains_key(name) && !sketch.schedule.displaced.contains_key(name)
    };
    sketch.is_waiting |= takes_all
        && division
            .situation
            .ranked()
            .any(|it| is_left_out(it.name) && division.situation.is_up(it.name));
}

/// What a cluster only ran in place of another is owed to that one.
fn own_part(party: &Party<'_>, mut moved: BTreeMap<String, u32>) -> BTreeMap<String, u32> {
    for (key, replicas) in &mut moved {
        *replicas =
            replicas.saturating_sub(party.old.borrowed.get(key).copied().unwrap_or_default());
    }
    moved.retain(|_, replicas| *replicas > 0);
    moved
}

fn settle_debt(sketch: &mut Sketch, home: &Name, returned: &BTreeMap<String, u32>) {
    let members = &sketch.members;
    let Some(displacement) = sketch.schedule.displaced.get_mut(home) else {
        return;
    };
    displacement.lost.retain(|key, lost| {
        *lost = lost.saturating_sub(returned.get(key).copied().unwrap_or_default());
        *lost > 0
            && members
                .values()
                .any(|it| !it.leaves && it.allotment.borrowed.contains_key(key))
    });
    if displacement.lost.is_empty() {
        end_displacement(sketch, home);
    }
}

fn note_shortfall(division: &Division<'_>, outcome: &Outcome, sketch: &mut Sketch) {
    let Division {
        situation,
        knowledge,
        ..
    } = division;
    let pods = outcome
        .missing
        .iter()
        .map(|(key, pods)| describe_pods(situation, knowledge, key, *pods));
    let missing = match situation.work.placement().count {
        _ if !outcome.missing.is_empty() => {
            Some(format!("there is no room for {}", list_some(pods)))
        }
        _ if !division.lacks_clusters() => None,
        Some(wanted) => Some(format!(
            "it fits {} of the {} that it needs",
            sketch.staying().count(),
            count(wanted, "cluster")
        )),
        None => Some("it fits no cluster".into()),
    };
    sketch.schedule.shortfall = missing.map(|missing| {
        shortfall(
            situation,
            knowledge,
            sketch,
            missing,
            !outcome.missing.is_empty(),
        )
    });
}

/// Replicas that have moved stop where they were once their successors are Healthy.
fn end_shrinking(division: &Division<'_>, sketch: &mut Sketch) {
    let situation = division.situation;
    let is_coming = |it: &Member| !it.leaves && it.allotment.deferred.is_none();
    let is_awaited = situation
        .fleet
        .arrivals_of(situation.key)
        .any(|name| sketch.members.get(name).is_some_and(is_coming))
        || sketch
            .members
            .values()
            .any(|it| it.takes_more() && is_coming(it));
    for Member { allotment, .. } in sketch.members.values_mut().filter(|it| !it.leaves) {
        allotment
            .deferred
            .take_if(|revision| !is_awaited || *revision > situation.revision);
        if !is_awaited {
            let smaller = std::mem::take(&mut allotment.shrinks_to);
            allotment
                .portions
                .entry(situation.revision)
                .or_default()
                .extend(smaller);
        }
    }
    let is_lingering =
        |it: &Member| !it.allotment.shrinks_to.is_empty() || it.allotment.deferred.is_some();
    sketch.schedule.is_shrinking = sketch
        .members
        .values()
        .any(|it| !it.leaves && is_lingering(it));
}
