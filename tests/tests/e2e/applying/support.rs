//! Works with settings, objects that a test can steer, and waits on single objects.

use std::borrow::Borrow;

use http::Method;
use towline_tests::{Audit, prelude::*};

pub(crate) const CLUSTER: &str = "eu-1";

/// `towline apply -f -` of a Work on [`CLUSTER`], with the fields of `spec` added.
pub(crate) fn apply(fleet: &Fleet, name: &str, manifests: &[impl Borrow<Value>], mut spec: Value) -> Result<Command> {
    spec["manifests"] = manifests.iter().map(|manifest| manifest.borrow().clone()).collect();
    spec["placement"] = json!({"clusters": [CLUSTER]});
    Ok(fleet.cli(&["apply", "-f", "-"])?.stdin(work_file(name, spec).to_string()))
}

pub(crate) async fn submit(fleet: &Fleet, name: &str, manifests: &[impl Borrow<Value>], spec: Value) -> Result<()> {
    apply(fleet, name, manifests, spec)?.ok().await.map(drop)
}

/// As [`submit`], and waits until the Work is Healthy.
pub(crate) async fn deliver(fleet: &Fleet, name: &str, manifests: &[impl Borrow<Value>], spec: Value) -> Result<()> {
    submit(fleet, name, manifests, spec).await?;
    fleet.client.wait_for_work(name, "Healthy").await.map(drop)
}

/// What the agent says of one object at the Work's latest revision.
pub(crate) async fn report(fleet: &Fleet, work: &str, object: &Value) -> Result<v1::ObjectStatus> {
    let latest = fleet.client.work_status(work).await?.revision;
    let assignment = fleet.client.assignment(work, CLUSTER).await?;
    ensure!(assignment.revision == latest, "the report is not of revision {latest}: {assignment:?}");
    let is_it = |status: &v1::ObjectStatus| object["kind"] == status.kind && object["metadata"]["name"] == status.name;
    assignment.objects.into_iter().find(is_it).with_context(|| format!("nothing is said of {}", object["metadata"]))
}

/// Waits until an object is reported with a state and a reason.
pub(crate) async fn reported(
    fleet: &Fleet,
    work: &str,
    object: &Value,
    state: &str,
    reason: &str,
) -> Result<v1::ObjectStatus> {
    eventually(&format!("{} to be {state} ({reason})", object["metadata"]["name"]), async || {
        let status = report(fleet, work, object).await?;
        ensure!(status.state == state && status.reason == reason, "{status:?}");
        Ok(status)
    })
    .await
}

/// Requires that the agent has written nothing but its own state since `audit` began, nor does for a while more.
pub(crate) async fn stays_quiet(fleet: &Fleet, audit: &Audit) -> Result<()> {
    consistently(secs(2), "the agent writes nothing", async || {
        audit.none(|request| request.is_write() && request.namespace != fleet.agent().namespace)
    })
    .await
}

pub(crate) async fn at_rest(fleet: &Fleet) -> Result<()> {
    stays_quiet(fleet, &fleet.agent().audit()?).await
}

/// The resource of each object made in `audit`, in order, the agent's own state aside.
pub(crate) fn creations(fleet: &Fleet, audit: &Audit) -> Result<Vec<String>> {
    let own = &fleet.agent().namespace;
    let made = audit.matching(|request| request.is_write() && request.code == 201 && request.namespace != *own)?;
    Ok(made.into_iter().map(|request| request.resource).filter(|resource| !resource.ends_with("reviews")).collect())
}

/// A strategic merge patch by another controller.
pub(crate) async fn edit_as(fleet: &Fleet, manager: &str, object: &Value, patch: Value) -> Result<Value> {
    let path = format!("{}?fieldManager={manager}", fleet.plane().path(object).await?);
    fleet.plane().call(Method::PATCH, &path, "application/strategic-merge-patch+json", Some(&patch)).await
}

/// The UIDs of the pods in the test's namespace, once there are `count` and all run.
pub(crate) async fn running_pods(fleet: &Fleet, count: usize) -> Result<Vec<String>> {
    eventually("the pods to run", async || {
        let pods = fleet.plane().list("v1", "Pod", &fleet.namespace).await?;
        let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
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
    eventually("the gate to open", async || fleet.plane().patch_status(gate, status.clone()).await).await.map(drop)
}

/// A kind `Widget`, in a group of its own, that takes any content.
pub(crate) struct Widgets {
    pub(crate) group: String,
    pub(crate) definition: Value,
}

impl Widgets {
    pub(crate) fn new() -> Self {
        let group = format!("{}.example.test", unique("widgets"));
        Self { definition: definition(&group, "Widget", "Namespaced"), group }
    }

    pub(crate) fn widget(&self, namespace: &str, name: &str) -> Value {
        let mut widget = object(&format!("{}/v1", self.group), "Widget", namespace, name);
        widget["spec"] = json!({"size": 1});
        widget
    }
}

pub(crate) fn definition(group: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    definition["spec"] = json!({
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    definition
}

/// A fail-closed webhook on new pods and ConfigMaps in one namespace. It points at a Service that does not exist.
pub(crate) fn webhook(namespace: &str) -> Value {
    let mut webhook = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", &unique("guard"));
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
