//! One pod of a workload, as the API server would admit it.

use serde::Deserialize;
use serde_json::Value;
use towline_common::model::{manifest::items, names::Labels};
use towline_proto::v1::PodGroup;

use super::lookups::{Lookups, runtime_class_of};
use crate::facts::{
    amounts::{Amounts, QuantityMap},
    constraints::{Affinity, Repulsion, SpreadConstraint, Toleration},
    pods::{ContainerDefaults, NameHash, PodObject},
};

#[derive(Deserialize, Default)]
#[serde(default)]
struct Template {
    metadata: Metadata,
    spec: Constraints,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Metadata {
    labels: Labels,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Constraints {
    pub(super) node_name: String,
    pub(super) node_selector: Labels,
    pub(super) affinity: Affinity,
    pub(super) tolerations: Vec<Toleration>,
    pub(super) topology_spread_constraints: Vec<SpreadConstraint>,
    pub(super) priority_class_name: String,
    pub(super) active_deadline_seconds: Option<u64>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct RuntimeClass {
    overhead: Overhead,
    scheduling: Constraints,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    pod_fixed: QuantityMap,
}

#[derive(Default)]
pub(super) struct Shape {
    /// None for pods that the broker does not know of.
    pub(super) workload: Option<NameHash>,
    pub(super) namespace: String,
    pub(super) labels: Labels,
    pub(super) pod: PodObject,
    pub(super) requests: Amounts,
    pub(super) constraints: Constraints,
    pub(super) repulsion: Option<Repulsion>,
    /// The API server would refuse its template.
    pub(super) is_malformed: bool,
}

pub(super) fn workload_of(group: &PodGroup) -> NameHash {
    NameHash::of_workload(&group.namespace, &group.name, group.is_job)
}

impl Shape {
    /// `policies` are those of the group's namespace.
    pub(super) fn of(group: &PodGroup, policies: &[Value], lookups: &Lookups) -> Self {
        let read = || {
            Ok::<(PodObject, Template), serde_json::Error>((
                serde_json::from_str(&group.template)?,
                serde_json::from_str(&group.template)?,
            ))
        };
        let read = read();
        let is_malformed = read.is_err();
        let (
            mut pod,
            Template {
                metadata,
                spec: mut constraints,
            },
        ) = read.unwrap_or_default();
        let class =
            runtime_class_of(&group.template).and_then(|it| lookups.runtime_classes.get(&it));
        let class = class
            .and_then(|it| RuntimeClass::deserialize(it).ok())
            .unwrap_or_default();
        constraints
            .node_selector
            .extend(class.scheduling.node_selector);
        constraints.tolerations.extend(class.scheduling.tolerations);
        pod.admit(&container_defaults(policies), &class.overhead.pod_fixed);
        Self {
            workload: Some(workload_of(group)),
            namespace: group.namespace.clone(),
            labels: metadata.labels,
            requests: pod.requests(),
            repulsion: pod.repulsion(&group.namespace),
            pod,
            constraints,
            is_malformed,
        }
    }

    pub(super) fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        let mut tolerations = self.constraints.tolerations.iter();
        tolerations.any(|it| it.tolerates(key, value, effect))
    }

    /// The topology keys within whose domains `repulsion` keeps these pods from its own. None stands for
    /// the node itself.
    pub(super) fn kept_away_by<'a>(&self, repulsion: &'a Repulsion) -> Vec<Option<&'a str>> {
        let terms = repulsion
            .terms
            .iter()
            .filter(|it| it.matches(&self.namespace, &self.labels));
        let mut keys: Vec<_> = terms.map(|it| Some(&*it.topology_key)).collect();
        if self
            .repulsion
            .as_ref()
            .is_some_and(|own| own.shares_a_port_with(repulsion))
        {
            keys.push(None);
        }
        keys
    }
}

/// A LimitRange that the Work brings has not been through the API server's own defaulting.
fn container_defaults(policies: &[Value]) -> ContainerDefaults {
    let mut defaults = ContainerDefaults::default();
    let ranges = policies.iter().filter(|it| it["kind"] == "LimitRange");
    let limits = ranges.flat_map(|range| items(&range["spec"]["limits"]));
    for limit in limits.filter(|it| it["type"] == "Container") {
        let amounts = |field: &str| QuantityMap::deserialize(&limit[field]).unwrap_or_default();
        defaults
            .limits
            .extend(["max", "default"].into_iter().flat_map(amounts));
        defaults.requests.extend(
            ["min", "max", "default", "defaultRequest"]
                .into_iter()
                .flat_map(amounts),
        );
    }
    defaults
}
