//! Chooses a Work's clusters from among those that its placement allows.

use std::collections::BTreeSet;

use super::{
    filter::{Candidate, candidates},
    spread::pick_spread,
};
use crate::fleet::{
    model::{assignment_state::Connectivity, fleet::Fleet},
    records::{Key, Work},
};

pub(crate) fn choose_clusters<'a>(
    fleet: &'a Fleet,
    key: &'a Key,
    work: &'a Work,
) -> Vec<Candidate<'a>> {
    choose_among(fleet, key, work, candidates(fleet, key, work))
}

pub(super) fn choose_among<'a>(
    fleet: &'a Fleet,
    key: &'a Key,
    work: &Work,
    allowed: impl Iterator<Item = Candidate<'a>>,
) -> Vec<Candidate<'a>> {
    let allowed = allowed.filter(|candidate| !work.failed_over.contains(&candidate.key.name));
    let placement = work.placement();
    let Some(count) = placement.count else {
        return allowed.collect();
    };
    let count = count as usize;
    let holders: BTreeSet<_> = fleet.holders(key).collect();
    let holds = |candidate: &Candidate<'_>| holders.contains(&candidate.key.name);
    let (mut kept, mut spare): (Vec<_>, Vec<_>) = allowed.partition(holds);
    if work.failover_after().is_some() {
        let is_up = |it: &Candidate<'_>| fleet.connectivity(it.key) == Connectivity::Up;
        spare.retain(is_up);
        // Of too many copies, those that are out of reach go first.
        if kept.len() > count {
            (kept, spare) = kept.into_iter().partition(is_up);
        }
    }
    pick_spread(key, &placement.spread_by, kept, spare, count)
}
