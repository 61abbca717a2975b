//! Keeps the Works that share a Namespace from overwriting each other's labels and annotations.

use super::{Round, Runner};
use crate::executor::decide::{
    apply::{examine::reconciled, namespaces},
    object::{finding::Finding, live::Live, ownership::Claim},
    plan::Target,
};

impl Runner {
    /// Returns whether the Namespace's labels or annotations are not the manifest's. Where another Work wants one of
    /// them otherwise, the claim becomes a refusal.
    pub(super) fn check_labels(
        &self,
        index: usize,
        target: &Target,
        live: &Live,
        claim: &mut Claim,
        round: &mut Round,
    ) -> bool {
        if target.is_observed() || target.creates_only() {
            return false;
        }
        let object = live.value();
        let manifest = reconciled(target, &object, false);
        if !namespaces::is_mislabelled(&manifest, &object, &self.owner.work) {
            return false;
        }
        let registry = self.executor.registry.lock();
        let is_settled = registry.incoming.is_empty();
        let others = registry.other_manifests(&self.owner.work, &target.id);
        drop(registry);
        let has_held = self.memories[index].was_applied;
        if let Some(message) =
            namespaces::dispute(&manifest, &object, &self.owner.work, has_held, &others)
        {
            round.waits_on_registry = true;
            *claim = Claim::Refused(match is_settled {
                true => Finding::failed("Conflict", message),
                // The other's next revision may be on its way.
                false => Finding::progressing("WaitingForOwner", message),
            });
        }
        true
    }
}
