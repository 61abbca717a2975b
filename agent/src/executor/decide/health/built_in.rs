//! The health of Kubernetes' own kinds. A new one gets an arm in [`assess`].
//!
//! `apply::examine` and `pass::apply::health` may then correct the finding. A kind that can wait by
//! design, as a PersistentVolumeClaim does for its first pod, also needs a reason of its own in
//! `examine::may_wait_by_design` and a case in `client::expected_waits`.
//!
//! The tests are end to end, such as `tests/tests/e2e/parity/waiting.rs`.

use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, items},
    states::{AT_MAXIMUM, ObjectState},
};
use towline_proto::v1::Replicas;

use super::{
    pods::pod_problem,
    status::{condition, condition_is, explanation, failed, number, progressing, text},
};
use crate::executor::decide::object::finding::{
    Finding, INSUFFICIENT_PODS, JOB_SUSPENDED, NOT_BOUND, ROLLING_OUT,
};

pub(super) fn assess(id: &ObjectId, object: &Value, replicas: Option<Replicas>) -> Finding {
    let spec = &object["spec"];
    let status = &object["status"];
    let unless = |is_fine: bool, reason: &'static str, message: &str| {
        if is_fine {
            Finding::HEALTHY
        } else {
            Finding::progressing(reason, message)
        }
    };
    let has_address = status["loadBalancer"]["ingress"]
        .as_array()
        .is_some_and(|addresses| !addresses.is_empty());
    let requires = |kind: &str| match condition(object, kind) {
        Some(condition) if condition["status"] == "True" => Finding::HEALTHY,
        Some(condition) => progressing(explanation(condition, &format!("Not{kind}"))),
        None => Finding::progressing(format!("Not{kind}"), format!("it is not yet {kind}")),
    };
    if let Some(replicas) = replicas {
        return workload(object, replicas);
    }
    match (id.group.as_str(), id.kind.as_str()) {
        ("batch", "Job") => job(object),
        ("", "Pod") => pod(object),
        ("", "PersistentVolumeClaim") if status["phase"] == "Lost" => {
            Finding::failed("Lost", "its volume is gone")
        }
        ("", "PersistentVolumeClaim") => unless(
            status["phase"] == "Bound",
            NOT_BOUND,
            "it is not yet bound to a volume",
        ),
        ("", "Service") => unless(
            spec["type"] != "LoadBalancer" || has_address,
            "NoAddress",
            "its load balancer has no address yet",
        ),
        ("networking.k8s.io", "Ingress") => unless(
            has_address,
            "NoAddress",
            "no ingress controller has given it an address yet",
        ),
        ("policy", "PodDisruptionBudget") => budget(status),
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler(object),
        ("", "Namespace") => unless(
            status["phase"] != "Terminating",
            "Terminating",
            "it is being deleted",
        ),
        ("apiextensions.k8s.io", _) => condition_is(object, "NamesAccepted", "False").map_or_else(
            || requires("Established"),
            |names| failed(explanation(names, "NamesNotAccepted")),
        ),
        ("apiregistration.k8s.io", _) => requires("Available"),
        ("", "Node") => requires("Ready"),
        _ => Finding::HEALTHY,
    }
}

pub(super) fn replicas(id: &ObjectId, object: &Value) -> Option<Replicas> {
    let count = |field: &str| number(&object["status"][field]);
    let desired = object["spec"]["replicas"]
        .as_u64()
        .map_or(1, |_| number(&object["spec"]["replicas"]));
    let ready = count("readyReplicas");
    let available = count("availableReplicas");
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet") => Some(Replicas {
            desired,
            updated: count("updatedReplicas"),
            ready,
            available,
        }),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => Some(Replicas {
            desired,
            updated: count("replicas"),
            ready,
            available,
        }),
        ("apps", "DaemonSet") => Some(Replicas {
            desired: count("desiredNumberScheduled"),
            updated: count("updatedNumberScheduled"),
            ready: count("numberReady"),
            available: count("numberAvailable"),
        }),
        _ => None,
    }
}

