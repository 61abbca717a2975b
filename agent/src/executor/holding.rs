//! What the agent holds of one Work: the broker's last word on it, and how far it has got. All of it is saved.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    bundle::{Digest, Packed},
    crypto::sha256,
    evaluator::FairSemaphore,
    manifest::ObjectId,
    names::Account,
    spec::{
        marks::KeepMark,
        removal::{Disposition, RemovalContext, RemovalTerms, carried},
        rules::{DeletionChoice, Rules},
    },
};
use towline_proto::v1::{Directive, HealthRule};

use super::decide::{
    deliveries::{Delivery, DeliveryKind},
    hooks::{awaits_hooks_after, awaits_hooks_before},
    jobs::{Runs, Transition},
    live::Live,
    ownership::is_part_of_agent,
    plan::{Plan, Target, Turn, Wave},
    sparing::Safeguards,
};

/// A large bundle takes many times its size while it is opened.
pub(super) static UNPACKING: FairSemaphore = FairSemaphore::new(4);

pub(super) struct Content {
    pub(super) packed: Packed,
    /// The error says why this agent cannot run it.
    pub(super) plan: Result<Arc<Plan>, String>,
}

impl Content {
    pub(super) fn open(packed: Packed) -> Arc<Self> {
        let plan = packed
            .open()
            .map_err(|error| error.to_string())
            .and_then(Plan::new)
            .map(Arc::new);
        Arc::new(Self { packed, plan })
    }

    pub(super) fn digest(&self) -> Digest {
        self.packed.digest
    }
}

/// A directive with its bundle. A tombstone has none, unless it is in dispute.
pub(super) struct Orders {
    pub(super) directive: Directive,
    pub(super) content: Option<Arc<Content>>,
    /// The agent's identity when this came. Under a later one, the broker must say it again for it to hold.
    pub(super) identity: String,
}

impl Orders {
    /// The broker does not know this Work, and nobody has said yet whether it is to go or to be taken back.
    pub(super) fn is_disputed(&self) -> bool {
        self.directive.suspend
            && self
                .directive
                .tombstone
                .as_ref()
                .is_some_and(|tombstone| tombstone.as_held)
    }
}

/// The bundle of the orders, and then that of the active revision. They may be the same.
pub(super) fn contents<'a>(
    orders: &'a Orders,
    progress: &'a Progress,
) -> impl Iterator<Item = &'a Arc<Content>> {
    orders
        .content
        .iter()
        .chain(progress.active.as_ref().map(|active| &active.content))
}

/// The account that a directive is carried out as: its share's, or else its Work's. None is the agent's own.
pub(super) fn account(
    directive: &Directive,
    plan: Option<&Plan>,
) -> Result<Option<Account>, String> {
    let last_set = directive
        .tombstone
        .as_ref()
        .map_or("", |tombstone| &tombstone.service_account);
    let named = if directive.run_as.is_empty() {
        last_set
    } else {
        &directive.run_as
    };
    Ok(Account::optional(named)
        .map_err(|error| error.to_string())?
        .or_else(|| plan?.account.clone()))
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The revision that is enforced. It trails the orders while they are suspended or wait for a dependency.
    pub(super) active: Option<Active>,
    /// Objects that have left the Work, remembered until they are seen gone or released.
    pub(super) leftovers: BTreeMap<Arc<ObjectId>, Leftover>,
    pub(super) runs: Runs,
    /// The workloads that have settled since they were last changed.
    pub(super) settled: BTreeMap<Arc<ObjectId>, Settled>,
    /// The last revision that was Healthy here.
    pub(super) proven: u32,
    /// The sequence at which it first was.
    pub(super) proven_at: u64,
    /// The fingerprints of the UIDs of the Work's objects, sorted, as of when all were last applied.
    pub(super) uids: Arc<[u64]>,
}

pub(super) fn fingerprint(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_le_bytes(*sha256(bytes.as_ref()).first_chunk().unwrap_or(&[0; 8]))
}

impl Progress {
    pub(super) fn has_uid(&self, uid: &str) -> bool {
        self.uids.binary_search(&fingerprint(uid)).is_ok()
    }

