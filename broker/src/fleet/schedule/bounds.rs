//! Shares out the bounds of one autoscaler, and moves its unused maximum to where the load is.

use super::apportion::{Bidder, Method, grow, shrink, sum};
use crate::render::{Autoscaler, Portion};

/// One cluster's autoscaler.
#[derive(Clone, Copy, Default)]
pub(super) struct Scaler {
    /// With the replicas that it is to have, and the bounds that it had.
    pub(super) portion: Portion,
    /// Its share of the maximum goes by this. With 0, it has an autoscaler only for replicas that it has.
    pub(super) weight: u32,
    pub(super) rank: u64,
    /// Its replicas have just grown.
    pub(super) has_gained: bool,
    /// It can run no more pods than this.
    pub(super) room: Option<u32>,
    /// None if that is not known, or a hold keeps its bounds as they are.
    pub(super) load: Option<Load>,
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) replicas: u32,
    pub(super) wants_more: bool,
}

fn bidders(scalers: &[Scaler], bid: impl Fn(&Scaler) -> (u32, u32)) -> Vec<Bidder> {
    let bidder = |it: &Scaler| {
        let (share, cap) = bid(it);
        Bidder {
            weight: it.weight.max(1),
            rank: it.rank,
            share,
            cap,
            ..Bidder::default()
        }
    };
    scalers.iter().map(bidder).collect()
}

fn set_maximums(scalers: &mut [Scaler], bidders: &[Bidder]) {
    for (scaler, bidder) in scalers.iter_mut().zip(bidders) {
        scaler.portion.max = bidder.share;
    }
}

/// Makes the maximums add up to the fleet's, and changes them as little as it can. An autoscaler's
/// minimum cannot be 0, so the minimums may add up to more than the fleet's.
pub(super) fn share_out(autoscaler: &Autoscaler, scalers: &mut [Scaler]) {
    let replicas = sum(scalers.iter().map(|it| it.portion.replicas));
    let mut minimums = bidders(scalers, |it| (it.portion.replicas, 0));
    shrink(Method::Proportional, &mut minimums, &[], autoscaler.min);
    let mut further = if replicas == 0 {
        0
    } else {
        autoscaler.max.saturating_sub(replicas)
    };
    for (scaler, minimum) in scalers.iter_mut().zip(minimums) {
        let gets_one = scaler.portion.replicas == 0 && scaler.weight > 0 && further > 0;
        further -= u32::from(gets_one);
        let portion = &mut scaler.portion;
        if portion.replicas == 0 && !gets_one {
            *portion = Portion::default();
            continue;
        }
        portion.min = minimum.share.max(1);
        let least = if scaler.has_gained || portion.max == 0 {
            portion.replicas
        } else {
            0
        };
        portion.max = portion
            .max
            .min(scaler.room.unwrap_or(u32::MAX))
            .max(portion.min)
            .max(least);
    }
    let given = sum(scalers.iter().map(|it| it.portion.max));
    let cap = |it: &Scaler| {
        if it.portion.max == 0 {
            0
        } else {
            it.room.unwrap_or(u32::MAX)
        }
    };
    let mut maximums = bidders(scalers, |it| (it.portion.max, cap(it)));
    if given > autoscaler.max {
        let floors: Vec<_> = scalers.iter().map(|it| it.portion.min).collect();
        shrink(Method::Proportional, &mut maximums, &floors, autoscaler.max);
    } else {
        let left = grow(Method::Proportional, &mut maximums, autoscaler.max - given);
        // Room comes and goes, so the rest is shared out all the same.
        maximums
            .iter_mut()
            .filter(|it| it.share > 0)
            .for_each(|it| it.cap = u32::MAX);
        grow(Method::Proportional, &mut maximums, left);
    }
    set_maximums(scalers, &maximums);
}

/// Takes from each as far down as `floor`, gives to each as far up as `ceiling`, and returns how many.
fn transfer(scalers: &mut [Scaler], floors: &[u32], ceilings: &[u32]) -> u32 {
    let maximums: Vec<_> = scalers.iter().map(|it| it.portion.max).collect();
    let unused = sum(maximums
        .iter()
        .zip(floors)
        .map(|(max, floor)| max.saturating_sub(*floor)));
    let wanted = sum(maximums
        .iter()
        .zip(ceilings)
        .map(|(max, ceiling)| ceiling.saturating_sub(*max)));
    let moved = unused.min(wanted);
    let mut all = bidders(scalers, |it| (it.portion.max, 0));
    shrink(
        Method::Proportional,
        &mut all,
        floors,
        sum(maximums.iter().copied()) - moved,
    );
    for ((bidder, ceiling), old) in all.iter_mut().zip(ceilings).zip(maximums) {
        bidder.cap = if *ceiling > old { *ceiling } else { 0 };
    }
    grow(Method::Proportional, &mut all, moved);
    set_maximums(scalers, &all);
    moved
}

/// Those that want more may double their maximum, from what the others do not use.
pub(super) fn draw(scalers: &mut [Scaler]) -> u32 {
    let floor = |it: &Scaler| match it.load {
        Some(load) if !load.wants_more => load.replicas.max(it.portion.min),
        _ => it.portion.max,
    };
    let ceiling = |it: &Scaler| match it.load {
        Some(load) if load.wants_more => it
            .portion
            .max
            .saturating_mul(2)
            .min(it.room.unwrap_or(u32::MAX)),
        _ => 0,
    };
    let floors: Vec<_> = scalers.iter().map(floor).collect();
    let ceilings: Vec<_> = scalers.iter().map(ceiling).collect();
    transfer(scalers, &floors, &ceilings)
}

/// Returns what is no longer used to those that have less than their weight's worth, so that each can
/// scale while the broker is away.
pub(super) fn even_out(autoscaler: &Autoscaler, scalers: &mut [Scaler]) -> u32 {
    let mut even = bidders(scalers, |it| {
        (
            it.portion.min,
            if it.portion.max == 0 { 0 } else { u32::MAX },
        )
    });
    let minimums = sum(even.iter().map(|it| it.share));
    grow(
        Method::Proportional,
        &mut even,
        autoscaler.max.saturating_sub(minimums),
    );
    let floor = |(it, even): (&Scaler, &Bidder)| {
        it.load.map_or(it.portion.max, |load| {
            even.share.max(load.replicas.saturating_add(1))
        })
    };
    let ceiling = |(it, even): (&Scaler, &Bidder)| {
        it.load
            .map_or(0, |_| even.share.min(it.room.unwrap_or(u32::MAX)))
    };
    let floors: Vec<_> = scalers.iter().zip(&even).map(floor).collect();
    let ceilings: Vec<_> = scalers.iter().zip(&even).map(ceiling).collect();
    transfer(scalers, &floors, &ceilings)
}
