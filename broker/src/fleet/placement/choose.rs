//! Chooses a Work's clusters from among those that its placement allows.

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
    work: &Work,
) -> Vec<Candidate<'a>> {
    let mut allowed = candidates(fleet, key, work);
    allowed.retain(|candidate| !work.failed_over.contains(&candidate.key.name));
    let placement = work.placement();
    let Some(count) = placement.count else {
        return allowed;
    };
    let count = count as usize;
    let holds = |candidate: &Candidate<'_>| fleet.holds(key, &candidate.key.name);
    let (mut kept, mut spare): (Vec<_>, Vec<_>) = allowed.into_iter().partition(holds);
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
