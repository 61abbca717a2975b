//! Goes through the objects that a Work wants, in their order, and records how far it has come.

use std::{sync::Arc, time::Duration};

use towline_common::model::{manifest::ObjectId, states::ObjectState};

use super::{
    Pass, Reconciler, Unhealthy,
    objects::{Gate, Standing},
    sights::WatchState,
};
use crate::executor::decide::{
    apply::{install::InstallSign, step::Hold},
    object::finding::Finding,
    pass::summary::ObjectReport,
    plan::{ApplyPlan, hooks::Role, waves::Waves},
    state::progress::fingerprint,
};

/// So long a custom resource whose CRD has just been applied keeps later stages waiting.
const DEFINITION_GRACE: Duration = Duration::from_secs(5);

impl Reconciler {
    /// Returns whether every object has been applied.
    pub(super) fn survey_objects(&mut self, plan: &Arc<ApplyPlan>, pass: &mut Pass) -> bool {
        let Some(active) = self.progress.active.clone() else {
            return true;
        };
        let mut sights = vec![None; plan.collections.len()];
        let may_start = self.may_start(plan, pass);
        pass.signs = self.is_delivery_unknown(plan).then(Vec::new);
        let mut waves = Waves::new(active.wave);
        let mut are_tried = true;
        for group in plan
            .order
            .chunk_by(|a, b| plan.targets[*a].apply_order == plan.targets[*b].apply_order)
        {
            let awake = group
                .iter()
                .map(|index| &plan.targets[*index])
                .find(|target| target.role != Role::Dormant);
            let is_open = may_start && awake.is_some_and(|first| waves.reach(plan, first));
            let hold = match () {
                () if self.desired.directive.suspend => Some(Hold::Suspended),
                () if !may_start => Some(Hold::Delivery),
                () => (!is_open).then_some(Hold::Wave),
            };
            let gate = Gate {
                hold,
                waits_for_stage: !are_tried,
            };
            for &index in group {
                let target = &plan.targets[index];
                let collection = &plan.collections[target.collection];
                if target.role == Role::Dormant {
                    let finding = Finding::new(
                        ObjectState::Healthy,
                        "NotRun",
                        "it is a hook for other deliveries than this",
                    );
                    pass.lines
                        .push(ObjectReport::new(target.id.clone(), true, finding));
                    continue;
                }
                let sight = match target.is_observed() || self.memories[index].is_watched_by_name {
                    true => self.sight(collection, Some(&target.id.name), pass),
                    false => sights[target.collection]
                        .get_or_insert_with(|| self.sight(collection, None, pass))
                        .clone(),
                };
                if !matches!(sight, WatchState::Served(_)) {
                    self.memories[index].stop_settling();
                    self.memories[index].is_watched_since_settled = false;
                }
                if let Some(signs) = pass.signs.as_mut().filter(|_| target.shows_install()) {
                    signs.extend(match sight {
                        WatchState::Starting => Some(InstallSign::NotReadYet),
                        WatchState::Unavailable(_) => Some(InstallSign::Unreadable),
                        WatchState::NotServed => Some(InstallSign::Absent),
                        WatchState::Served(_) => None,
                    });
                }
                let blind = |finding, standing| {
                    (
                        ObjectReport::new(target.id.clone(), true, finding),
                        standing,
                    )
                };
                let (line, standing) = match sight {
                    WatchState::Served(view) => self.survey_object(plan, index, view, gate, pass),
                    WatchState::Unavailable(error) => blind(
                        Finding::of_error(&error, &ObjectId::default()),
                        Standing::Tried,
                    ),
                    WatchState::Starting => {
                        pass.is_transient = true;
                        blind(
                            Finding::progressing("Checking", "it has not been looked at yet"),
                            Standing::Untried,
                        )
                    }
                    WatchState::NotServed => {
                        let is_coming =
                            plan.has_definitions() && !pass.is_due(self.since + DEFINITION_GRACE);
                        let message = format!(
                            "the cluster does not serve {} in {}; is its CRD installed?",
                            collection.kind, collection.api_version
                        );
                        blind(
                            Finding::progressing("KindNotServed", message),
                            if is_coming {
                                Standing::Untried
                            } else {
                                Standing::Tried
                            },
                        )
                    }
                };
                let is_healthy = line.finding.state == ObjectState::Healthy;
                if !is_healthy {
                    pass.unhealthy.push(Unhealthy {
                        target: index,
                        line: pass.lines.len(),
                    });
                }
                are_tried &= standing != Standing::Untried;
                waves.count(target, standing == Standing::Applied, is_healthy);
                pass.lines.push(line);
            }
        }
        let wave = waves.end(plan);
        // A step forward may make hooks that have been surveyed spent, or due a second time.
        let must_look_again = plan.has_hooks && wave != active.wave;
        if must_look_again {
            pass.is_transient = true;
            self.wake.notify_one();
        }
        let are_applied =
            waves.are_applied && may_start && !must_look_again && plan.late_after.is_none();
        if (wave != active.wave || are_applied && !active.is_complete)
            && let Some(active) = &mut Arc::make_mut(&mut self.progress).active
        {
            active.wave = wave;
            active.is_complete |= are_applied;
        }
        if let Some(signs) = pass.signs.take() {
            self.learn_delivery(&signs, pass);
        }
        if are_applied && std::mem::take(&mut self.has_new_uids) {
            self.record_uids();
        }
        are_applied
    }

    fn record_uids(&mut self) {
        let mut uids: Vec<_> = self
            .memories
            .iter()
            .filter_map(|memory| memory.uid.as_deref())
            .map(fingerprint)
            .collect();
        uids.sort_unstable();
        if *self.progress.uids != uids {
            Arc::make_mut(&mut self.progress).uids = uids.into();
        }
    }
}
