//! Fits the active revision's plan to its delivery and to the workspace's health rules.

use std::sync::Arc;

use towline_proto::v1::HealthRule;

use super::{Round, Runner, sights::Sight};
use crate::executor::decide::{
    hooks::{Delivery, DeliveryKind},
    plan::{FIRST_WAVE, Plan},
};

/// The plan that is carried out, with what it was made from.
pub(super) struct Fitted {
    pub(super) plan: Arc<Plan>,
    delivery: Delivery,
    health_rules: Vec<HealthRule>,
}

impl Runner {
    pub(super) fn plan(&self) -> Option<Arc<Plan>> {
        self.fitted.as_ref().map(|fitted| fitted.plan.clone())
    }

    /// Makes the plan again if what it rests on has changed. The targets keep their indexes.
    pub(super) fn fit_plan(&mut self) {
        let Some(active) = &self.progress.active else { return };
        let health_rules = &self.orders.directive.health_rules;
        let is_current = self.fitted.as_ref().is_some_and(|fitted| {
            fitted.delivery == active.delivery
                && fitted.health_rules == *health_rules
                && fitted.plan.late_after.is_none_or(|wave| active.wave <= wave)
        });
        if is_current {
            return;
        }
        let fitted = active.plan(health_rules);
        let fitted = fitted.map(|plan| Fitted { plan, delivery: active.delivery, health_rules: health_rules.clone() });
        self.fitted = fitted;
        self.memories.iter_mut().for_each(|memory| memory.forget_examination());
    }

    /// Finds out whether a Work with hooks is new to the cluster. Returns whether its hooks may start.
    pub(super) fn settle_delivery(&mut self, round: &mut Round) -> bool {
        let Some(plan) = self.plan().filter(|plan| plan.has_hooks) else { return true };
        let is = |runner: &Self, kind| runner.progress.active.as_ref().is_some_and(|it| it.delivery.kind == kind);
        if is(self, DeliveryKind::Unknown) {
            let Some(kind) = self.delivery_by_objects(&plan, round) else { return false };
            if let Some(active) = &mut Arc::make_mut(&mut self.progress).active {
                active.delivery.kind = kind;
                active.wave = FIRST_WAVE;
            }
            self.fit_plan();
            self.must_save = self.publish_progress().unwrap_or(self.must_save);
        }
        // After a crash its objects would be found, and its last hooks never run.
        !is(self, DeliveryKind::Install) || self.has_saved(self.must_save, round)
    }

    /// None while a kind cannot be seen.
    fn delivery_by_objects(&mut self, plan: &Plan, round: &mut Round) -> Option<DeliveryKind> {
        let mut sights = vec![None; plan.places.len()];
        let mut has_found = false;
        let mut is_whole = true;
        for target in plan.targets.iter().filter(|target| target.tells_of_install()) {
            let sight = sights[target.place].get_or_insert_with(|| self.sight(&plan.places[target.place], None, round));
            if matches!(sight, Sight::Starting | Sight::Unavailable(_)) {
                return None;
            }
            let live = sight.get(&target.id).filter(|live| self.owner.owns(&target.id, live));
            has_found |= live.is_some();
            is_whole &= live.is_none_or(|live| live.stamp.as_ref().is_some_and(|stamp| stamp.hash == target.hash));
        }
        Some(match () {
            () if !has_found => DeliveryKind::Install,
            () if is_whole => DeliveryKind::Found,
            () if self.orders.directive.rollback.is_some() => DeliveryKind::Rollback,
            () => DeliveryKind::Upgrade,
        })
    }

    /// Whether the member has this version of the Work's state. If not, the Work is surveyed again when it has.
    fn has_saved(&self, version: u64, round: &mut Round) -> bool {
        let is_saved = self.with_slot(|slot| slot.saved >= version).unwrap_or_default();
        if !is_saved {
            round.waits_on_registry = true;
            round.is_transient = true;
            self.executor.unsaved.awaited.notify_one();
        }
        is_saved
    }

    /// Whether the member has all that is known of the Work, so that a hook which is deleted now never runs again.
    pub(super) fn has_saved_all(&mut self, round: &mut Round) -> bool {
        self.publish_progress();
        self.has_saved(self.with_slot(|slot| slot.version).unwrap_or_default(), round)
    }
}
