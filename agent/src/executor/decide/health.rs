//! Whether a live object is doing what it should. A status about an older generation counts for nothing.

use serde_json::Value;
use towline_common::model::{
    manifest::ObjectId,
    selector,
    spec::{cel::EvaluationError, rules::HealthCheck},
    states::ObjectState,
};
use towline_proto::v1::{LabelRequirement, LabelSelector, Replicas};

pub(crate) use super::custom::definition::can_have_status;
use super::{custom, finding::Finding};

fn number(value: &Value) -> u32 {
    value
        .as_u64()
        .map_or(0, |number| u32::try_from(number).unwrap_or(u32::MAX))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == kind)
}

pub(super) fn condition_is<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    condition(object, kind).filter(|condition| condition["status"] == status)
}

/// A condition's or a container's own reason and message.
pub(super) fn told(source: &Value, fallback: &str) -> (String, String) {
    (
        source["reason"]
            .as_str()
            .filter(|reason| !reason.is_empty())
            .unwrap_or(fallback)
            .into(),
        text(&source["message"]).into(),
    )
}

pub(super) fn progressing((reason, message): (String, String)) -> Finding {
    Finding::progressing(reason, message)
}

pub(super) fn failed((reason, message): (String, String)) -> Finding {
    Finding::failed(reason, message)
}

/// Some controllers write it as text, and some definitions default it to -1. A hash says nothing.
pub(super) fn generation(observed: &Value) -> Option<i64> {
    observed
        .as_i64()
        .or_else(|| observed.as_str()?.parse().ok())
}

pub(super) fn is_behind(object: &Value, observed: &Value) -> bool {
    let observed = generation(observed);
    observed
        .zip(object["metadata"]["generation"].as_i64())
        .is_some_and(|(observed, generation)| observed < generation)
}

pub(super) fn not_observed() -> Finding {
    Finding::progressing(
        "NotObserved",
        "its controller has not yet seen the latest change",
    )
}

pub(super) fn assess(
    id: &ObjectId,
    object: &Value,
    has_status: bool,
    check: Option<&HealthCheck>,
) -> (Finding, Option<Replicas>) {
    let replicas = replicas(id, object);
    let observed = &object["status"]["observedGeneration"];
    // These controllers always say which generation they have seen, so silence means that they have seen none.
    let must_observe = replicas.is_some() || id.is("policy", "PodDisruptionBudget");
    let is_old = is_behind(object, observed) || must_observe && observed.is_null();
    let by_kind = || match is_custom(&id.group) {
        // A suspended one waits by design, although its controller may never look at it.
        true => custom::assess(id, object, has_status),
        false if is_old => not_observed(),
        false => built_in(id, object, replicas),
    };
    let finding = match check {
        Some(check) if !is_old => by_expression(check, object).unwrap_or_else(by_kind),
        Some(check) if check.healthy.is_some() => not_observed(),
        _ => by_kind(),
    };
    (finding, replicas)
}

/// None if the rule says only when the object has failed, and it has not.
fn by_expression(check: &HealthCheck, object: &Value) -> Option<Finding> {
    let too_costly = || {
        let message =
            "the health expression is over the cost limit for an object of this size; simplify it";
        Finding::failed("HealthTooCostly", message)
    };
    match check.failed.as_ref().map(|failed| failed.evaluate(object)) {
        Some(Ok(true)) => {
            return Some(Finding::failed(
                "HealthFailed",
                "the expression health.failed is true",
            ));
        }
        Some(Err(EvaluationError::TooCostly)) => return Some(too_costly()),
        _ => {}
    }
    Some(match check.healthy.as_ref()?.evaluate(object) {
        Ok(true) => Finding::HEALTHY,
        Ok(false) => Finding::progressing("NotHealthy", "the expression health.healthy is false"),
        Err(EvaluationError::TooCostly) => too_costly(),
        Err(EvaluationError::Error(error)) => Finding::progressing(
            "NotHealthy",
            format!("the expression health.healthy has no answer yet: {error}"),
        ),
    })
}

