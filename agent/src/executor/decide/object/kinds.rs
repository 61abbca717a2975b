//! What the executor knows of an object from its group and kind alone.

use towline_common::model::manifest::ObjectId;
pub(crate) use towline_common::model::manifest::hook::runs_when_created;

/// Whether Kubernetes itself serves the group. Some others end in `.k8s.io` too, such as the
/// Gateway API's.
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

/// Whether an object of this kind runs to an end. The health of a custom resource has a wider test
/// of its own, which goes by the words in the kind's name.
pub(crate) fn runs_to_completion(id: &ObjectId) -> bool {
    id.is("batch", "Job") || id.is("", "Pod")
}
