//! What the agent made, and a webhook that is down.

use towline_tests::{Audit, prelude::*};

/// The resource of each object made in `audit`, in order, the agent's own state aside.
pub(super) fn creations(fleet: &Fleet, audit: &Audit) -> Result<Vec<String>> {
    let own = &fleet.agent().namespace;
    let made = audit.matching(|request| {
        request.is_write() && request.code == 201 && request.namespace != *own
    })?;
    Ok(made
        .into_iter()
        .map(|request| request.resource)
        .filter(|resource| !resource.ends_with("reviews"))
        .collect())
}

/// A fail-closed webhook on new pods and ConfigMaps in one namespace. It points at a Service that
/// does not exist.
pub(super) fn webhook(namespace: &str) -> Value {
    let mut webhook = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "",
        &unique("guard"),
    );
    webhook["webhooks"] = json!([{
        "name": "guard.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": namespace, "name": "guard"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods", "configmaps"]}],
    }]);
    webhook
}
