//! What the agent has done of one Work, and what it has yet to remove. All of it is saved.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    crypto::sha256,
    manifest::ObjectId,
    spec::{
        marks::KeepMark,
        removal::{RemovalTerms, carried_choice},
    },
};
use towline_proto::v1::{CheckResult, Directive, HealthRule};

use super::desired::{Content, Desired};
use crate::executor::decide::{
    helm::takeover::Takeover,
    plan::{
        ApplyPlan, ChartPart, Target, Wave,
        delivery::{Delivery, DeliveryKind},
        hooks::{awaits_hooks_after, awaits_hooks_before},
        jobs::{Runs, Transition},
    },
    prune::candidate::{Lifetime, PruneCandidate},
};

/// The bundle of the directive, and then that of the active revision. They may be the same.
pub(crate) fn contents<'a>(
    desired: &'a Desired,
    progress: &'a Progress,
) -> impl Iterator<Item = &'a Arc<Content>> {
    desired
        .content
        .iter()
        .chain(progress.active.as_ref().map(|active| &active.content))
}

/// As [`contents`], and then the bundle that a hold would bring back.
pub(crate) fn kept_contents<'a>(
    desired: &'a Desired,
    progress: &'a Progress,
) -> impl Iterator<Item = &'a Arc<Content>> {
    let before = progress.before.as_ref().and_then(|it| it.active.as_ref());
    contents(desired, progress).chain(before.map(|active| &active.content))
}

/// How far the agent has got with one Work.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// The revision that is enforced. It trails the directive while that is suspended or held, or
    /// waits for a dependency.
    pub(crate) active: Option<Active>,
    /// Objects that have left the Work, remembered until they are seen gone or released.
    pub(crate) prune_candidates: BTreeMap<Arc<ObjectId>, PruneCandidate>,
    pub(crate) runs: Runs,
    /// The workloads that have settled since they were last changed.
    pub(crate) settled: BTreeMap<Arc<ObjectId>, Settled>,
    /// The last revision that was Healthy here.
    pub(crate) last_healthy_revision: u32,
    /// The sequence at which it first was.
    pub(crate) last_healthy_sequence: u64,
    /// The fingerprints of the UIDs of the Work's objects, sorted, as of when all were last
    /// applied.
    pub(crate) uids: Arc<[u64]>,
    /// Set once a chart that adopts has looked for its Helm release.
    pub(crate) takeover: Option<Arc<Takeover>>,
    /// A tombstone has taken the place of the active revision.
    pub(crate) is_leaving: bool,
    /// All of this as it was before the last change, until something has been written for that. A
    /// hold that comes first brings it back. It has no `before` of its own.
    pub(crate) before: Option<Arc<Progress>>,
    pub(crate) breaches: Option<Arc<Breaches>>,
}

/// The checks that have been breached in one soak.
#[derive(PartialEq)]
pub(crate) struct Breaches {
    pub(crate) soak_id: u64,
    pub(crate) results: Vec<CheckResult>,
}

/// It is saved, so it must never change.
pub(crate) fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_le_bytes(*sha256(bytes.as_ref()).first_chunk().unwrap_or(&[0; 8]))
}

impl Progress {
    /// Whether the active revision has the content that is desired, or the tombstone is in force.
    pub(crate) fn has_content_of(&self, desired: &Desired) -> bool {
        let active = self.active.as_ref().map(|active| active.content.digest());
        match &desired.content {
            Some(content) => active == Some(content.digest()),
            None => self.is_leaving,
        }
    }

    /// Whether what is desired is a change for which nothing has been written.
    pub(crate) fn has_yet_to_begin(&self, desired: &Desired) -> bool {
        self.before.is_some() || !self.has_content_of(desired)
    }

    /// Whether the active revision has been Healthy once, so that nothing was left of earlier ones.
    pub(crate) fn was_healthy(&self) -> bool {
        self.active
            .as_ref()
            .is_some_and(|active| active.was_healthy)
    }

    /// Whether the next delivery is known to be an upgrade or a rollback.
    pub(crate) fn is_installed(&self) -> bool {
        let next = self.active.as_ref().map(Active::next_kind);
        matches!(
            next,
            Some(DeliveryKind::Upgrade | DeliveryKind::EarlyUpgrade)
        )
    }

    pub(crate) fn is_taking_over(&self) -> bool {
        self.takeover.as_deref().is_some_and(Takeover::is_under_way)
    }

    pub(crate) fn has_uid(&self, uid: &str) -> bool {
        self.uids.binary_search(&fingerprint(uid)).is_ok()
    }

    /// New content for the revision that is active, as after a change of a variable, is never a
    /// rollback.
    pub(crate) fn transition_to(&self, directive: &Directive) -> Transition {
        match &directive.rollback {
            _ if self
                .active
                .as_ref()
                .is_some_and(|active| active.revision == directive.revision) =>
            {
                Transition::Forward
            }
            Some(rollback) => Transition::Rollback(rollback.to_revision),
            None if directive.missed_rollback.is_some() => Transition::PastMissedRollback,
            None => Transition::Forward,
        }
    }

