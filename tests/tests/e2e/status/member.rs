//! Sets the scene on a member without touching other tests: custom kinds, admission policies and plain objects.

use http::Method;
use towline_tests::prelude::*;

/// The custom kind `Widget`, in an API group of its own.
pub(crate) struct Widgets {
    group: String,
    has_status: bool,
}

impl Widgets {
    /// Without a status subresource, so that one is Healthy as soon as it exists.
    pub(crate) fn plain() -> Self {
        Self { group: format!("{}.example.com", unique("widgets")), has_status: false }
    }

    pub(crate) fn with_status() -> Self {
        Self { has_status: true, ..Self::plain() }
    }

    /// It serves `v1` and `v2`, and stores `v2`.
    pub(crate) fn definition(&self) -> Value {
        let version = |name| {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let mut version = json!({"name": name, "served": true, "storage": name == "v2", "schema": schema});
            if self.has_status {
                version["subresources"] = json!({"status": {}});
            }
            version
        };
        let name = format!("widgets.{}", self.group);
        let mut definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name);
        definition["spec"] = json!({
            "group": self.group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version("v1"), version("v2")],
        });
        definition
    }

    pub(crate) async fn install(&self, plane: &ControlPlane) -> Result<()> {
        plane.apply(&self.definition()).await?;
        let version = format!("{}/v1", self.group);
        eventually("the kind to be served", async || plane.list(&version, "Widget", "").await).await.map(drop)
    }

    /// Removes the definition, and with it every Widget.
    pub(crate) async fn uninstall(&self, plane: &ControlPlane) -> Result<()> {
        plane.delete(&self.definition()).await?;
        plane.wait_until_gone(&self.definition()).await
    }

    pub(crate) fn widget(&self, version: &str, namespace: &str, name: &str) -> Value {
        let mut widget = object(&format!("{}/{version}", self.group), "Widget", namespace, name);
        widget["spec"] = json!({"size": 1});
        widget
    }
}

/// A validating admission policy over one core resource in one namespace.
pub(crate) struct Admission<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) operations: &'a [&'a str],
    /// `Deny` or `Warn`.
    pub(crate) action: &'a str,
    pub(crate) validation: Value,
}

impl Admission<'_> {
    /// Returns the binding, whose deletion lifts the policy. The API server takes a moment to notice either.
    pub(crate) async fn install(&self, plane: &ControlPlane) -> Result<Value> {
        let (version, name) = ("admissionregistration.k8s.io/v1", unique("policy"));
        let mut policy = object(version, "ValidatingAdmissionPolicy", "", &name);
        policy["spec"] = json!({
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
                "resourceRules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "operations": self.operations, "resources": [self.resource]},
                ],
            },
            "validations": [self.validation],
        });
        plane.apply(&policy).await?;
        let mut binding = object(version, "ValidatingAdmissionPolicyBinding", "", &name);
        binding["spec"] = json!({"policyName": name, "validationActions": [self.action]});
        plane.apply(&binding).await
    }
}

/// Waits until an admission policy refuses to delete `object`, by dry runs.
pub(crate) async fn wait_until_undeletable(plane: &ControlPlane, object: &Value) -> Result<()> {
    let (path, options) = (plane.path(object).await?, json!({"dryRun": ["All"]}));
    eventually("the policy to count", async || {
        let refusal = plane.call(Method::DELETE, &path, "application/json", Some(&options)).await.err();
        let refusal = refusal.context("the delete is still allowed")?;
        ensure!(refusal.to_string().contains("ValidatingAdmissionPolicy"), "{refusal:#}");
        Ok(())
    })
    .await
}

/// Waits until a ConfigMap exists with the data of its manifest, and returns it.
pub(crate) async fn wait_for_repair(plane: &ControlPlane, manifest: &Value) -> Result<Value> {
    eventually("the repair", async || {
        let live = plane.get(manifest).await?;
        ensure!(live["data"] == manifest["data"], "{live}");
        Ok(live)
    })
    .await
}

/// It holds `value` under the key `password`.
pub(crate) fn secret(namespace: &str, name: &str, value: &str) -> Value {
    let mut secret = object("v1", "Secret", namespace, name);
    secret["stringData"] = json!({"password": value});
    secret
}

/// It waits for a volume that somebody makes for it.
pub(crate) fn claim(namespace: &str, name: &str) -> Value {
    let mut claim = object("v1", "PersistentVolumeClaim", namespace, name);
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}});
    claim
}
