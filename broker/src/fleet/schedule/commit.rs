//! Stores a plan, unless what it rests on has changed.

use std::sync::Arc;

use towline_common::model::{names::Name, text::list_some};

use super::sketch::{Basis, Member, Plan};
use crate::fleet::{
    assignment::{issue::Reissue, removal::unassign},
    brake::{
        checks::{Confirmed, check_applied_works},
        evacuation::{lost_clusters, remember_losses},
    },
    due::holds::assign_again,
    model::{error::Result, event::Event, fleet::Fleet, tx::Tx},
    placement::{assign::allot, filter::filter_reason},
    records::{AssignmentKey, Reservation, Timer, Work},
};

/// The plan must be made again. Nothing of it has been done.
#[derive(Debug, PartialEq)]
pub(crate) struct Stale;

/// `scheduler` has allowed for its own reservations, however new they are.
pub(crate) fn carry_out(tx: &mut Tx, plan: &Plan, scheduler: u64) -> Result<(), Stale> {
    let key = &plan.key;
    let work = tx
        .works
        .get(key)
        .filter(|work| work.is_scheduled() && Basis::of(work) == plan.basis)
        .ok_or(Stale)?;
    if !plan
        .changes
        .iter()
        .all(|(name, member)| still_holds(tx, plan, work, name, member, scheduler))
    {
        return Err(Stale);
    }
    let sequence = tx.sequence;
    let start = |timer: &mut Timer| {
        if timer.since == 0 {
            timer.since = sequence;
        }
    };
    let mut schedule = plan.schedule.clone();
    schedule.decided = sequence;
    let of_displaced = schedule
        .displaced
        .values_mut()
        .flat_map(|it| [&mut it.cooling, &mut it.well]);
    of_displaced
        .chain([&mut schedule.last_draw])
        .flatten()
        .for_each(start);
    let is_newly_held_back =
        schedule.held_back.is_some() && schedule.held_back != work.schedule.held_back;
    let is_awaited = schedule.is_shrinking
        || plan.changes.values().any(|it| it.leaves)
        || has_retained(tx, plan);
    tx.edit_work(key, |work| work.schedule = Arc::new(schedule));

    let fleet = Fleet::clone(tx);
    let work = &fleet.works[key];
    for (name, member) in &plan.changes {
        let at = AssignmentKey::new(key, name);
        if member.leaves {
            unassign(tx, &at, work, Reissue::None);
            continue;
        }
        let mut allotment = member.allotment.clone();
        allotment.troubles.values_mut().for_each(start);
        allotment.reservation = match member.takes_more() {
            true => Some(Reservation {
                sequence,
                scheduler,
            }),
            false => fleet.assignments.get(&at).and_then(|it| it.reservation()),
        };
        allot(
            tx,
            &at,
            work,
            &fleet.clusters[&at.cluster],
            allotment,
            is_awaited && member.takes_more(),
        );
    }
    if is_newly_held_back {
        fleet
            .holders(key)
            .for_each(|name| assign_again(tx, &AssignmentKey::new(key, name)));
    }
    for (reason, message) in &plan.events {
        tx.record_state(Event::new(*reason, message).on_work(key));
    }
    Ok(())
}

fn has_retained(fleet: &Fleet, plan: &Plan) -> bool {
    !fleet.retained.is_empty() && fleet.work_assignments(&plan.key).any(|(_, it)| it.retained)
}

fn still_holds(
    fleet: &Fleet,
    plan: &Plan,
    work: &Work,
    name: &Name,
    member: &Member,
    scheduler: u64,
) -> bool {
    let at = plan.key.beside(name);
    let Some(cluster) = fleet.clusters.get(&at) else {
        return false;
    };
    if filter_reason(fleet, &plan.key, work, &at, cluster).is_some()
        || fleet.holds(&plan.key, name) == member.is_new
    {
        return false;
    }
    let Some(asked_at) = member.asked_at.filter(|_| member.takes_more()) else {
        return true;
    };
    let is_unknown = |it: Reservation| it.sequence > asked_at && it.scheduler != scheduler;
    let records = fleet.records_of(&at.host());
    !records.iter().any(|record| {
        fleet
            .assignments_on(record)
            .any(|(_, it)| it.reservation().is_some_and(is_unknown))
    })
}

/// For a plan that a user has asked for, and that has just been carried out.
pub(crate) fn check_rebalance(tx: &mut Tx, plan: &Plan, confirmed: Confirmed) -> Result<()> {
    let key = &plan.key;
    if confirmed == Confirmed::No {
        check_applied_works(tx, [key].into_iter())?;
    }
    let lost = lost_clusters(tx.before(), tx, key);
    remember_losses(tx, key, &lost);
    let gainers = list_some(
        plan.changes
            .iter()
            .filter(|(_, it)| it.takes_more())
            .map(|(name, _)| name),
    );
    let message = if gainers.is_empty() {
        "no cluster gains".into()
    } else {
        format!("to {gainers}")
    };
    tx.record_action(Event::new("WorkRebalanced", message).on_work(key));
    Ok(())
}
