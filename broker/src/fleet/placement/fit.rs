//! Whether a placement allows one cluster, and why not.

use towline_common::model::{
    names::{Labels, Name},
    selector,
    states::{CORDON, TaintEffect},
};
use towline_proto::v1::{Choice, Toleration};

use crate::fleet::{
    Fleet,
    records::{AssignmentKey, Cluster, Key, Taint, Work},
};

pub(super) enum FilterReason<'a> {
    Deleted,
    NotJoined,
    NotNamed,
    Selector,
    Claims,
    Tainted(&'a Taint),
}

impl Cluster {
    /// Silence changes nothing here: a cluster that is away stays a target.
    pub(in crate::fleet) fn accepts_work(&self) -> bool {
        !self.removing
            && (self.member.is_some() || self.share.as_ref().is_some_and(|share| share.accepted))
    }
}

impl Work {
    /// The list is sorted when the Work is applied.
    pub(in crate::fleet) fn names(&self, cluster: &Name) -> bool {
        self.placement()
            .clusters
            .binary_search_by(|name| name.as_str().cmp(cluster))
            .is_ok()
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists" || toleration.value == taint.value)
}

impl Fleet {
    pub(in crate::fleet) fn claims(&self, cluster: &Key) -> Option<&Labels> {
        self.clusters
            .get(&cluster.host())
            .map(|host| &*host.link.claims)
    }

    pub(super) fn filter_reason<'a>(
        &self,
        key: &Key,
        work: &Work,
        at: &Key,
        cluster: &'a Cluster,
    ) -> Option<FilterReason<'a>> {
        let placement = work.placement();
        // A retained copy still runs, so a move that is taken back finds the Work there.
        let is_new = || {
            self.assignments
                .get(&AssignmentKey::new(key, &at.name))
                .is_none_or(|it| it.has_tombstone())
        };
        let lacks_claims = |wanted| {
            !self
                .claims(at)
                .is_some_and(|claims| selector::matches(wanted, claims))
        };
        let repels = |taint: &&Taint| {
            !placement
                .tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
                && (taint.effect == TaintEffect::NoExecute || is_new())
        };
        Some(if work.deletion.is_some() {
            FilterReason::Deleted
        } else if !cluster.accepts_work() {
            FilterReason::NotJoined
        } else if !placement.clusters.is_empty() && !work.names(&at.name) {
            FilterReason::NotNamed
        } else if placement
            .selector
            .as_ref()
            .is_some_and(|wanted| !selector::matches(wanted, &cluster.meta.labels))
        {
            FilterReason::Selector
        } else if placement.claim_selector.as_ref().is_some_and(lacks_claims) && is_new() {
            FilterReason::Claims
        } else {
            FilterReason::Tainted(cluster.settings.taints.iter().find(repels)?)
        })
    }
}

pub(crate) fn explain(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    at: &Key,
    cluster: &Cluster,
) -> Choice {
    let placement = work.placement();
    let unmatched = |what, wanted: &Option<_>| {
        format!(
            "its {what} do not match {}",
            wanted.as_ref().map(selector::format).unwrap_or_default()
        )
    };
    let (reason, message) = match fleet.filter_reason(key, work, at, cluster) {
        Some(FilterReason::Deleted) => ("Deleting", "the Work is being deleted".into()),
        Some(FilterReason::NotJoined) => ("NotJoined", fleet.cluster_verdict(at, cluster).message),
        Some(FilterReason::NotNamed) => ("NotNamed", "placement.clusters does not name it".into()),
        Some(FilterReason::Selector) => {
            ("SelectorMismatch", unmatched("labels", &placement.selector))
        }
        Some(FilterReason::Claims) => (
            "ClaimMismatch",
            unmatched("claims", &placement.claim_selector),
        ),
        Some(FilterReason::Tainted(taint)) if taint.key == CORDON => {
            ("Tainted", "it is cordoned".into())
        }
        Some(FilterReason::Tainted(taint)) => (
            "Tainted",
            format!("the Work does not tolerate its taint {taint}"),
        ),
        None if work.failed_over.contains(&at.name) => (
            "FailedOver",
            format!(
                "it was silent for {}, and others took its place",
                placement.failover_after
            ),
        ),
        None if fleet.holds(key, &at.name) => ("", String::new()),
        None if fleet.tally(key).targets() < placement.count() => (
            "NotReady",
            "a Work with failoverAfter goes only to a cluster that is Ready".into(),
        ),
        None => (
            "CountReached",
            format!(
                "placement.count is {}, and others were chosen",
                placement.count()
            ),
        ),
    };
    Choice {
        cluster: at.name.to_string(),
        chosen: reason.is_empty(),
        reason: reason.into(),
        message,
    }
}