/// The broker moves other clusters' unused replicas to one that is at its maximum.
fn autoscaler(object: &Value) -> Finding {
    // In autoscaling/v1 the conditions are in an annotation.
    let annotation =
        &object["metadata"]["annotations"]["autoscaling.alpha.kubernetes.io/conditions"];
    let of_v1: Value = serde_json::from_str(text(annotation)).unwrap_or_default();
    let mut conditions = items(&object["status"]["conditions"]).chain(items(&of_v1));
    let is_limited = conditions.any(|it| {
        it["type"] == "ScalingLimited"
            && it["status"] == "True"
            && it["reason"] == "TooManyReplicas"
    });
    // The condition outlasts a raise of the maximum, until the controller next looks.
    let maximum = number(&object["spec"]["maxReplicas"]);
    if !is_limited || number(&object["status"]["desiredReplicas"]) != maximum {
        return Finding::HEALTHY;
    }
    Finding::new(
        ObjectState::Healthy,
        AT_MAXIMUM,
        format!("it wants more than its maximum of {maximum} replicas"),
    )
}

fn budget(status: &Value) -> Finding {
    let healthy = number(&status["currentHealthy"]);
    let needed = number(&status["desiredHealthy"]);
    let expected = number(&status["expectedPods"]);
    let counts = format!("{healthy} of the {needed} pods that it needs are healthy");
    if healthy >= needed {
        Finding::HEALTHY
    } else if healthy >= expected {
        // No wait would bring more pods. A workload that lacks some holds its Work itself.
        Finding::new(
            ObjectState::Healthy,
            "FewerPodsThanBudget",
            format!("{counts}, and no more are expected"),
        )
    } else {
        Finding::progressing(INSUFFICIENT_PODS, counts)
    }
}

fn workload(
    object: &Value,
    Replicas {
        desired,
        updated,
        available,
        ..
    }: Replicas,
) -> Finding {
    let spec = &object["spec"];
    let status = &object["status"];
    let strategy = &spec["updateStrategy"];
    // Pods below a partition, or under OnDelete, are meant to stay as they are.
    let to_update = if strategy["type"] == "OnDelete" {
        0
    } else {
        desired.saturating_sub(number(&strategy["rollingUpdate"]["partition"]))
    };
    let rolling = |message: String| Finding::progressing(ROLLING_OUT, message);
    let is_outdated = updated < desired.max(number(&status["replicas"]));
    match number(&status["replicas"]).saturating_sub(desired) {
        0 if updated >= to_update && available >= desired => Finding::HEALTHY,
        _ if spec["paused"] == true && is_outdated => Finding::progressing(
            "Paused",
            format!(
                "it is paused with spec.paused, and {updated} of {desired} replicas are updated"
            ),
        ),
        _ if let Some(stuck) = condition(object, "Progressing")
            .filter(|condition| condition["reason"] == "ProgressDeadlineExceeded") =>
        {
            failed(explanation(stuck, ""))
        }
        _ if let Some(failure) = condition_is(object, "ReplicaFailure", "True") => {
            progressing(explanation(failure, "ReplicaFailure"))
        }
        _ if updated < to_update => rolling(format!("{updated} of {desired} replicas are updated")),
        old @ 1.. => rolling(format!("{old} old replicas are still running")),
        0 => rolling(format!("{available} of {desired} replicas are available")),
    }
}

fn job(object: &Value) -> Finding {
    match (
        condition_is(object, "Complete", "True"),
        condition_is(object, "Failed", "True"),
    ) {
        (Some(_), _) => Finding::HEALTHY,
        (_, Some(failure)) => failed(explanation(failure, "JobFailed")),
        _ if object["spec"]["suspend"] == true => {
            Finding::new(ObjectState::Healthy, JOB_SUSPENDED, "it is suspended")
        }
        _ => Finding::progressing("Running", "it has not finished"),
    }
}

fn pod(object: &Value) -> Finding {
    match text(&object["status"]["phase"]) {
        "Succeeded" => Finding::HEALTHY,
        "Failed" => failed(
            pod_problem(object).unwrap_or_else(|| explanation(&object["status"], "PodFailed")),
        ),
        _ if condition_is(object, "Ready", "True").is_some() => Finding::HEALTHY,
        _ => match pod_problem(object) {
            Some(why) => progressing(why),
            None => Finding::progressing("NotReady", "it is not yet ready"),
        },
    }
}
