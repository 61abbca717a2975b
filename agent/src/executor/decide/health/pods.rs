//! What a workload or a pod says of its pods and containers.

use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, items},
    selector,
};
use towline_proto::v1::{LabelRequirement, LabelSelector};

use super::status::{Explanation, condition_is, explanation, number, text};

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

/// Why a pod is not running, unless it is only starting.
pub(super) fn pod_problem(pod: &Value) -> Option<Explanation> {
    let status = &pod["status"];
    let mut containers =
        items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    containers.find_map(container_problem).or_else(|| {
        let unscheduled = condition_is(pod, "PodScheduled", "False")?;
        Some(explanation(unscheduled, "Unschedulable"))
    })
}

fn container_problem(container: &Value) -> Option<Explanation> {
    let name = text(&container["name"]);
    let waiting = &container["state"]["waiting"];
    let ended = &container["state"]["terminated"];
    match (waiting["reason"].as_str(), ended["exitCode"].as_i64()) {
        (Some("ContainerCreating" | "PodInitializing"), _) | (None, None | Some(0)) => None,
        (Some(reason), _) => Some(Explanation {
            reason: reason.into(),
            message: format!("container {name}: {}", text(&waiting["message"])),
        }),
        // A container's last words are its own output, which may hold anything.
        (None, Some(code)) => Some(Explanation {
            reason: explanation(ended, "Error").reason,
            message: format!("container {name} exited with {code}"),
        }),
    }
}
