//! The two kinds of the Multi-Cluster Services API. A definition that is already there is never changed.

use std::time::Duration;

use serde_json::{Value, json};
use towline_common::backoff::Backoff;

use super::{API_VERSION, GROUP};
use crate::member::{ApiError, Call, Member};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), most: Duration::from_secs(60) };
const RETRY_FORBIDDEN: Backoff = Backoff { first: Duration::from_secs(4), ..RETRY };

/// Says once what is in the way. That is no fault of the agent, which stays ready.
pub(super) async fn wait_until_served(member: &Member, may_install: bool) {
    let mut is_reported = false;
    for failures in 1.. {
        let retry = match are_served(member, may_install).await {
            Ok(true) => break,
            Ok(false) => RETRY,
            Err(error) if error.code != 404 && !error.is_not_allowed() => {
                Backoff { most: RETRY_FORBIDDEN.first, ..RETRY }
            }
            Err(error) => {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::info!("multi-cluster Services are off until the agent can use their API: {error}");
                }
                RETRY_FORBIDDEN
            }
        };
        tokio::time::sleep(retry.half_jitter(failures)).await;
    }
}

async fn are_served(member: &Member, may_install: bool) -> Result<bool, ApiError> {
    let mut are_served = true;
    for (plural, definition) in [("serviceexports", export as fn() -> Value), ("serviceimports", import)] {
        match member.send(Call::get(format!("/apis/{API_VERSION}/{plural}?limit=1"))).await {
            Err(error) if error.code == 404 && may_install => {
                install(member, &format!("{plural}.{GROUP}"), &definition()).await?;
                are_served = false;
            }
            Err(error) if error.code == 404 => {
                let message = format!(
                    "the CRD {plural}.{GROUP} is not installed; install it, or set --install-service-crds=true"
                );
                return Err(ApiError { message, ..error });
            }
            other => drop(other?),
        }
    }
    Ok(are_served)
}

async fn install(member: &Member, name: &str, definition: &Value) -> Result<(), ApiError> {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}");
    match member.send(Call::get(&path)).await {
        // An apply, because RBAC can allow that for one name, which it cannot do for a POST.
        Err(error) if error.is_absence_of(name) => {
            member.send(Call::apply(&path, definition)).await?;
            tracing::info!(name, "installed a CRD");
            Ok(())
        }
        other => other.map(drop),
    }
}

fn definition(kind: &str, short_names: [&str; 2], fields: Value, columns: &[(&str, &str)]) -> Value {
    let singular = kind.to_lowercase();
    let columns = columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": format!("{singular}s"), "singular": singular, "shortNames": short_names},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns.chain([age]).collect::<Vec<_>>(),
                "schema": {"openAPIV3Schema": object(&[], fields)},
            }],
        },
    })
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties})
}

fn keyed_list(key: &str, items: Value) -> Value {
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]})
}

fn conditions() -> Value {
    let text = json!({"type": "string"});
    let fields = json!({
        "type": text,
        "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
        "reason": text,
        "message": text,
        "lastTransitionTime": {"type": "string", "format": "date-time"},
        "observedGeneration": {"type": "integer", "format": "int64"},
    });
    keyed_list("type", object(&["type", "status"], fields))
}

fn export() -> Value {
    let fields = json!({"spec": {"type": "object"}, "status": object(&[], json!({"conditions": conditions()}))});
    let columns = [
        ("Valid", r#".status.conditions[?(@.type=="Valid")].status"#),
        ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#),
        ("Conflict", r#".status.conditions[?(@.type=="Conflict")].status"#),
    ];
    definition("ServiceExport", ["svcex", "svcexport"], fields, &columns)
}

fn import() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "format": "int32"}));
    let port = object(&["port"], json!({"name": text, "protocol": text, "appProtocol": text, "port": number}));
    let spec = json!({
        "type": {"type": "string", "enum": ["ClusterSetIP", "Headless"]},
        "ports": {"type": "array", "items": port, "x-kubernetes-list-type": "atomic"},
        "ips": {"type": "array", "items": text, "maxItems": 2},
        "sessionAffinity": text,
        "sessionAffinityConfig": object(&[], json!({"clientIP": object(&[], json!({"timeoutSeconds": number}))})),
    });
    let clusters = keyed_list("cluster", object(&["cluster"], json!({"cluster": text})));
    let fields = json!({
        "spec": object(&["type", "ports"], spec),
        "status": object(&[], json!({"clusters": clusters, "conditions": conditions()})),
    });
    definition("ServiceImport", ["svcim", "svcimport"], fields, &[("Type", ".spec.type"), ("IP", ".spec.ips")])
}
