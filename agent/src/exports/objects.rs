//! Picks what matters out of Kubernetes objects.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::{
    api::discovery::v1::EndpointHints, apimachinery::pkg::apis::meta::v1::Time as Timestamp,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use towline_common::model::{
    clock::Time,
    exports::{CLUSTER_SET_IP, HEADLESS, ServiceId},
    names::Name,
};
use towline_proto::v1::{ServiceDefinition, ServiceEndpoint, ServicePort, ServiceSlice};

const DEFAULT_AFFINITY_SECONDS: u32 = 10_800;

/// Any object's namespace and name.
pub(super) type ObjectKey = ServiceId;

/// The `metadata` of an object of any kind.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Meta {
    namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: String,
    pub(super) generation: i64,
    creation_timestamp: Option<Timestamp>,
    pub(super) deletion_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Deserialize)]
struct OwnerReference {
    uid: String,
}

impl Meta {
    pub(super) fn of(object: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        parse::<Head>(object).map(|head| head.metadata)
    }

    pub(super) fn id(&self) -> Option<ObjectKey> {
        Some(ObjectKey {
            namespace: Name::label(&self.namespace).unwrap_or_default(),
            name: Name::subdomain(&self.name).ok()?,
        })
    }

    pub(super) fn label(&self, key: &str) -> Option<Name> {
        Name::label(self.labels.get(key)?).ok()
    }

    pub(super) fn has_label(&self, key: &str) -> bool {
        self.labels.contains_key(key)
    }

    pub(super) fn created(&self) -> Time {
        Time::from_seconds(
            self.creation_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second()),
        )
    }

    /// The UID of its first owner, or nothing.
    pub(super) fn owner(&self) -> String {
        self.owner_references
            .first()
            .map(|owner| owner.uid.clone())
            .unwrap_or_default()
    }
}

fn parse<T: DeserializeOwned>(object: &str) -> Option<T> {
    serde_json::from_str(object).ok()
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Condition {
    pub(super) r#type: String,
    pub(super) status: String,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) last_transition_time: String,
    pub(super) observed_generation: i64,
}

/// Of a ServiceExport or a ServiceImport.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Status {
    pub(super) conditions: Vec<Condition>,
    pub(super) clusters: Vec<ClusterStatus>,
}

#[derive(Deserialize)]
pub(super) struct ClusterStatus {
    pub(super) cluster: Name,
}

pub(super) fn status(object: &str) -> Status {
    #[derive(Deserialize)]
    struct Object {
        status: Status,
    }
    parse::<Object>(object)
        .map(|object| object.status)
        .unwrap_or_default()
}

/// Of a Service or a ServiceImport.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    pub(super) r#type: String,
    ports: Vec<Port>,
    #[serde(rename = "clusterIPs", alias = "ips")]
    ips: Vec<String>,
    pub(super) ip_families: Vec<String>,
    pub(super) ip_family_policy: String,
    pub(super) selector: BTreeMap<String, String>,
    session_affinity: String,
    session_affinity_config: serde_json::Value,
    internal_traffic_policy: String,
    traffic_distribution: String,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Port {
    name: String,
    protocol: Option<String>,
    port: i64,
    app_protocol: String,
}

fn ports(ports: &[Port]) -> Vec<ServicePort> {
    let read = |port: &Port| {
        Some(ServicePort {
            name: port.name.clone(),
            protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
            // Kubernetes does not check the numbers in a slice.
            port: u16::try_from(port.port).ok()?.into(),
            app_protocol: port.app_protocol.clone(),
        })
    };
    ports.iter().filter_map(read).collect()
}

impl Spec {
    pub(super) fn of(object: &str) -> Self {
        #[derive(Deserialize)]
        struct Object {
            spec: Spec,
        }
        parse::<Object>(object)
            .map(|object| object.spec)
            .unwrap_or_default()
    }

