//! Puts what would become of an object into words that may leave the cluster.

use serde_json::Value;
use towline_common::model::{
    manifest::{
        OWNER_ANNOTATION, OWNER_LABEL, ObjectId,
        change::{self, Change},
        masking,
    },
    spec::removal::defines,
    text::{clip, list_some},
};
use towline_proto::v1::{Drift, Prospect};

use crate::{
    executor::decide::object::finding::{Cause, Finding, Sensitivity},
    member::ApiError,
};

const BOOKKEEPING: [(&str, &[&str]); 4] = [
    ("", &["status"]),
    (
        "/metadata",
        &[
            "uid",
            "resourceVersion",
            "generation",
            "creationTimestamp",
            "managedFields",
        ],
    ),
    ("/metadata/labels", &[OWNER_LABEL]),
    (
        "/metadata/annotations",
        &[
            OWNER_ANNOTATION,
            "kubectl.kubernetes.io/last-applied-configuration",
            "deployment.kubernetes.io/revision",
        ],
    ),
];

pub(super) fn prospect_for(id: &ObjectId, change: Change, message: impl Into<String>) -> Prospect {
    let ObjectId {
        group,
        kind,
        name,
        namespace,
    } = id.clone();
    Prospect {
        group,
        kind,
        namespace,
        name,
        action: change.to_string(),
        message: message.into(),
        ..Default::default()
    }
}

pub(super) fn refused(id: &ObjectId, error: &ApiError, sensitivity: Sensitivity) -> Prospect {
    let Finding {
        reason, message, ..
    } = Finding::of_refusal(error, id, sensitivity);
    prospect_for(id, Change::Refused, format!("{reason}: {message}"))
}

/// The object without what changes at every write, or differs on every cluster.
pub(super) fn without_bookkeeping(mut object: Value) -> Value {
    for (pointer, keys) in BOOKKEEPING {
        if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, field| !field.as_object().is_some_and(|map| map.is_empty()));
    }
    object
}

/// Adds the two sides, of which one that does not exist is null.
pub(super) fn with_content(
    prospect: Prospect,
    id: &ObjectId,
    mut before: Value,
    mut after: Value,
) -> Prospect {
    let has_pods = |object: &Value| {
        id.is("", "Pod") || object["spec"]["template"]["spec"]["containers"].is_array()
    };
    let restarts = match prospect.action.parse() {
        Ok(Change::Create | Change::Drift) => false,
        Ok(Change::Recreate) => has_pods(&after),
        _ => change::restarts(id, &before, &after),
    };
    masking::mask(&mut before, &mut after);
    let text = |side: Value| {
        if side.is_null() {
            String::new()
        } else {
            side.to_string()
        }
    };
    Prospect {
        before: text(before),
        after: text(after),
        restarts,
        ..prospect
    }
}

pub(super) fn describe_drift(drift: &[Drift]) -> String {
    let one = |Drift { path, manager }: &Drift| match manager.as_str() {
        "" => format!("{path} (removed)"),
        manager => format!("{path} (by {manager})"),
    };
    clip(&list_some(drift.iter().map(one)), 1024)
}

/// The object that must be applied first for the server to take this one, if that is all that
/// `error` is about.
pub(super) fn prerequisite<'a>(
    error: &ApiError,
    id: &ObjectId,
    pending: &'a [ObjectId],
) -> Option<&'a ObjectId> {
    let cause = Cause::of(error, id);
    pending.iter().find(|other| match other.kind.as_str() {
        "Namespace" => cause == Cause::NamespaceMissing && other.name == id.namespace,
        "CustomResourceDefinition" => cause == Cause::Invalid && defines(other, id),
        "ServiceAccount" | "Role" | "ClusterRole" | "PriorityClass" | "RuntimeClass" => {
            let says = |words: String| error.message.contains(&words);
            says(format!("\"{}\" not found", other.name))
                || says(format!("with name {} was found", other.name))
        }
        _ => false,
    })
}
