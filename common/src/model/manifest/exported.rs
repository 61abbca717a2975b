//! Removes from a manifest what belongs to the cluster that it was exported from.

use serde_json::Value;

use super::{
    object::{OWNER_ANNOTATION, OWNER_LABEL, ObjectId},
    value::items,
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const SERVER_METADATA: &[&str] = &[
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

const CONTROLLER_ANNOTATIONS: &[&str] = &[
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "batch.kubernetes.io/job-tracking",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
];

const JOB_LABELS: &[&str] = &["controller-uid", "batch.kubernetes.io/controller-uid"];

const NODE_PORTS_DROPPED: &str =
    "its node ports were dropped as allocated; to keep them, remove its uid and resourceVersion";

/// Returns a warning where a dropped value might have been the user's choice.
pub(super) fn clean(object: &mut Value, id: &ObjectId) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let is_exported = ["uid", "resourceVersion"]
        .iter()
        .any(|key| metadata[key].as_str().is_some_and(|text| !text.is_empty()));
    let warning = if is_exported {
        clean_exported(object, id)
    } else {
        None
    };
    remove(object, "/metadata", SERVER_METADATA);
    remove(
        object,
        "/metadata/annotations",
        &[LAST_APPLIED, OWNER_ANNOTATION],
    );
    remove(object, "/metadata/labels", &[OWNER_LABEL]);
    for key in ["annotations", "labels"] {
        if object["metadata"][key]
            .as_object()
            .is_none_or(|map| map.is_empty())
        {
            remove(object, "/metadata", &[key]);
        }
    }
    warning
}

fn clean_exported(object: &mut Value, id: &ObjectId) -> Option<&'static str> {
    // What its author last gave kubectl tells a chosen value from an allocated one.
    let authored = object["metadata"]["annotations"][LAST_APPLIED].as_str();
    let authored: Value = authored
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    remove(object, "", &["status"]);
    remove(object, "/metadata", &["ownerReferences", "finalizers"]);
    remove(object, "/metadata/annotations", CONTROLLER_ANNOTATIONS);
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Service") => return clean_service(object, &authored),
        ("", "PersistentVolumeClaim") if authored["spec"]["volumeName"].is_null() => {
            remove(object, "/spec", &["volumeName"])
        }
        ("", "PersistentVolume") => remove(object, "/spec/claimRef", &["uid", "resourceVersion"]),
        ("", "Pod") if authored["spec"]["nodeName"].is_null() => {
            remove(object, "/spec", &["nodeName"])
        }
        ("", "ServiceAccount") if authored["secrets"].is_null() => remove(object, "", &["secrets"]),
        ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
            remove(object, "", &["data"])
        }
        (_, "ClusterRole") if object["aggregationRule"].is_object() => {
            remove(object, "", &["rules"])
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            remove(object, "/spec", &["selector"]);
            remove(object, "/spec/template/metadata/labels", JOB_LABELS);
            remove(object, "/metadata/labels", JOB_LABELS);
        }
        _ => {}
    }
    None
}

fn clean_service(service: &mut Value, authored: &Value) -> Option<&'static str> {
    if service["spec"]["clusterIP"] != "None"
        && service["spec"]["clusterIP"] != authored["spec"]["clusterIP"]
    {
        remove(service, "/spec", &["clusterIP", "clusterIPs"]);
    }
    for key in ["ipFamilies", "healthCheckNodePort"] {
        if authored["spec"][key].is_null() {
            remove(service, "/spec", &[key]);
        }
    }
    let chosen: Vec<_> = items(&authored["spec"]["ports"])
        .map(|port| &port["nodePort"])
        .collect();
    let mut dropped = false;
    for port in service.pointer_mut("/spec/ports")?.as_array_mut()? {
        if !port["nodePort"].is_null() && !chosen.contains(&&port["nodePort"]) {
            remove(port, "", &["nodePort"]);
            dropped = true;
        }
    }
    dropped.then_some(NODE_PORTS_DROPPED)
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
