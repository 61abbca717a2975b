//! Runs a Work's checks for as long as its directive has a soak, and remembers their breaches.

use std::sync::Arc;

use towline_common::model::states::CheckState;
use towline_proto::v1::CheckResult;

use super::Reconciler;
use crate::executor::{
    checks::{Checks, first_results},
    decide::state::progress::Breaches,
};

impl Reconciler {
    /// Returns the results to report. No check is made until the directive `is_active`.
    pub(super) fn follow_soak(&mut self, is_active: bool) -> Vec<CheckResult> {
        let desired = self.desired.clone();
        let directive = &desired.directive;
        let Some(soak) = &directive.soak else {
            self.checks = None;
            self.record_breaches(0, Vec::new());
            return Vec::new();
        };
        let results = self.known_results(soak.id);
        let is_breach = |result: &&CheckResult| result.state == CheckState::Breached;
        let breaches: Vec<_> = results.iter().filter(is_breach).cloned().collect();
        self.record_breaches(soak.id, breaches.clone());
        let is_current = |it: &Checks| it.sequence == directive.sequence && it.soak_id == soak.id;
        if is_active && self.checks.as_deref().is_some_and(is_current) {
            return results;
        }
        self.checks = is_active.then(|| {
            let member = &self.work.executor.context.secrets.member;
            let member = member.impersonating(self.subscriptions.account.clone());
            let wake = self.work.wake.clone();
            Box::new(Checks::start(
                soak,
                directive.sequence,
                &breaches,
                member,
                wake,
            ))
        });
        first_results(soak, &breaches)
    }

    /// Those of this soak's running checks, or else its saved breaches.
    fn known_results(&self, soak_id: u64) -> Vec<CheckResult> {
        match (&self.checks, &self.state.progress.breaches) {
            (Some(checks), _) if checks.soak_id == soak_id => checks.results(),
            (_, Some(saved)) if saved.soak_id == soak_id => saved.results.clone(),
            _ => Vec::new(),
        }
    }

    fn record_breaches(&mut self, soak_id: u64, results: Vec<CheckResult>) {
        let breaches = (!results.is_empty()).then(|| Arc::new(Breaches { soak_id, results }));
        if self.state.progress.breaches != breaches {
            self.state.progress_mut().breaches = breaches;
        }
    }
}