fn replicas(id: &ObjectId, object: &Value) -> Option<Replicas> {
    let count = |field: &str| number(&object["status"][field]);
    let desired = object["spec"]["replicas"]
        .as_u64()
        .map_or(1, |_| number(&object["spec"]["replicas"]));
    let (ready, available) = (count("readyReplicas"), count("availableReplicas"));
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

fn built_in(id: &ObjectId, object: &Value, replicas: Option<Replicas>) -> Finding {
    let (spec, status) = (&object["spec"], &object["status"]);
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
        Some(condition) => progressing(told(condition, &format!("Not{kind}"))),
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
            "NotBound",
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
        ("", "Namespace") => unless(
            status["phase"] != "Terminating",
            "Terminating",
            "it is being deleted",
        ),
        ("apiextensions.k8s.io", _) => condition_is(object, "NamesAccepted", "False").map_or_else(
            || requires("Established"),
            |names| failed(told(names, "NamesNotAccepted")),
        ),
        ("apiregistration.k8s.io", _) => requires("Available"),
        ("", "Node") => requires("Ready"),
        _ => Finding::HEALTHY,
    }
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
        Finding::progressing("InsufficientPods", counts)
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
    let (spec, status) = (&object["spec"], &object["status"]);
    let strategy = &spec["updateStrategy"];
    // Pods below a partition, or under OnDelete, are meant to stay as they are.
    let to_update = if strategy["type"] == "OnDelete" {
        0
    } else {
        desired.saturating_sub(number(&strategy["rollingUpdate"]["partition"]))
    };
    let rolling = |message: String| Finding::progressing("RollingOut", message);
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
            failed(told(stuck, ""))
        }
        _ if let Some(failure) = condition_is(object, "ReplicaFailure", "True") => {
            progressing(told(failure, "ReplicaFailure"))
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
        (_, Some(failure)) => failed(told(failure, "JobFailed")),
        _ if object["spec"]["suspend"] == true => {
            Finding::new(ObjectState::Healthy, "JobSuspended", "it is suspended")
        }
        _ => Finding::progressing("Running", "it has not finished"),
    }
}

fn pod(object: &Value) -> Finding {
    match text(&object["status"]["phase"]) {
        "Succeeded" => Finding::HEALTHY,
        "Failed" => {
            failed(pod_trouble(object).unwrap_or_else(|| told(&object["status"], "PodFailed")))
        }
        _ if condition_is(object, "Ready", "True").is_some() => Finding::HEALTHY,
        _ => progressing(
            pod_trouble(object)
                .unwrap_or_else(|| ("NotReady".into(), "it is not yet ready".into())),
        ),
    }
}

/// Why a pod is not running, unless it is only starting.
pub(super) fn pod_trouble(pod: &Value) -> Option<(String, String)> {
    let mut containers = ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|field| pod["status"][field].as_array())
        .flatten();
    let stuck = containers.find_map(|container| {
        let (name, waiting, ended) = (
            text(&container["name"]),
            &container["state"]["waiting"],
            &container["state"]["terminated"],
        );
        match (waiting["reason"].as_str(), ended["exitCode"].as_i64()) {
            (Some("ContainerCreating" | "PodInitializing"), _) | (None, None | Some(0)) => None,
            (Some(reason), _) => Some((
                reason.into(),
                format!("container {name}: {}", text(&waiting["message"])),
            )),
            // A container's last words are its own output, which may hold anything.
            (None, Some(code)) => Some((
                told(ended, "Error").0,
                format!("container {name} exited with {code}"),
            )),
        }
    });
    stuck.or_else(|| {
        condition_is(pod, "PodScheduled", "False")
            .map(|unscheduled| told(unscheduled, "Unschedulable"))
    })
}

fn is_custom(group: &str) -> bool {
    !is_built_in(group) && !matches!(group, "apiextensions.k8s.io" | "apiregistration.k8s.io")
}

/// Whether Kubernetes itself serves the group. Some others end in `.k8s.io` too, such as the Gateway API's.
pub(crate) fn is_built_in(group: &str) -> bool {
    const GROUPS: &[&str] = &[
        "admissionregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
        "storagemigration",
    ];
    !group.contains('.')
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| GROUPS.contains(&name))
}

/// Whether a workload still has pods from an earlier template.
pub(crate) fn has_old_pods(id: &ObjectId, object: &Value) -> bool {
    let count = |field: &str| number(&object["status"][field]);
    match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet") => count("replicas") > count("updatedReplicas"),
        ("apps", "DaemonSet") => count("currentNumberScheduled") > count("updatedNumberScheduled"),
        _ => false,
    }
}

/// Whether it keeps pods running, and so has to settle after a change.
pub(crate) fn is_workload(id: &ObjectId) -> bool {
    matches!(
        (id.group.as_str(), id.kind.as_str()),
        (
            "apps",
            "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"
        ) | ("", "ReplicationController" | "Pod")
    )
}

/// The label selector of a workload's pods.
pub(crate) fn pod_selector(id: &ObjectId, object: &Value) -> Option<String> {
    let written = &object["spec"]["selector"];
    let labels = match (id.group.as_str(), id.kind.as_str()) {
        ("apps", _) | ("batch", "Job") => &written["matchLabels"],
        ("", "ReplicationController") => written,
        _ => return None,
    };
    let expressions = written["matchExpressions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|requirement| LabelRequirement {
            key: text(&requirement["key"]).into(),
            operator: text(&requirement["operator"]).into(),
            values: requirement["values"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|value| text(value).into())
                .collect(),
        });
    let labels = labels
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value).into()));
    Some(selector::format(&LabelSelector {
        match_labels: labels.collect(),
        match_expressions: expressions.collect(),
    }))
    .filter(|text| !text.is_empty())
}
