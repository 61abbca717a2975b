//! The two CRDs of the Multi-Cluster Services API: the agent's own, and what can be told from a
//! member's.

use serde_json::{Value, json};
use towline_common::kubernetes::install::FIELD_MANAGER;

use super::labels::GROUP;

pub(super) const V1BETA1: &str = "v1beta1";
pub(super) const V1ALPHA1: &str = "v1alpha1";
/// The preferred one is first.
pub(super) const VERSIONS: [&str; 2] = [V1BETA1, V1ALPHA1];

fn version<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    crd["spec"]["versions"]
        .as_array()?
        .iter()
        .find(|version| version["name"] == name)
}

pub(super) fn serves(crd: &Value, name: &str) -> bool {
    version(crd, name).is_some_and(|version| version["served"] == true)
}

/// Whether the API server stores `field` of `part`, which is the spec or the status, or prunes it.
pub(super) fn keeps(crd: &Value, version_name: &str, part: &str, field: &str) -> bool {
    let Some(version) = version(crd, version_name) else {
        return false;
    };
    let root = &version["schema"]["openAPIV3Schema"];
    let schema = root["properties"].get(part).unwrap_or(root);
    schema["properties"].get(field).is_some()
        || schema["x-kubernetes-preserve-unknown-fields"] == true
}

/// Whether an agent from before v1beta1 installed it, and nobody else has a hand in its versions.
pub(super) fn is_own_and_outdated(crd: &Value) -> bool {
    let metadata = &crd["metadata"];
    let entries = metadata["managedFields"].as_array().into_iter().flatten();
    let owners = entries.filter(|entry| entry["fieldsV1"]["f:spec"].get("f:versions").is_some());
    let managers: Vec<_> = owners.map(|entry| &entry["manager"]).collect();
    // A Work's objects have the same field manager, but carry a stamp.
    let marks = ["labels", "annotations"]
        .into_iter()
        .filter_map(|marks| metadata[marks].as_object());
    let is_stamped = marks
        .flat_map(|marks| marks.keys())
        .any(|key| key.starts_with("towline.dev/"));
    managers == [FIELD_MANAGER] && !is_stamped && version(crd, V1BETA1).is_none()
}

fn definition(
    kind: &str,
    short_names: [&str; 2],
    fields: Value,
    columns: &[(&str, &str)],
) -> Value {
    let singular = kind.to_lowercase();
    let columns = columns
        .iter()
        .map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let columns: Vec<_> = columns.chain([age]).collect();
    let schema = object(&[], fields);
    let versions = VERSIONS.map(|name| {
        json!({
            "name": name,
            "served": true,
            // A CRD must list every version that was ever stored. This way, upstream's of any age
            // can replace it.
            "storage": name == V1ALPHA1,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": schema},
        })
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "plural": format!("{singular}s"),
                "singular": singular,
                "shortNames": short_names,
            },
            "versions": versions,
        },
    })
}

fn object(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "required": required, "properties": properties})
}

fn keyed_list(key: &str, items: Value) -> Value {
    json!({
        "type": "array",
        "items": items,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": [key],
    })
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

pub(super) fn export() -> Value {
    let fields = json!({
        "spec": {"type": "object"},
        "status": object(&[], json!({"conditions": conditions()})),
    });
    let columns = [
        ("Valid", r#".status.conditions[?(@.type=="Valid")].status"#),
        ("Ready", r#".status.conditions[?(@.type=="Ready")].status"#),
        (
            "Conflict",
            r#".status.conditions[?(@.type=="Conflict")].status"#,
        ),
    ];
    definition("ServiceExport", ["svcex", "svcexport"], fields, &columns)
}

pub(super) fn import() -> Value {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer", "format": "int32"});
    let port = object(
        &["port"],
        json!({"name": text, "protocol": text, "appProtocol": text, "port": number}),
    );
    let spec = json!({
        "type": {"type": "string", "enum": ["ClusterSetIP", "Headless"]},
        "ports": {"type": "array", "items": port, "x-kubernetes-list-type": "atomic"},
        "ips": {"type": "array", "items": text, "maxItems": 2},
        "ipFamilies": {"type": "array", "items": text, "maxItems": 2},
        "internalTrafficPolicy": text,
        "trafficDistribution": text,
        "sessionAffinity": text,
        "sessionAffinityConfig": object(
            &[],
            json!({"clientIP": object(&[], json!({"timeoutSeconds": number}))}),
        ),
    });
    let clusters = keyed_list("cluster", object(&["cluster"], json!({"cluster": text})));
    let fields = json!({
        "spec": object(&["type", "ports"], spec),
        "status": object(&[], json!({"clusters": clusters, "conditions": conditions()})),
    });
    definition(
        "ServiceImport",
        ["svcim", "svcimport"],
        fields,
        &[("Type", ".spec.type"), ("IP", ".spec.ips")],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn managed_by(mut crd: Value, managers: &[&str]) -> Value {
        let entry =
            |manager| json!({"manager": manager, "fieldsV1": {"f:spec": {"f:versions": {}}}});
        let server = json!({"manager": "kube-apiserver", "fieldsV1": {"f:status": {}}});
        crd["metadata"]["managedFields"] = managers.iter().map(entry).chain([server]).collect();
        crd
    }

    fn alpha(schema: Value) -> Value {
        json!({
            "spec": {
                "versions": [
                    {"name": V1ALPHA1, "served": true, "schema": {"openAPIV3Schema": schema}},
                ],
            },
        })
    }

    #[test]
    fn only_what_an_earlier_agent_installed_is_upgraded() {
        let old = |managers| managed_by(alpha(json!({})), managers);
        assert!(is_own_and_outdated(&old(&["towline"])));
        assert!(!is_own_and_outdated(&managed_by(import(), &["towline"])));
        for managers in [&[][..], &["helm"], &["towline", "kubectl"]] {
            assert!(!is_own_and_outdated(&old(managers)), "{managers:?}");
        }
        for marks in ["labels", "annotations"] {
            let mut delivered = old(&["towline"]);
            delivered["metadata"][marks] = json!({"towline.dev/work": "mcs"});
            assert!(!is_own_and_outdated(&delivered), "{marks}");
        }
    }

    #[test]
    fn a_field_is_kept_if_the_schema_names_it_or_keeps_everything() {
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let keeps_families = |crd: &Value| keeps(crd, V1ALPHA1, "spec", "ipFamilies");
        assert!(keeps_families(&import()));
        assert!(keeps_families(&alpha(
            json!({"properties": {"spec": open}})
        )));
        assert!(keeps_families(&alpha(open)));
        assert!(!keeps_families(&alpha(
            json!({"properties": {"spec": {"properties": {"ips": {}}}}})
        )));
    }
}
