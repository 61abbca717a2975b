//! The objects of one import. Each serves both to create and as a merge patch, in which a null
//! removes a field.

use serde_json::{Value, json};
use towline_common::model::{
    bundle::Digest,
    exports::{HEADLESS, RecordId, ServiceId},
    names::Name,
};
use towline_proto::v1::{ServiceDefinition, ServiceEndpoint, ServicePort, ServiceSlice};

use super::live::Addresses;
use crate::exports::{
    labels::{IMPORT_LABEL, IMPORTED_LABEL, SERVICE_LABEL, SOURCE_LABEL},
    served::Served,
};

const DERIVED_ANNOTATION: &str = "towline.dev/derived-service";

/// Makes the objects of one imported Service.
pub(super) struct Renderer<'a> {
    broker: &'a str,
    service: &'a ServiceId,
    served: Served,
    /// The derived Service's name, and the start of each slice's.
    pub(super) derived: Name,
}

fn short_hash(text: &str) -> String {
    hex::encode(&Digest::of(text.as_bytes()).0[..5])
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn ports(ports: &[ServicePort]) -> Value {
    let render = |port: &ServicePort| {
        let mut value = json!({"name": port.name, "protocol": port.protocol});
        if port.port != 0 {
            value["port"] = port.port.into();
        }
        if !port.app_protocol.is_empty() {
            value["appProtocol"] = port.app_protocol.clone().into();
        }
        value
    };
    ports.iter().map(render).collect()
}

/// What a Service and a ServiceImport have in common.
fn spec(definition: &ServiceDefinition) -> Value {
    let has_affinity = definition.affinity_seconds > 0;
    let affinity =
        has_affinity.then(|| json!({"clientIP": {"timeoutSeconds": definition.affinity_seconds}}));
    json!({
        "ports": ports(&definition.ports),
        "internalTrafficPolicy": non_empty(&definition.internal_traffic_policy),
        "trafficDistribution": non_empty(&definition.traffic_distribution),
        "sessionAffinity": if has_affinity { "ClientIP" } else { "None" },
        "sessionAffinityConfig": affinity,
    })
}

impl<'a> Renderer<'a> {
    pub(super) fn new(broker: &'a str, service: &'a ServiceId, served: Served) -> Self {
        let derived = Name::label(&format!("derived-{}", short_hash(&service.name)))
            .expect("a word and hex digits");
        Self {
            broker,
            service,
            served,
            derived,
        }
    }

    /// A slice's address type cannot change, so it is part of the name.
    pub(super) fn slice_name(&self, id: &RecordId, is_ipv4: bool) -> Name {
        let hash = short_hash(&format!(
            "{}/{is_ipv4}",
            id.slice.as_deref().unwrap_or_default()
        ));
        Name::subdomain(&format!("{}-{}-{hash}", self.derived, id.cluster))
            .expect("three labels are a subdomain")
    }

    pub(super) fn import(&self, definition: &ServiceDefinition, addresses: &Addresses) -> Value {
        let mut spec = spec(definition);
        spec["type"] = json!(definition.r#type);
        spec["ips"] = json!(Some(&addresses.ips).filter(|ips| !ips.is_empty()));
        spec["ipFamilies"] =
            json!(Some(&addresses.families).filter(|families| !families.is_empty()));
        let metadata = json!({
            "name": self.service.name,
            "labels": {IMPORTED_LABEL: self.broker},
            "annotations": {DERIVED_ANNOTATION: self.derived},
        });
        json!({
            "apiVersion": self.served.import_api(),
            "kind": "ServiceImport",
            "metadata": metadata,
            "spec": spec,
        })
    }

    fn part_metadata(&self, name: &str, import_uid: &str) -> Value {
        json!({
            "name": name,
            "labels": {IMPORTED_LABEL: self.broker, IMPORT_LABEL: self.service.name},
            "ownerReferences": [
                {
                    "apiVersion": self.served.import_api(),
                    "kind": "ServiceImport",
                    "name": self.service.name,
                    "uid": import_uid,
                },
            ],
        })
    }

    pub(super) fn service(&self, definition: &ServiceDefinition, import_uid: &str) -> Value {
        let mut spec = spec(definition);
        spec["type"] = json!("ClusterIP");
        spec["selector"] = Value::Null;
        if definition.r#type == HEADLESS {
            spec["clusterIP"] = json!("None");
        }
        match non_empty(&definition.ip_family) {
            Some(family) => {
                spec["ipFamilyPolicy"] = json!("SingleStack");
                spec["ipFamilies"] = json!([family]);
            }
            None => spec["ipFamilyPolicy"] = json!("PreferDualStack"),
        }
        let metadata = self.part_metadata(&self.derived, import_uid);
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    }

    /// kube-proxy follows hints, which Kubernetes writes only into the slices that it makes itself.
    pub(super) fn slice(
        &self,
        name: &str,
        cluster: &str,
        slice: &ServiceSlice,
        import_uid: &str,
        is_hinted: bool,
    ) -> Value {
        let mut metadata = self.part_metadata(name, import_uid);
        let labels = &mut metadata["labels"];
        labels[SERVICE_LABEL] = json!(self.derived);
        labels[SOURCE_LABEL] = json!(cluster);
        labels["endpointslice.kubernetes.io/managed-by"] = json!("towline.dev");
        let endpoint = |it: &ServiceEndpoint| {
            let hints = match non_empty(&it.zone) {
                Some(zone) if is_hinted => json!({"forZones": [{"name": zone}]}),
                _ => Value::Null,
            };
            json!({
                "addresses": [it.address],
                "conditions": {
                    "ready": it.ready,
                    "serving": it.serving,
                    "terminating": it.terminating,
                },
                "hostname": non_empty(&it.hostname),
                "zone": non_empty(&it.zone),
                "hints": hints,
            })
        };
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata,
            "addressType": slice.address_type,
            "ports": ports(&slice.ports),
            "endpoints": slice.endpoints.iter().map(endpoint).collect::<Value>(),
        })
    }
}
