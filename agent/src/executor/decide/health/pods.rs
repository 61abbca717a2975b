//! What a workload or a pod says of its pods and containers.

use serde_json::Value;
use towline_common::model::{manifest::ObjectId, selector};
use towline_proto::v1::{LabelRequirement, LabelSelector};

use super::status::{condition_is, number, reason_and_message, text};

/// Why a pod is not running, unless it is only starting.
pub(crate) fn pod_problem(pod: &Value) -> Option<(String, String)> {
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
                reason_and_message(ended, "Error").0,
                format!("container {name} exited with {code}"),
            )),
        }
    });
    stuck.or_else(|| {
        condition_is(pod, "PodScheduled", "False")
            .map(|unscheduled| reason_and_message(unscheduled, "Unschedulable"))
    })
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
