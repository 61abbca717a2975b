//! The API server's defaults that follow from other fields. It fills each in once, and keeps it
//! when those change.

use serde_json::{Value, json};
use towline_common::model::manifest::ObjectId;

use crate::executor::decide::{
    object::{fields::Managers, kinds::is_built_in},
    plan::Target,
};

/// Whether a new object would not get `live`, which stands at `path` beside the manifest's fields
/// `wanted`.
///
/// `path` has no indexes of lists.
pub(super) fn is_stale(target: &Target, path: &[&str], wanted: &Value, live: &Value) -> bool {
    let id = &*target.id;
    match path {
        _ if !is_built_in(&id.group) => false,
        // Two names for one field. Either brings the other back.
        [.., "template", "spec", "serviceAccount"] => *live != wanted["serviceAccountName"],
        [.., "template", "spec", "serviceAccountName"] => *live != wanted["serviceAccount"],
        _ if target.has_immutable_spec() => false,
        [.., "containers" | "initContainers", "imagePullPolicy"] => {
            *live != pull_policy(&wanted["image"])
        }
        [.., "volumes", "image", "pullPolicy"] => *live != pull_policy(&wanted["reference"]),
        [.., "volumes", "emptyDir"] => wanted.as_object().is_some_and(|volume| volume.len() > 1),
        ["spec", "strategy" | "updateStrategy", "rollingUpdate"] => match wanted["type"].as_str() {
            None | Some("") => false,
            // A StatefulSet gets a partition only together with a default type.
            Some("RollingUpdate") => id.kind == "StatefulSet",
            Some(_) => true,
        },
        ["spec", "updateStrategy"] if id.kind == "StatefulSet" => {
            live["type"] != "RollingUpdate" || live["rollingUpdate"]["partition"] != json!(0)
        }
        // How the first version of the API shows what only the second can say.
        [
            "metadata",
            "annotations",
            "autoscaling.alpha.kubernetes.io/metrics" | "autoscaling.alpha.kubernetes.io/behavior",
        ] => true,
        ["spec", "policyTypes"] => {
            let has_egress = wanted["egress"]
                .as_array()
                .is_some_and(|rules| !rules.is_empty());
            live.as_array()
                .is_some_and(|types| types.iter().any(|it| it == "Egress") != has_egress)
        }
        ["spec", "selector"] if id.kind == "ReplicationController" => {
            *live != wanted["template"]["metadata"]["labels"]
        }
        _ => false,
    }
}

/// Whether a field must go whoever has it, for what the manifest says elsewhere.
pub(super) fn is_superseded(
    id: &ObjectId,
    path: &[&str],
    manifest: &Value,
    managers: &Managers<'_>,
) -> bool {
    match (id.kind.as_str(), path) {
        _ if !is_built_in(&id.group) => false,
        ("ConfigMap", ["data", key]) => !manifest["binaryData"][key].is_null(),
        ("ConfigMap", ["binaryData", key]) => !manifest["data"][key].is_null(),
        ("ClusterRole", ["rules"]) => {
            manifest["aggregationRule"].is_null()
                && managers
                    .others
                    .iter()
                    .any(|it| it.name.contains("aggregation"))
        }
        _ => false,
    }
}

/// The default to state in place of `live`, where the server would put that back if the field were
/// only left out.
pub(super) fn to_state(id: &ObjectId, path: &[&str], live: &Value) -> Option<Value> {
    (id.is("", "Service") && path == ["spec", "ipFamilyPolicy"] && *live == "PreferDualStack")
        .then(|| "SingleStack".into())
}

/// Whether no controller writes here, so that a manifest and the server's defaults make up all of
/// it.
pub(super) fn is_written_whole(id: &ObjectId, path: &[&str]) -> bool {
    const ALLOCATED: &[&str] = &[
        "clusterIP",
        "clusterIPs",
        "ipFamilies",
        "ipFamilyPolicy",
        "nodePort",
        "healthCheckNodePort",
        "loadBalancerClass",
    ];
    match (id.group.as_str(), id.kind.as_str(), path) {
        (_, _, ["spec", "paused" | "suspend"]) => false,
        ("", "Service", ["spec", .., field]) => !ALLOCATED.contains(field),
        ("", "ReplicationController", ["spec", "template", ..]) => true,
        ("apps" | "batch" | "autoscaling" | "policy", _, ["spec", _, ..])
        | (_, "NetworkPolicy", ["spec", _, ..]) => true,
        (_, "RoleBinding" | "ClusterRoleBinding", ["subjects"]) | (_, "Role", ["rules"]) => true,
        _ => false,
    }
}

/// Whether a Service would stay headless although its manifest no longer says so. The server keeps
/// an address, and `None`, that an update leaves out.
pub(crate) fn stays_headless(
    id: &ObjectId,
    manifest: &Value,
    live: &Value,
    former: Option<&Value>,
) -> bool {
    let is_headless = |service: &Value| {
        service["spec"]["clusterIP"] == "None" || service["spec"]["clusterIPs"][0] == "None"
    };
    let was_stated = || {
        former.is_some_and(is_headless)
            || Managers::of(live)
                .below("f:spec")
                .below("f:clusterIP")
                .ours
                .is_some()
    };
    id.is("", "Service")
        && is_headless(live)
        && !is_headless(manifest)
        && manifest["spec"]["type"] != "ExternalName"
        && was_stated()
}

fn pull_policy(image: &Value) -> &'static str {
    let image = image.as_str().unwrap_or_default();
    let name = image.split('@').next().unwrap_or_default();
    let tag = name
        .rsplit('/')
        .next()
        .and_then(|last| last.split_once(':'))
        .map(|(_, tag)| tag);
    match tag {
        Some("latest") => "Always",
        None if !image.contains('@') => "Always",
        _ => "IfNotPresent",
    }
}

/// Whether the server gives the object its template's labels, which it does only if it has none of
/// its own.
pub(crate) fn takes_template_labels(target: &Target) -> bool {
    (target.id.is("batch", "Job") || target.id.is("", "ReplicationController"))
        && target.manifest()["metadata"]["labels"]
            .as_object()
            .is_none_or(|labels| labels.is_empty())
}
