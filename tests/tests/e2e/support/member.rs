//! Sets the scene on a member without touching other tests: custom kinds, admission policies and
//! plain objects.

use http::Method;
use towline_tests::prelude::*;

/// A custom kind that serves `v1` and takes any content.
pub(crate) fn definition(group: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut definition = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("{plural}.{group}"),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    definition["spec"] = json!({
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    definition
}

/// The custom kind `Widget`, in an API group of its own.
pub(crate) struct Widgets {
    pub(crate) group: String,
    /// The last is stored.
    versions: &'static [&'static str],
    has_status: bool,
}

impl Widgets {
    /// In `v1` and `v2`. It has no status subresource, so that one is Healthy as soon as it exists.
    pub(crate) fn plain() -> Self {
        Self {
            group: format!("{}.example.com", unique("widgets")),
            versions: &["v1", "v2"],
            has_status: false,
        }
    }

    pub(crate) fn only_v1() -> Self {
        Self {
            versions: &["v1"],
            ..Self::plain()
        }
    }

    pub(crate) fn with_status() -> Self {
        Self {
            has_status: true,
            ..Self::plain()
        }
    }

    pub(crate) fn definition(&self) -> Value {
        let mut whole = definition(&self.group, "Widget", "Namespaced");
        let mut model = whole["spec"]["versions"][0].take();
        if self.has_status {
            model["subresources"] = json!({"status": {}});
        }
        let versions = self.versions.iter().enumerate().map(|(index, name)| {
            let mut version = model.clone();
            version["name"] = json!(name);
            version["storage"] = json!(index + 1 == self.versions.len());
            version
        });
        whole["spec"]["versions"] = versions.collect();
        whole
    }

    pub(crate) async fn install(&self, plane: &ControlPlane) -> Result<()> {
        plane.apply(&self.definition()).await?;
        let version = format!("{}/v1", self.group);
        eventually("the kind to be served", async || {
            plane.list(&version, "Widget", "").await
        })
        .await
        .map(drop)
    }

    /// Removes the definition, and with it every Widget.
    pub(crate) async fn uninstall(&self, plane: &ControlPlane) -> Result<()> {
        plane.delete(&self.definition()).await?;
        plane.wait_until_gone(&self.definition()).await
    }

    pub(crate) fn widget(&self, version: &str, namespace: &str, name: &str) -> Value {
        let mut widget = object(
            &format!("{}/{version}", self.group),
            "Widget",
            namespace,
            name,
        );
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
    /// Returns the binding, whose deletion lifts the policy. The API server takes a moment to
    /// notice either.
    pub(crate) async fn install(&self, plane: &ControlPlane) -> Result<Value> {
        let version = plane.admission_api().await?;
        let name = unique("policy");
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
    let path = plane.path(object).await?;
    let options = json!({"dryRun": ["All"]});
    eventually("the policy to count", async || {
        let refusal = plane
            .call(Method::DELETE, &path, "application/json", Some(&options))
            .await
            .err();
        let refusal = refusal.context("the delete is still allowed")?;
        ensure!(
            refusal.to_string().contains("ValidatingAdmissionPolicy"),
            "{refusal:#}"
        );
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

/// It waits for a volume that somebody makes for it.
pub(crate) fn claim(namespace: &str, name: &str) -> Value {
    let mut claim = object("v1", "PersistentVolumeClaim", namespace, name);
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}});
    claim
}

/// A strategic merge patch by another controller.
pub(crate) async fn edit_as(
    fleet: &Fleet,
    manager: &str,
    object: &Value,
    patch: Value,
) -> Result<Value> {
    let path = format!(
        "{}?fieldManager={manager}",
        fleet.plane().path(object).await?
    );
    fleet
        .plane()
        .call(
            Method::PATCH,
            &path,
            "application/strategic-merge-patch+json",
            Some(&patch),
        )
        .await
}

/// The UIDs of the pods in the test's namespace, once there are `count` and all run.
pub(crate) async fn running_pods(fleet: &Fleet, count: usize) -> Result<Vec<String>> {
    eventually("the pods to run", async || {
        let pods = fleet.plane().list("v1", "Pod", &fleet.namespace).await?;
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        ensure!(pods.len() == count && pods.iter().all(runs), "{pods:?}");
        Ok(pods.iter().map(|pod| uid(pod).to_owned()).collect())
    })
    .await
}

/// A Service that is not Healthy until [`open`] gives it an address.
pub(crate) fn gate(namespace: &str, name: &str) -> Value {
    let mut gate = service(namespace, name, "LoadBalancer");
    gate["metadata"]["annotations"] = json!({node::IGNORE_ANNOTATION: "true"});
    gate
}

pub(crate) async fn open(fleet: &Fleet, gate: &Value) -> Result<()> {
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    eventually("the gate to open", async || {
        fleet.plane().patch_status(gate, status.clone()).await
    })
    .await
    .map(drop)
}