    /// Empty if it is headless.
    pub(super) fn ips(&self) -> Vec<String> {
        self.ips
            .iter()
            .filter(|ip| *ip != "None")
            .cloned()
            .collect()
    }

    pub(super) fn definition(&self) -> ServiceDefinition {
        let is_headless = self.r#type == HEADLESS || self.ips.iter().any(|ip| ip == "None");
        let timeout = self.session_affinity_config["clientIP"]["timeoutSeconds"].as_u64();
        let timeout = timeout
            .and_then(|seconds| seconds.try_into().ok())
            .unwrap_or(DEFAULT_AFFINITY_SECONDS);
        ServiceDefinition {
            r#type: if is_headless {
                HEADLESS
            } else {
                CLUSTER_SET_IP
            }
            .into(),
            ports: ports(&self.ports),
            affinity_seconds: if self.session_affinity == "ClientIP" && !is_headless {
                timeout
            } else {
                0
            },
            ip_family: if let [only] = &self.ip_families[..] {
                only.clone()
            } else {
                String::new()
            },
            export_time: None,
            internal_traffic_policy: self.internal_traffic_policy.clone(),
            traffic_distribution: self.traffic_distribution.clone(),
        }
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Endpoint {
    addresses: Vec<String>,
    conditions: EndpointConditions,
    hostname: String,
    zone: String,
}

#[derive(Deserialize, Default)]
struct EndpointConditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// None for a slice of names. Pods, nodes and hints mean nothing in another cluster, and stay
/// behind.
pub(super) fn slice(object: &str) -> Option<ServiceSlice> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slice {
        address_type: String,
        ports: Option<Vec<Port>>,
        endpoints: Option<Vec<Endpoint>>,
    }
    let slice =
        parse::<Slice>(object).filter(|slice| matches!(&*slice.address_type, "IPv4" | "IPv6"))?;
    let is_usable = |text: &String| {
        text.parse::<IpAddr>()
            .is_ok_and(|ip| ip.is_ipv4() == (slice.address_type == "IPv4"))
    };
    let mut endpoints = Vec::new();
    for endpoint in slice.endpoints.unwrap_or_default() {
        // Kubernetes gives a meaning to the first address only.
        let Some(address) = endpoint.addresses.into_iter().next().filter(is_usable) else {
            continue;
        };
        let ready = endpoint.conditions.ready.unwrap_or(true);
        endpoints.push(ServiceEndpoint {
            address,
            ready,
            serving: endpoint.conditions.serving.unwrap_or(ready),
            terminating: endpoint.conditions.terminating.unwrap_or(false),
            hostname: endpoint.hostname,
            zone: endpoint.zone,
        });
    }
    Some(ServiceSlice {
        endpoints,
        ports: ports(&slice.ports.unwrap_or_default()),
        address_type: slice.address_type,
    })
}

/// How a slice's endpoints are hinted. Both hold if none of them has a zone or a hint.
pub(super) struct ZoneHints {
    pub(super) is_absent: bool,
    /// Each endpoint that has a zone is for that zone alone.
    pub(super) is_by_zone: bool,
}

pub(super) fn zone_hints(object: &str) -> ZoneHints {
    #[derive(Deserialize)]
    struct Slice {
        endpoints: Option<Vec<Hinted>>,
    }
    #[derive(Deserialize)]
    struct Hinted {
        zone: Option<String>,
        hints: Option<EndpointHints>,
    }
    let endpoints = parse::<Slice>(object)
        .and_then(|slice| slice.endpoints)
        .unwrap_or_default();
    let is_for_its_zone = |endpoint: &Hinted| {
        let zones = endpoint
            .hints
            .iter()
            .flat_map(|hints| hints.for_zones.iter().flatten());
        zones.map(|zone| &zone.name).eq(&endpoint.zone)
    };
    ZoneHints {
        is_absent: endpoints.iter().all(|endpoint| endpoint.hints.is_none()),
        is_by_zone: endpoints.iter().all(is_for_its_zone),
    }
}
