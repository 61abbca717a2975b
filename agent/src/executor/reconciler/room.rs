//! Finds the departing objects that must go first, as they hold what their successors need.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::model::{manifest::ObjectId, spec::removal::is_holder};

use super::{
    Pass, Reconciler, Unhealthy,
    pruning::{Places, place_of},
};
use crate::executor::decide::{
    object::finding::Finding,
    plan::Target,
    prune::shortage::{Shortage, awaits_quota},
};

/// So long a wanted object has to take the room that was made, before its trouble counts again.
const GRACE: Duration = Duration::from_secs(5);

/// The making of room for one wanted object.
pub(super) struct Clearing {
    holder: Arc<ObjectId>,
    gone_at: Option<Instant>,
}

impl Reconciler {
    /// Returns the leftovers that go first. Meanwhile the refusals of their successors are no failures.
    pub(super) fn make_room(
        &mut self,
        sights: &Places,
        pass: &mut Pass,
    ) -> BTreeSet<Arc<ObjectId>> {
        let mut earlier = std::mem::take(&mut self.clearings);
        let mut holders: BTreeSet<_> = BTreeSet::new();
        let plan = self
            .plan()
            .filter(|_| !earlier.is_empty() || !sights.is_empty());
        let Some(plan) = plan else { return holders };
        for Unhealthy { target, line } in pass.unhealthy.clone() {
            let known = earlier.remove(&target);
            let awaits_quota = known
                .as_ref()
                .is_some_and(|it| awaits_quota(&pass.lines[line].finding, &it.holder));
            let known = known
                .filter(|it| awaits_quota || it.gone_at.is_none_or(|at| !pass.is_due(at + GRACE)));
            let finding = &pass.lines[line].finding;
            let clearing = known.or_else(|| {
                let holder = self.holder_for(&plan.targets[target], finding, sights, &holders)?;
                Some(Clearing {
                    holder,
                    gone_at: None,
                })
            });
            let Some(mut clearing) = clearing else {
                continue;
            };
            let message = format!(
                "{} holds what it needs, and is removed first: {}",
                clearing.holder, finding.message
            );
            pass.lines[line].finding = Finding::progressing("WaitingForRoom", message);
            if self
                .progress
                .prune_candidates
                .contains_key(&clearing.holder)
            {
                holders.insert(clearing.holder.clone());
            } else if clearing.gone_at.is_none() {
                clearing.gone_at = Some(pass.now);
                self.memories[target].update_retry_state(|retry_state| retry_state.problem = None);
                self.wake.notify_one();
            }
            self.clearings.insert(target, clearing);
        }
        holders
    }

    /// One that is `taken` by another successor comes last, as a quota needs room for each.
    fn holder_for(
        &self,
        target: &Target,
        finding: &Finding,
        sights: &Places,
        taken: &BTreeSet<Arc<ObjectId>>,
    ) -> Option<Arc<ObjectId>> {
        let shortage = Shortage::of(finding)?;
        let manifest = target.manifest();
        let prune_candidates = self.progress.prune_candidates.iter();
        let suspects = prune_candidates
            .filter(|(id, _)| !is_holder(id) && shortage.may_be_held_by(&target.id, id));
        let (shared, free): (Vec<_>, Vec<_>) = suspects.partition(|(id, _)| taken.contains(*id));
        free.into_iter().chain(shared).find_map(|(id, candidate)| {
            let live = sights
                .get(&place_of(id, candidate))?
                .get(id)
                .filter(|live| self.owner.owns(id, live))?;
            shortage
                .is_held_by(finding, &manifest, &live.value())
                .then(|| id.clone())
        })
    }
}
