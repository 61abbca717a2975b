//! What the agent's Deployment and Lease say of it.

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::api::DynamicObject;
use towline_common::kubernetes::install::{CONNECTED, LINK_ANNOTATION};

use super::resource::{AVAILABLE, BROKER_CONNECTED};
use crate::conditions::ConditionUpdate;

/// True only when every pod is of the latest template, so that waiting for it waits for an upgrade
/// too.
pub(super) fn available(deployment: Option<&DynamicObject>) -> ConditionUpdate {
    let Some(deployment) = deployment else {
        return ConditionUpdate::new(
            AVAILABLE,
            false,
            "NotInstalled",
            "the agent's Deployment does not exist",
        );
    };
    let status = &deployment.data["status"];
    let number = |field: &str| status[field].as_i64().unwrap_or(0);
    let wanted = deployment.data["spec"]["replicas"].as_i64().unwrap_or(1);
    let all = number("replicas");
    let updated = number("updatedReplicas");
    let ready = number("availableReplicas");
    let counts = format!("{ready} available and {updated} up to date, of {wanted} wanted");
    if Some(number("observedGeneration")) < deployment.metadata.generation {
        return ConditionUpdate::new(
            AVAILABLE,
            false,
            "RollingOut",
            "the Deployment has changed, and its pods have yet to",
        );
    }
    if updated >= wanted && all == updated && ready >= wanted {
        return ConditionUpdate::new(AVAILABLE, true, "PodsAvailable", counts);
    }
    let stuck = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| {
            condition["reason"] == "ProgressDeadlineExceeded"
                || condition["type"] == "ReplicaFailure" && condition["status"] == "True"
        });
    match stuck.and_then(|condition| condition["message"].as_str()) {
        Some(why) => {
            ConditionUpdate::new(AVAILABLE, false, "RolloutStuck", format!("{counts}: {why}"))
        }
        None if updated < wanted || all > updated => {
            ConditionUpdate::new(AVAILABLE, false, "RollingOut", counts)
        }
        None => ConditionUpdate::new(AVAILABLE, false, "PodsUnavailable", counts),
    }
}

/// Whether an agent holds the Lease and renews it. A second duration allows for clocks that differ.
pub(super) fn is_held(lease: &Lease, now: Timestamp) -> bool {
    lease.spec.as_ref().is_some_and(|spec| {
        let timeout = 2 * i64::from(spec.lease_duration_seconds.unwrap_or(0));
        spec.holder_identity
            .as_ref()
            .is_some_and(|holder| !holder.is_empty())
            && spec
                .renew_time
                .as_ref()
                .is_some_and(|renewed| now.as_second() - renewed.0.as_second() <= timeout)
    })
}

pub(super) fn broker_connected(lease: Option<&Lease>, now: Timestamp) -> ConditionUpdate {
    let Some(lease) = lease.filter(|lease| is_held(lease, now)) else {
        return ConditionUpdate::new(
            BROKER_CONNECTED,
            None,
            "AgentSilent",
            "no agent is renewing the Lease",
        );
    };
    match lease
        .metadata
        .annotations
        .as_ref()
        .and_then(|annotations| annotations.get(LINK_ANNOTATION))
    {
        Some(link) if link == CONNECTED => ConditionUpdate::new(
            BROKER_CONNECTED,
            true,
            "Connected",
            "the agent has a session with its broker",
        ),
        Some(why) => ConditionUpdate::new(BROKER_CONNECTED, false, "NotConnected", why),
        None => ConditionUpdate::new(
            BROKER_CONNECTED,
            None,
            "AgentSilent",
            "the agent has not said how its link is",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn old_pods_that_still_serve_do_not_make_an_upgrade_available() {
        let reason = |observed, all, updated, ready, conditions: Value| {
            let deployment = json!({
                "metadata": {"generation": 2},
                "spec": {"replicas": 1},
                "status": {
                    "observedGeneration": observed,
                    "replicas": all,
                    "updatedReplicas": updated,
                    "availableReplicas": ready,
                    "conditions": conditions,
                },
            });
            available(Some(&serde_json::from_value(deployment).unwrap())).reason
        };
        assert_eq!(reason(2, 1, 1, 1, json!([])), "PodsAvailable");
        assert_eq!(reason(1, 1, 1, 1, json!([])), "RollingOut");
        assert_eq!(reason(2, 2, 1, 1, json!([])), "RollingOut");
        assert_eq!(reason(2, 1, 1, 0, json!([])), "PodsUnavailable");
        assert_eq!(
            reason(
                2,
                2,
                1,
                1,
                json!([{"reason": "ProgressDeadlineExceeded", "message": "m"}])
            ),
            "RolloutStuck"
        );
    }

    #[test]
    fn the_last_word_of_a_dead_agent_is_not_believed() {
        let holds = |holder: &str, link: &str, second| {
            let lease = json!({"metadata": {"annotations": {LINK_ANNOTATION: link}}, "spec": {
                "holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "1970-01-01T00:00:00.000000Z",
            }});
            let now = Timestamp::from_second(second).unwrap();
            broker_connected(Some(&serde_json::from_value(lease).unwrap()), now).status
        };
        assert_eq!(holds("pod", "Connected", 5), Some(true));
        assert_eq!(holds("pod", "connection refused", 5), Some(false));
        assert_eq!(holds("pod", "Connected", 31), None);
        assert_eq!(holds("", "Connected", 5), None);
    }
}
