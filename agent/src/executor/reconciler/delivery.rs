//! Fits the active revision's plan to its delivery and to the workspace's health rules.

use std::sync::Arc;

use towline_proto::v1::HealthRule;

use super::{Pass, Reconciler};
use crate::executor::decide::{
    apply::install::InstallSign,
    plan::{
        ApplyPlan, FIRST_WAVE,
        delivery::{Delivery, DeliveryKind},
    },
};

/// The plan that is carried out, with what it was made from.
pub(super) struct Fitted {
    pub(super) plan: Arc<ApplyPlan>,
    delivery: Delivery,
    health_rules: Vec<HealthRule>,
}

impl Reconciler {
    pub(super) fn plan(&self) -> Option<Arc<ApplyPlan>> {
        self.fitted.as_ref().map(|fitted| fitted.plan.clone())
    }

    /// Makes the plan again if what it rests on has changed. The targets keep their indexes.
    pub(super) fn fit_plan(&mut self) {
        let Some(active) = &self.progress.active else {
            return;
        };
        let health_rules = &self.desired.directive.health_rules;
        let is_current = self.fitted.as_ref().is_some_and(|fitted| {
            fitted.delivery == active.delivery
                && fitted.health_rules == *health_rules
                && fitted
                    .plan
                    .late_after
                    .is_none_or(|wave| active.wave <= wave)
        });
        if is_current {
            return;
        }
        let fitted = active.plan(health_rules);
        let fitted = fitted.map(|plan| Fitted {
            plan,
            delivery: active.delivery,
            health_rules: health_rules.clone(),
        });
        if let (Some(old), Some(new)) = (std::mem::replace(&mut self.fitted, fitted), self.plan()) {
            let pairs = old
                .plan
                .targets
                .iter()
                .zip(&new.targets)
                .zip(&mut self.memories);
            // A hook's second run is no repair of its first.
            for ((first, _), memory) in pairs.filter(|((old, new), _)| old.hash != new.hash) {
                memory.was_applied = false;
                Arc::make_mut(&mut self.progress)
                    .runs
                    .by_hash
                    .remove(&*first.hash);
            }
        }
        self.memories
            .iter_mut()
            .for_each(|memory| memory.forget_examination());
    }

    pub(super) fn is_delivery_unknown(&self, plan: &ApplyPlan) -> bool {
        plan.has_hooks
            && self
                .progress
                .active
                .as_ref()
                .is_some_and(|it| it.delivery.kind == DeliveryKind::Unknown)
    }

    /// Whether the first wave may open.
    pub(super) fn may_start(&self, plan: &ApplyPlan, pass: &mut Pass) -> bool {
        let is_install = self
            .progress
            .active
            .as_ref()
            .is_some_and(|it| it.delivery.kind == DeliveryKind::Install);
        // After a crash the objects of an unsaved install would be found, and its last hooks never run.
        !plan.has_hooks
            || !self.is_delivery_unknown(plan)
                && (!is_install || self.has_saved(self.must_save, pass))
    }

    /// Settles whether a Work with hooks is new to the cluster, if the survey's traces tell.
    pub(super) fn learn_delivery(&mut self, signs: &[InstallSign], pass: &mut Pass) {
        let is_rollback = self.desired.directive.rollback.is_some();
        let kind = self
            .progress
            .active
            .as_ref()
            .and_then(|active| active.delivery.kind_from_signs(signs, is_rollback));
        pass.is_transient |= kind.is_some() || signs.contains(&InstallSign::NotReadYet);
        let Some(kind) = kind else { return };
        if let Some(active) = &mut Arc::make_mut(&mut self.progress).active {
            active.delivery.kind = kind;
            active.wave = FIRST_WAVE;
        }
        self.must_save = self.publish_progress().unwrap_or(self.must_save);
        self.wake.notify_one();
    }

    /// Whether the member has this version of the Work's state. If not, the Work is surveyed again when it has.
    fn has_saved(&self, version: u64, pass: &mut Pass) -> bool {
        let is_saved = self
            .with_slot(|entry| entry.saved >= version)
            .unwrap_or_default();
        if !is_saved {
            pass.waits_on_registry = true;
            pass.is_transient = true;
            self.executor.unsaved.awaited.notify_one();
        }
        is_saved
    }

    /// Whether the member has all that is known of the Work, so that a hook which is deleted now never runs again.
    pub(super) fn has_saved_all(&mut self, pass: &mut Pass) -> bool {
        self.publish_progress();
        self.has_saved(
            self.with_slot(|entry| entry.version).unwrap_or_default(),
            pass,
        )
    }
}
