//! The parts of a pod's spec that rule nodes out, read as the scheduler reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use towline_common::model::{names::Labels, selector};
use towline_proto::v1::{LabelRequirement, LabelSelector};

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Deserialize, Default, PartialEq, Eq, Hash)]
#[serde(default)]
pub(super) struct Taint {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) effect: String,
}

#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    pub(super) fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect)
            && (self.key.is_empty() || self.key == key)
            && (self.operator == "Exists" || self.value == value)
    }
}

#[derive(Deserialize, Default, Clone, PartialEq, Eq, Hash)]
#[serde(default)]
pub(super) struct Requirement {
    #[serde(alias = "scopeName")]
    pub(super) key: String,
    operator: String,
    values: Vec<String>,
}

impl Requirement {
    /// `value` is what the object has for the key.
    pub(super) fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let numbers = || {
            let own: i64 = value?.parse().ok()?;
            Some((own, self.values.first()?.parse().ok()?))
        };
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => false,
        }
    }
}

#[derive(Deserialize, Default, Clone, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Selector {
    match_labels: BTreeMap<String, String>,
    pub(super) match_expressions: Vec<Requirement>,
}

impl Selector {
    pub(super) fn matches(&self, labels: &Labels) -> bool {
        let is_met = |it: &Requirement| it.is_met_by(labels.get(&it.key).map(String::as_str));
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }

    /// As a list request takes it.
    pub(super) fn text(&self) -> String {
        let requirement = |it: &Requirement| LabelRequirement {
            key: it.key.clone(),
            operator: it.operator.clone(),
            values: it.values.clone(),
        };
        selector::format(&LabelSelector {
            match_labels: self.match_labels.clone(),
            match_expressions: self.match_expressions.iter().map(requirement).collect(),
        })
    }
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: Required<Option<NodeTerms>>,
    pod_anti_affinity: Required<Vec<PodTerm>>,
}

/// What is only preferred rules no node out.
#[derive(Deserialize, Default)]
struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl Affinity {
    /// `label` gives the value of one of the node's labels.
    pub(super) fn allows_node<'a>(
        &self,
        name: &str,
        label: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        let Some(terms) = &self.node_affinity.required else {
            return true;
        };
        terms.node_selector_terms.iter().any(|term| {
            let is_empty = term.match_expressions.is_empty() && term.match_fields.is_empty();
            !is_empty
                && term
                    .match_expressions
                    .iter()
                    .all(|it| it.is_met_by(label(&it.key)))
                && term.match_fields.iter().all(|it| it.is_met_by(Some(name)))
        })
    }
}

/// One term of a required anti-affinity.
#[derive(Deserialize, Default, Clone, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodTerm {
    pub(super) label_selector: Option<Selector>,
    /// In a [`Repulsion`], empty stands for all.
    pub(super) namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    pub(super) topology_key: String,
}

impl PodTerm {
    pub(super) fn matches(&self, namespace: &str, labels: &Labels) -> bool {
        let is_in_scope =
            self.namespaces.is_empty() || self.namespaces.iter().any(|it| it == namespace);
        is_in_scope
            && self
                .label_selector
                .as_ref()
                .is_some_and(|it| it.matches(labels))
    }
}

#[derive(Deserialize, Default, Clone, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HostPort {
    host_port: u16,
    container_port: u16,
    protocol: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
}

impl HostPort {
    /// None if it takes no port of its node.
    pub(super) fn on_node(&self, has_host_network: bool) -> Option<Self> {
        let host_port = if has_host_network {
            self.container_port
        } else {
            self.host_port
        };
        (host_port != 0).then(|| Self {
            host_port,
            container_port: 0,
            protocol: if self.protocol == "TCP" {
                String::new()
            } else {
                self.protocol.clone()
            },
            host_ip: if self.host_ip == "0.0.0.0" {
                String::new()
            } else {
                self.host_ip.clone()
            },
        })
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let shares_address =
            self.host_ip.is_empty() || other.host_ip.is_empty() || self.host_ip == other.host_ip;
        self.host_port == other.host_port && self.protocol == other.protocol && shares_address
    }
}

/// How a pod keeps others away.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Repulsion {
    pub(super) ports: Vec<HostPort>,
    pub(super) terms: Vec<PodTerm>,
}

impl Repulsion {
    /// None if it keeps none away. Namespaces' labels are not known, so a selector over them counts as
    /// selecting all.
    pub(super) fn new(ports: Vec<HostPort>, affinity: &Affinity, namespace: &str) -> Option<Self> {
        let mut terms = affinity.pod_anti_affinity.required.clone();
        for term in &mut terms {
            if term.namespace_selector.take().is_some() {
                term.namespaces.clear();
            } else if term.namespaces.is_empty() {
                term.namespaces.push(namespace.into());
            }
        }
        (!ports.is_empty() || !terms.is_empty()).then_some(Self { ports, terms })
    }

    pub(super) fn shares_a_port_with(&self, other: &Self) -> bool {
        self.ports
            .iter()
            .any(|own| other.ports.iter().any(|it| own.clashes_with(it)))
    }
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpreadConstraint {
    pub(super) max_skew: u32,
    pub(super) min_domains: usize,
    pub(super) topology_key: String,
    pub(super) when_unsatisfiable: String,
    pub(super) label_selector: Option<Selector>,
    pub(super) node_affinity_policy: String,
    pub(super) node_taints_policy: String,
}
