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
    Round, Runner,
    sights::{Sight, View},
};
use crate::executor::{
    decide::{
        object::finding::Finding,
        pass::summary::Line,
        plan::{Place, Turn},
        prune::candidate::Leftover,
    },
    watches::identify,
};

impl Runner {
    /// Finds objects with our stamp that no saved revision names, as after a crash. Returns whether it could look everywhere.
    pub(super) fn find_strays(
        &mut self,
        rules: &Rules,
        terms: &RemovalTerms,
        round: &mut Round,
    ) -> bool {
        let (orders, plan) = (self.orders.clone(), self.plan());
        let former = orders.directive.former_places.iter().cloned();
        let former = former.map(|place| Place {
            api_version: place.api_version,
            kind: place.kind,
            namespace: place.namespace,
        });
        let written = plan.iter().flat_map(|plan| {
            plan.targets
                .iter()
                .filter(|target| !target.is_observed())
                .map(|target| target.place)
        });
        let current = written
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|index| plan.as_ref()?.places.get(index).cloned());
        let (mut has_looked, mut searched) = (true, BTreeSet::new());
        let was_clean = self
            .progress
            .active
            .as_ref()
            .is_some_and(|active| active.was_healthy);
        for place in current.chain(former).collect::<BTreeSet<_>>() {
            let watch = match self.sight_at_any_version(&place, !was_clean, round) {
                Sight::Served(View {
                    watch: Ok(watch), ..
                }) if searched.insert(Arc::as_ptr(&watch).addr()) => watch,
                Sight::Served(_) | Sight::NotServed => continue,
                Sight::Starting => {
                    (has_looked, round.is_transient) = (false, true);
                    continue;
                }
                Sight::Unavailable(error) => {
                    let id = ObjectId {
                        kind: place.kind,
                        namespace: place.namespace,
                        name: "*".into(),
                        group: String::new(),
                    };
                    round.lines.push(Line::new(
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
                        .leftovers
                        .range(Arc::new(id.clone())..)
                        .next()
                        .is_some_and(|(known, _)| stands_for(known, &id));
                // One that a later directive wrote is for that directive to judge.
                let is_older = live
                    .stamp
                    .as_ref()
                    .is_some_and(|stamp| stamp.sequence <= orders.directive.order_sequence());
                if !is_known && is_older && self.owner.owns(&id, &live) {
                    let turn = Turn::of(
                        &id,
                        rules
                            .settings(&id)
                            .wave
                            .or_else(|| sync_wave(&live.value())),
                    );
                    let wanted_at = live.stamp.as_ref().map_or(0, |stamp| stamp.sequence);
                    // It had left the Work, so a restore has brought it back, and nothing says now whether it was kept.
                    let is_revived = was_clean && wanted_at <= self.progress.proven_at;
                    let leftover = Leftover {
                        api_version: watch.key.resource.api_version.clone(),
                        turn,
                        was_ours: true,
                        keep: is_revived.then_some(DeletionChoice {
                            deletion: Deletion::Keep,
                            by_rule: true,
                        }),
                        holds_kept: false,
                        users: Vec::new(),
                        mark: None,
                        wanted_at,
                        proven: self.progress.proven_under(terms),
                    };
                    Arc::make_mut(&mut self.progress)
                        .leftovers
                        .insert(Arc::new(id), leftover);
                }
            }
        }
        has_looked
    }
}