    /// The delivery that `new` content is. One that only divides replicas anew goes on with the
    /// last.
    pub(crate) fn delivery_of(&self, new: &ApplyPlan, directive: &Directive) -> Delivery {
        let begin = |kind| Delivery {
            kind,
            sequence: directive.desired_sequence(),
        };
        let Some(active) = &self.active else {
            return begin(DeliveryKind::Unknown);
        };
        let is_rescaled = || {
            active
                .content
                .plan
                .as_ref()
                .is_ok_and(|old| old.is_rescaled(new))
        };
        if new.has_hooks && active.revision == directive.revision && is_rescaled() {
            return active.delivery;
        }
        match (active.next_kind(), self.transition_to(directive)) {
            (DeliveryKind::Upgrade | DeliveryKind::EarlyUpgrade, Transition::Rollback(_)) => {
                begin(DeliveryKind::Rollback)
            }
            (kind, _) => begin(kind),
        }
    }

    /// What a target of the active revision becomes when it leaves on these terms.
    pub(crate) fn prune_candidate(
        &self,
        plan: &ApplyPlan,
        target: &Target,
        was_ours: bool,
        terms: &RemovalTerms,
    ) -> PruneCandidate {
        PruneCandidate {
            api_version: plan.collections[target.collection].api_version.clone(),
            apply_order: target.apply_order,
            was_ours,
            keep: carried_choice(&plan.rules, &target.id, terms.is_tombstone()),
            mark: KeepMark::on(&target.manifest(), terms.deletion_cause()),
            lifetime: match target.chart_part {
                Some(ChartPart::Definition) => Lifetime::Cluster,
                _ => Lifetime::of(&target.id, target.hook),
            },
            holds_kept: false,
            users: Vec::new(),
            wanted_at: self.active.as_ref().map_or(0, |active| active.sequence),
            last_lasting_revision: self.last_lasting_revision(terms),
        }
    }

    /// The last revision whose takeovers stand. Deleting a Work deletes what it has adopted too.
    pub(crate) fn last_lasting_revision(&self, terms: &RemovalTerms) -> Option<u32> {
        terms
            .taken_back_after()
            .into_iter()
            .chain((!terms.is_tombstone()).then_some(self.last_healthy_revision))
            .min()
    }
}

/// The record that a workload has stayed up for its settle time.
#[derive(Clone, PartialEq)]
pub(crate) struct Settled {
    /// The target's, when it settled.
    pub(crate) content: Box<str>,
    /// It has been unavailable since, and its pods have yet to show that this was no crash.
    pub(crate) is_in_doubt: bool,
    /// Crashes that were made up for by this time, in the cluster's seconds, no longer count. None
    /// in a record that was taken over from format 1, which only presumes that it has settled.
    pub(crate) forgiven: Option<i64>,
}

/// The revision that is enforced.
#[derive(Clone)]
pub(crate) struct Active {
    pub(crate) content: Arc<Content>,
    pub(crate) revision: u32,
    pub(crate) sequence: u64,
    /// The last wave that has started. It stays open even if an earlier one turns unhealthy.
    pub(crate) wave: Wave,
    pub(crate) delivery: Delivery,
    /// It is a chart's install, and has made something other than Namespaces and CRDs.
    pub(crate) has_objects: bool,
    /// Every object has been applied once.
    pub(crate) is_complete: bool,
    /// It has been Healthy once, so nothing was left of earlier revisions.
    pub(crate) was_healthy: bool,
}

impl Active {
    pub(crate) fn plan(&self, health_rules: &[HealthRule]) -> Option<Arc<ApplyPlan>> {
        Some(
            self.content
                .plan
                .as_ref()
                .ok()?
                .fitted(self.delivery, self.wave, health_rules),
        )
    }

    /// What kind of delivery follows this one, unless it is a rollback.
    fn next_kind(&self) -> DeliveryKind {
        let kind = self.delivery.kind;
        let is_installing = matches!(
            kind,
            DeliveryKind::Unknown | DeliveryKind::Install | DeliveryKind::EarlyUpgrade
        );
        let Some(plan) = self
            .plan(&[])
            .filter(|plan| is_installing && plan.tells_installs())
        else {
            return DeliveryKind::Upgrade;
        };
        // A chart that is rendered as an upgrade may insist on finding what its install made.
        let is_empty_chart = plan.release.is_some() && !self.has_objects && !self.is_complete;
        match kind {
            DeliveryKind::Unknown => kind,
            DeliveryKind::Install if is_empty_chart => kind,
            DeliveryKind::Install if awaits_hooks_before(&plan.targets, self.wave) => kind,
            _ if awaits_hooks_after(&plan.targets, self.wave) => DeliveryKind::EarlyUpgrade,
            _ => DeliveryKind::Upgrade,
        }
    }
}
