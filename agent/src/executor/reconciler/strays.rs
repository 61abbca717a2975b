//! Finds objects that a Work has left behind without its saved state knowing of them.

use std::{collections::BTreeSet, sync::Arc};

use towline_common::model::{
    manifest::{ObjectId, hook::sync_wave},
    spec::{
        policy::Deletion,
        removal::{RemovalTerms, stands_for},
        rules::{DeletionChoice, Rules},
    },
};

use super::{
    Pass, Reconciler,
    sights::{View, WatchState},
};
use crate::executor::{
    decide::{
        object::finding::Finding,
        pass::summary::ObjectReport,
        plan::{ApplyOrder, Collection},
        prune::candidate::PruneCandidate,
    },
    watches::identify,
};

impl Reconciler {
    /// Finds objects with our stamp that no saved revision names, as after a crash. Returns whether it could look everywhere.
    pub(super) fn find_strays(
        &mut self,
        rules: &Rules,
        terms: &RemovalTerms,
        pass: &mut Pass,
    ) -> bool {
        let (desired, plan) = (self.desired.clone(), self.plan());
        let former = desired.directive.former_places.iter().cloned();
        let former = former.map(|collection| Collection {
            api_version: collection.api_version,
            kind: collection.kind,
            namespace: collection.namespace,
        });
        let written = plan.iter().flat_map(|plan| {
            plan.targets
                .iter()
                .filter(|target| !target.is_observed())
                .map(|target| target.collection)
        });
        let current = written
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|index| plan.as_ref()?.collections.get(index).cloned());
        let (mut has_looked, mut searched) = (true, BTreeSet::new());
        let was_clean = self
            .progress
            .active
            .as_ref()
            .is_some_and(|active| active.was_healthy);
        for collection in current.chain(former).collect::<BTreeSet<_>>() {
            let watch = match self.sight_at_any_version(&collection, !was_clean, pass) {
                WatchState::Served(View {
                    watch: Ok(watch), ..
                }) if searched.insert(Arc::as_ptr(&watch).addr()) => watch,
                WatchState::Served(_) | WatchState::NotServed => continue,
                WatchState::Starting => {
                    (has_looked, pass.is_transient) = (false, true);
                    continue;
                }
                WatchState::Unavailable(error) => {
                    let id = ObjectId {
                        kind: collection.kind,
                        namespace: collection.namespace,
                        name: "*".into(),
                        group: String::new(),
                    };
                    pass.lines.push(ObjectReport::new(
                        Arc::new(id),
                        false,
                        Finding::of_error(&error, &ObjectId::default()),
                    ));
                    has_looked = false;
                    continue;
                }
            };
            for live in watch.stamped_for(&self.owner.work) {
                let id = identify(&watch.key.resource, &live);
                let is_known = plan
                    .as_ref()
                    .is_some_and(|plan| plan.matching(&id).next().is_some())
                    || self
                        .progress
                        .prune_candidates
                        .range(Arc::new(id.clone())..)
                        .next()
                        .is_some_and(|(known, _)| stands_for(known, &id));
                // One that a later directive wrote is for that directive to judge.
                let is_older = live
                    .stamp
                    .as_ref()
                    .is_some_and(|stamp| stamp.sequence <= desired.directive.order_sequence());
                if !is_known && is_older && self.owner.owns(&id, &live) {
                    let apply_order = ApplyOrder::of(
                        &id,
                        rules
                            .settings(&id)
                            .wave
                            .or_else(|| sync_wave(&live.value())),
                    );
                    let wanted_at = live.stamp.as_ref().map_or(0, |stamp| stamp.sequence);
                    // It had left the Work, so a restore has brought it back, and nothing says now whether it was kept.
                    let is_revived = was_clean && wanted_at <= self.progress.last_healthy_sequence;
                    let candidate = PruneCandidate {
                        api_version: watch.key.resource.api_version.clone(),
                        apply_order,
                        was_ours: true,
                        keep: is_revived.then_some(DeletionChoice {
                            deletion: Deletion::Keep,
                            by_rule: true,
                        }),
                        holds_kept: false,
                        users: Vec::new(),
                        mark: None,
                        wanted_at,
                        last_healthy_revision: self.progress.last_lasting_revision(terms),
                    };
                    Arc::make_mut(&mut self.progress)
                        .prune_candidates
                        .insert(Arc::new(id), candidate);
                }
            }
        }
        has_looked
    }
}
