//! Keeps the Works that share a Namespace from overwriting each other's labels and annotations.

use serde_json::Value;

use super::{Round, Runner};
use crate::executor::decide::{
    examine::reconciled, finding::Finding, live::Live, namespaces, ownership::Claim, plan::Target,
};

impl Runner {
    /// Returns whether the Namespace's labels or annotations are not the manifest's. Where another Work wants one of
    /// them otherwise, the claim becomes a refusal.
    pub(super) fn check_labels(&self, target: &Target, live: &Live, claim: &mut Claim, round: &mut Round) -> bool {
        if target.is_observed() || target.creates_only() {
            return false;
        }
        let object = live.value();
        let manifest = reconciled(target, &object, false);
        let unmet = namespaces::unmet(&manifest, &object);
        if unmet.is_empty() {
            return namespaces::has_dropped(&manifest, &object, &namespaces::manager(&self.owner.work));
        }
        let registry = self.executor.registry.lock();
        let is_settled = registry.incoming.is_empty();
        let others = registry.other_manifests(&self.owner.work, &target.id);
        drop(registry);
        let dispute = others.into_iter().find_map(|(work, theirs)| {
            let theirs: Value = serde_json::from_str(&theirs).ok()?;
            Some((work, unmet.iter().find_map(|mark| mark.dispute_with(&theirs))?))
        });
        if let Some((work, mark)) = dispute {
            round.waits_on_registry = true;
            let rival = match work.workspace == self.owner.work.workspace {
                true => format!("Work {:?}", work.name),
                false => format!("a Work of workspace {:?}", work.workspace),
            };
            *claim = Claim::Refused(match is_settled {
                true => Finding::failed("Conflict", format!("{rival} gives {mark} another value; make the two agree")),
                // Its next revision may be on its way.
                false => Finding::progressing("WaitingForOwner", format!("{rival} still gives {mark} another value")),
            });
        }
        true
    }
}
