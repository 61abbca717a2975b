//! Finds the departing objects that pods which stay still use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::{
    manifest::ObjectId,
    spec::{policy::Prune, removal::RemovalTerms, rules::Rules},
};

use super::{
    Pass, Reconciler,
    pruning::{Places, place_of},
    sights::{View, WatchState},
};
use crate::{
    executor::decide::prune::{
        candidate::{PruneCandidate, User},
        wait::{Pods, Wait},
    },
    work::WorkKey,
};

impl Reconciler {
    /// The leftovers whose deletion waits for such pods.
    pub(super) fn in_use(
        &self,
        rules: &Rules,
        terms: &RemovalTerms,
        sights: &Places,
        pass: &Pass,
    ) -> BTreeMap<Arc<ObjectId>, Wait> {
        let partly_updated = pass
            .lines
            .iter()
            .filter(|line| line.examination.as_ref().is_some_and(|it| it.has_old_pods));
        let partly_updated: BTreeSet<_> = partly_updated.map(|line| &line.id).collect();
        let pods_of = |user: &User| {
            if partly_updated.contains(&user.id) {
                return Some(Pods::Old(user.id.clone()));
            }
            Some(Pods::HandedOver {
                workload: user.id.clone(),
                new_owner: self.unready_heir(user)?,
            })
        };
        let wait_of = |(id, candidate): (&Arc<ObjectId>, &PruneCandidate)| {
            let by = candidate.users.iter().find_map(pods_of)?;
            let sight = &sights[&place_of(id, candidate)];
            let live = sight.get(id).filter(|live| self.owner.owns(id, live));
            let is_gone =
                live.is_none() && matches!(sight, WatchState::Served(View { watch: Ok(_), .. }));
            let stays = candidate.holds_kept
                || candidate.is_kept(terms, rules, id, id, live.as_deref(), &self.owner.agent)
                || self.has_heir_here(id);
            let waits =
                !is_gone && !stays && rules.settings(id).policy.prune != Some(Prune::AfterApply);
            waits.then(|| {
                (
                    id.clone(),
                    Wait::InUse {
                        by,
                        is_leaving: terms.is_tombstone(),
                    },
                )
            })
        };
        self.progress
            .prune_candidates
            .iter()
            .filter_map(wait_of)
            .collect()
    }

    fn has_heir_here(&self, id: &ObjectId) -> bool {
        self.executor
            .registry
            .lock()
            .new_owner(&self.owner.work, id)
            .is_some()
    }

    /// The Work that a workload goes to, until that is Healthy with it.
    fn unready_heir(&self, user: &User) -> Option<String> {
        if self.plan().is_some_and(|plan| plan.wants(&user.id)) {
            return None;
        }
        let registry = self.executor.registry.lock();
        let Some(name) = registry.new_owner(&self.owner.work, &user.id) else {
            return user.new_owner.clone();
        };
        let new_owner = WorkKey {
            name,
            ..self.owner.work.clone()
        };
        registry
            .unmet(&new_owner, None)
            .map(|_| new_owner.name.to_string())
    }

    /// Whether a workload that is left running without a Work uses this leftover. That is one that was only borrowed,
    /// or one whose heir is not here when this Work leaves, and may never come.
    pub(super) fn serves_released(
        &self,
        candidate: &PruneCandidate,
        rules: &Rules,
        terms: &RemovalTerms,
        sights: &Places,
    ) -> bool {
        let is_provisionally_adopted = |id: &ObjectId| {
            let Some(workload) = self.progress.prune_candidates.get(id) else {
                return false;
            };
            let live = sights[&place_of(id, workload)]
                .get(id)
                .filter(|live| self.owner.owns(id, live));
            live.is_some_and(|live| {
                workload
                    .safeguards(terms, rules, id)
                    .is_provisionally_adopted(&live)
            })
        };
        let is_released = |user: &&User| {
            user.new_owner.is_some() && terms.is_tombstone() || is_provisionally_adopted(&user.id)
        };
        candidate
            .users
            .iter()
            .filter(is_released)
            .any(|user| !self.has_heir_here(&user.id))
    }
}
