//! Counts nodes, and adds up what they offer and what pods ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use towline_common::model::names::check_label_value;
use towline_proto::v1::{ClusterFacts, ClusterResources, Nodes};

use super::{
    amounts::{Amounts, QuantityMap},
    constraints::{HOSTNAME, Taint},
    counter::{Count, Counted, Reading},
    pods::Pod,
};

#[derive(Deserialize)]
struct NodeObject {
    metadata: Metadata,
    spec: Option<NodeSpec>,
    status: Option<NodeStatus>,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize, Default)]
struct NodeSpec {
    #[serde(rename = "providerID", default)]
    provider_id: String,
    #[serde(default)]
    unschedulable: bool,
    #[serde(default)]
    taints: Vec<Taint>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct NodeStatus {
    capacity: QuantityMap,
    allocatable: QuantityMap,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

/// What counts of a node. Those of one pool share it.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Node {
    /// None if it has never said.
    pub(super) is_ready: Option<bool>,
    capacity: Amounts,
    pub(super) allocatable: Amounts,
    provider: Option<String>,
    /// Without its host name.
    pub(super) labels: BTreeMap<String, String>,
    pub(super) taints: Vec<Taint>,
    pub(super) is_cordoned: bool,
}

#[derive(Clone)]
pub(super) struct NodeNames {
    pub(super) name: Arc<str>,
    pub(super) hostname: Option<Arc<str>>,
}

impl Node {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

impl Counted for Node {
    type Own = NodeNames;

    fn read(object: &str) -> Option<Reading<Self>> {
        let node: NodeObject = serde_json::from_str(object).ok()?;
        let Metadata {
            uid,
            name,
            mut labels,
        } = node.metadata;
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let provider = spec.provider_id.split_once("://");
        let ready = status.conditions.iter().find(|it| it.r#type == "Ready");
        let own = NodeNames {
            name: name.into(),
            hostname: labels.remove(HOSTNAME).map(Arc::from),
        };
        let record = Self {
            is_ready: ready.map(|condition| condition.status == "True"),
            capacity: Amounts::read(&status.capacity),
            allocatable: Amounts::read(&status.allocatable),
            provider: provider.map(|(provider, _)| provider.into()),
            labels,
            taints: spec.taints,
            is_cordoned: spec.unschedulable,
        };
        Some(Reading { uid, record, own })
    }
}

/// Fills in the nodes, their resources, the pods' requests and the claims that come from nodes.
/// `None` is what could not be counted.
pub(super) fn fill_totals(
    facts: &mut ClusterFacts,
    nodes: Option<&[Count<Node>]>,
    pods: Option<&[Count<Pod>]>,
) {
    let mut counts = Nodes::default();
    let mut capacity = Amounts::default();
    let mut allocatable = Amounts::default();
    for Count {
        record: node,
        objects,
    } in nodes.unwrap_or_default()
    {
        counts.total += *objects as u32;
        if node.is_ready == Some(true) {
            counts.ready += *objects as u32;
        }
        capacity.add(&node.capacity, *objects);
        allocatable.add(&node.allocatable, *objects);
    }
    let mut allocated = Amounts::default();
    let mut pending = Amounts::default();
    if let Some(pods) = pods {
        // An empty map means that pods were not counted, so a count of none is spelt out.
        allocated.0.insert("pods".into(), 0);
        pending.0.insert("pods".into(), 0);
        for Count {
            record: pod,
            objects,
        } in pods
        {
            if pod.is_scheduled() {
                allocated.add(&pod.requests, *objects);
            } else {
                pending.add(&pod.requests, *objects);
            }
        }
    }
    if let Some(nodes) = nodes {
        add_claim(facts, "provider", nodes, |node| node.provider.as_deref());
        add_claim(facts, "region", nodes, |node| {
            node.label("topology.kubernetes.io/region")
        });
        add_claim(facts, "zones", nodes, |node| {
            node.label("topology.kubernetes.io/zone")
        });
    }
    facts.nodes = nodes.map(|_| counts);
    facts.resources = Some(ClusterResources {
        capacity: capacity.write(),
        allocatable: allocatable.write(),
        allocated: allocated.write(),
        pending: pending.write(),
    });
}

/// The claim's value is the nodes' distinct values, joined with "_".
fn add_claim(
    facts: &mut ClusterFacts,
    claim: &str,
    nodes: &[Count<Node>],
    value_of: fn(&Node) -> Option<&str>,
) {
    let values: BTreeSet<_> = nodes
        .iter()
        .filter_map(|count| value_of(&count.record))
        .collect();
    let value = Vec::from_iter(values).join("_");
    if let Err(problem) = check_label_value(&value) {
        facts
            .warnings
            .push(format!("the claim {claim} is left out: {problem}"));
    } else if !value.is_empty() {
        facts.claims.insert(claim.into(), value);
    }
}
