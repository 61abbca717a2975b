//! Counts nodes, and adds up what they offer and what pods ask for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use towline_common::model::names::check_label_value;
use towline_proto::v1::{ClusterFacts, ClusterResources, Nodes};

use super::{
    amounts::{Amounts, QuantityMap},
    counter::{Count, Counted},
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
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize, Default)]
struct NodeSpec {
    #[serde(rename = "providerID", default)]
    provider_id: String,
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

/// What counts of a node.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Node {
    is_ready: bool,
    capacity: Amounts,
    allocatable: Amounts,
    provider: Option<String>,
    region: Option<String>,
    zone: Option<String>,
}

impl Counted for Node {
    fn read(object: &str) -> Option<(String, Self)> {
        let mut node: NodeObject = serde_json::from_str(object).ok()?;
        let status = node.status.unwrap_or_default();
        let provider = node
            .spec
            .and_then(|spec| Some(spec.provider_id.split_once("://")?.0.to_owned()));
        let labels = &mut node.metadata.labels;
        let region = labels.remove("topology.kubernetes.io/region");
        let zone = labels.remove("topology.kubernetes.io/zone");
        let is_ready = status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status == "True");
        Some((
            node.metadata.uid,
            Self {
                is_ready,
                capacity: Amounts::read(&status.capacity),
                allocatable: Amounts::read(&status.allocatable),
                provider,
                region,
                zone,
            },
        ))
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
        if node.is_ready {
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
            if pod.is_scheduled {
                allocated.add(&pod.requests, *objects);
            } else {
                pending.add(&pod.requests, *objects);
            }
        }
    }
    if let Some(nodes) = nodes {
        add_claim(facts, "provider", nodes, |node| node.provider.as_deref());
        add_claim(facts, "region", nodes, |node| node.region.as_deref());
        add_claim(facts, "zones", nodes, |node| node.zone.as_deref());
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