    /// New content for the revision that is active, as after a change of a variable, is never a rollback.
    pub(super) fn transition_to(&self, directive: &Directive) -> Transition {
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

    /// The delivery that `new` content is. One that only divides replicas anew goes on with the last.
    pub(super) fn delivery_of(&self, new: &Plan, directive: &Directive) -> Delivery {
        let begin = |kind| Delivery {
            kind,
            sequence: directive.order_sequence(),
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
    pub(super) fn leftover(
        &self,
        plan: &Plan,
        target: &Target,
        was_ours: bool,
        terms: &RemovalTerms,
    ) -> Leftover {
        Leftover {
            api_version: plan.places[target.place].api_version.clone(),
            turn: target.turn,
            was_ours,
            keep: carried(&plan.rules, &target.id, terms.is_tombstone()),
            mark: KeepMark::on(&target.manifest(), terms.deletion_cause()),
            holds_kept: false,
            users: Vec::new(),
            wanted_at: self.active.as_ref().map_or(0, |active| active.sequence),
            proven: self.proven_under(terms),
        }
    }

    /// The last revision whose takeovers stand. Deleting a Work deletes what it has adopted too.
    pub(super) fn proven_under(&self, terms: &RemovalTerms) -> Option<u32> {
        terms
            .taken_back_after()
            .into_iter()
            .chain((!terms.is_tombstone()).then_some(self.proven))
            .min()
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Settled {
    /// The target's, when it settled.
    pub(super) content: Box<str>,
    /// It has been unavailable since, and its pods have yet to show that this was no crash.
    pub(super) is_in_doubt: bool,
    /// Crashes that were made up for by this time, in the cluster's seconds, no longer count. None in a record that
    /// was taken over from format 1, which only presumes that it has settled.
    pub(super) forgiven: Option<i64>,
}

#[derive(Clone)]
pub(super) struct Active {
    pub(super) content: Arc<Content>,
    pub(super) revision: u32,
    pub(super) sequence: u64,
    /// The last wave that has started. It stays open even if an earlier one falls ill.
    pub(super) wave: Wave,
    pub(super) delivery: Delivery,
    /// Every object has been applied once.
    pub(super) is_complete: bool,
    /// It has been Healthy once, so nothing was left of earlier revisions.
    pub(super) was_healthy: bool,
}

impl Active {
    pub(super) fn plan(&self, health_rules: &[HealthRule]) -> Option<Arc<Plan>> {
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
            .filter(|plan| is_installing && plan.has_hooks)
        else {
            return DeliveryKind::Upgrade;
        };
        match kind {
            DeliveryKind::Unknown => kind,
            DeliveryKind::Install if awaits_hooks_before(&plan.targets, self.wave) => kind,
            _ if awaits_hooks_after(&plan.targets, self.wave) => DeliveryKind::EarlyUpgrade,
            _ => DeliveryKind::Upgrade,
        }
    }
}

#[derive(Clone)]
pub(super) struct Leftover {
    pub(super) api_version: String,
    pub(super) turn: Turn,
    /// It is known to have been created. One that never was need not be waited for if it may not even be read.
    pub(super) was_ours: bool,
    /// A `Keep` in the revision that it left. The broker says so too, unless the cluster has joined anew since.
    pub(super) keep: Option<DeletionChoice>,
    /// A kept object is in it, or uses it. Never cleared: that object is forgotten once it is released.
    pub(super) holds_kept: bool,
    /// The workloads that named it in the revision that it left.
    pub(super) users: Vec<User>,
    /// The keep mark of its last manifest.
    pub(super) mark: Option<KeepMark>,
    /// The last sequence at which it is known to have been wanted. It waits for the objects that were written later.
    pub(super) wanted_at: u64,
    /// It is released if a later revision than this took it over.
    pub(super) proven: Option<u32>,
}

#[derive(Clone)]
pub(super) struct User {
    pub(super) id: Arc<ObjectId>,
    /// The Work that an apply has moved it to. The broker stops saying so before that Work need have come.
    pub(super) heir: Option<String>,
}

impl Leftover {
    pub(super) fn safeguards(
        &self,
        terms: &RemovalTerms,
        rules: &Rules,
        id: &ObjectId,
    ) -> Safeguards {
        let heeds_marks = terms.heeds_marks(rules, id);
        Safeguards {
            mark: self.mark.or(terms.missed_mark(id)).filter(|_| heeds_marks),
            occasion: heeds_marks.then(|| terms.deletion_cause()),
            proven: self
                .proven
                .into_iter()
                .chain(terms.taken_back_after())
                .min(),
        }
    }

    /// Whether it stays for its own sake, whatever other Works want. `agent` is the agent's namespace.
    pub(super) fn is_kept(
        &self,
        terms: &RemovalTerms,
        rules: &Rules,
        id: &ObjectId,
        real_id: &ObjectId,
        live: Option<&Live>,
        agent: &str,
    ) -> bool {
        let around = RemovalContext {
            is_part_of_agent: is_part_of_agent(real_id, agent),
            ..RemovalContext::default()
        };
        terms.disposition(terms.deletion(rules, id, real_id, self.keep), around)
            != Disposition::Delete
            || self.safeguards(terms, rules, id).spare(live).is_some()
    }
}
