//! Tells why a cluster was not chosen for a Work.

use towline_common::model::{selector, states::CORDON};

use super::filter::{FilterReason, filter_reason};
use crate::fleet::{
    assignment::status::Explanation,
    model::{assignment_state::Connectivity, fleet::Fleet},
    records::{Cluster, Key, Work},
    status::cluster::cluster_condition,
};

/// None if the cluster `at` is chosen.
pub(crate) fn explain_not_chosen(
    fleet: &Fleet,
    key: &Key,
    work: &Work,
    at: &Key,
    cluster: &Cluster,
) -> Option<Explanation> {
    let placement = work.placement();
    let mismatch = |what, wanted: &Option<_>| {
        let wanted = wanted.as_ref().map(selector::format).unwrap_or_default();
        format!("its {what} do not match {wanted}")
    };
    let explanation = match filter_reason(fleet, key, work, at, cluster) {
        Some(FilterReason::WorkDeleted) => {
            Explanation::new("Deleting", "the Work is being deleted")
        }
        Some(FilterReason::NotJoined) => {
            Explanation::new("NotJoined", cluster_condition(fleet, at, cluster).message)
        }
        Some(FilterReason::NotNamed) => {
            Explanation::new("NotNamed", "placement.clusters does not name it")
        }
        Some(FilterReason::Selector) => {
            Explanation::new("SelectorMismatch", mismatch("labels", &placement.selector))
        }
        Some(FilterReason::Claims) => Explanation::new(
            "ClaimMismatch",
            mismatch("claims", &placement.claim_selector),
        ),
        Some(FilterReason::Tainted(taint)) if taint.key == CORDON => {
            Explanation::new("Tainted", "it is cordoned")
        }
        Some(FilterReason::Tainted(taint)) => Explanation::new(
            "Tainted",
            format!("the Work does not tolerate its taint {taint}"),
        ),
        None if work.failed_over.contains(&at.name) => {
            let after = &placement.failover_after;
            let message = format!("it was silent for {after}, and others took its place");
            Explanation::new("FailedOver", message)
        }
        None if fleet.holds(key, &at.name) => return None,
        None if work.is_scheduled() => explain_unscheduled(fleet, key, work, at),
        None if fleet.state_counts(key).targets() < placement.count() => Explanation::new(
            "NotReady",
            "a Work with failoverAfter goes only to a cluster that is Ready",
        ),
        None => {
            let count = placement.count();
            let message = format!("placement.count is {count}, and others were chosen");
            Explanation::new("CountReached", message)
        }
    };
    Some(explanation)
}

/// For a cluster that the placement allows.
fn explain_unscheduled(fleet: &Fleet, key: &Key, work: &Work, at: &Key) -> Explanation {
    let schedule = &work.schedule;
    let count = work.placement().count;
    let displaced = schedule.displaced.get(&at.name).filter(|it| !it.is_over);

    if let Some(displacement) = displaced {
        let message = format!("others took its place, as {}", displacement.trouble);
        Explanation::new("FailedOver", message)
    } else if schedule.due.is_some() {
        Explanation::new("Scheduling", "the broker is choosing the Work's clusters")
    } else if let Some(count) = count.filter(|count| fleet.state_counts(key).targets() >= *count) {
        Explanation::new(
            "CountReached",
            format!("placement.count is {count}, and others were chosen"),
        )
    } else if !work.goes_everywhere() && schedule.shortfall.is_none() {
        Explanation::new("NotNeeded", "the replicas are on other clusters")
    } else if fleet.connectivity(at) != Connectivity::Up {
        Explanation::new(
            "NotReady",
            "this placement goes only to a cluster that is Ready",
        )
    } else {
        Explanation::new(
            "DoesNotFit",
            "it lacks room for the Work's pods, does not serve its kinds, or cannot say",
        )
    }
}
