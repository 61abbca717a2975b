//! Keeps the Works that share a Namespace from overwriting each other's labels and annotations.

use super::{Pass, Reconciler};
use crate::executor::decide::{
    apply::{examine::desired_object, namespaces},
    object::{finding::Finding, live::Live, ownership::Ownership},
    plan::Target,
};

impl Reconciler {
    /// Returns whether the Namespace's labels or annotations are not the manifest's. Where another Work wants one of
    /// them otherwise, the claim becomes a refusal.
    pub(super) fn check_labels(
        &self,
        index: usize,
        target: &Target,
        live: &Live,
        ownership: &mut Ownership,
        pass: &mut Pass,
    ) -> bool {
        if target.is_observed() || target.creates_only() {
            return false;
        }
        let object = live.value();
        let manifest = desired_object(target, &object, false);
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
            pass.waits_on_registry = true;
            *ownership = Ownership::Refused(match is_settled {
                true => Finding::failed("Conflict", message),
                // The other's next revision may be on its way.
                false => Finding::progressing("WaitingForOwner", message),
            });
        }
        true
    }
}
