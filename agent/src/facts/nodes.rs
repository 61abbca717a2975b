//! Counts nodes, and adds up what they offer and what pods ask for.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;
use towline_common::model::names::check_label_value;
use towline_proto::v1::{ClusterFacts, ClusterResources, Nodes};

use super::{
    amounts::{Amounts, QuantityMap},
    counter::Counted,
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
    labels: QuantityMap,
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

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Node {
    is_ready: bool,
    capacity: Amounts,
    allocatable: Amounts,
    /// Provider, region and zone.
    site: [Option<String>; 3],
}

impl Counted for Node {
    fn read(object: &str) -> Option<(String, Self)> {
        let mut node: NodeObject = serde_json::from_str(object).ok()?;
        let status = node.status.unwrap_or_default();
        let provider = node
            .spec
            .and_then(|spec| Some(spec.provider_id.split_once("://")?.0.to_owned()));
        let mut label = |name| node.metadata.labels.remove(name);
        let site = [
            provider,
            label("topology.kubernetes.io/region"),
            label("topology.kubernetes.io/zone"),
        ];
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
                site,
            },
        ))
    }
}

/// Fills in the nodes, the resources and the claims that come from nodes. `None` is what could not be counted.
pub(super) fn describe(
    facts: &mut ClusterFacts,
    nodes: Option<&[(Arc<Node>, usize)]>,
    pods: Option<&[(Arc<Pod>, usize)]>,
) {
    let [mut capacity, mut allocatable, mut allocated, mut pending]: [Amounts; 4] =
        Default::default();
    let mut counts = Nodes::default();
    for (node, times) in nodes.unwrap_or_default() {
        counts.total += *times as u32;
        counts.ready += if node.is_ready { *times as u32 } else { 0 };
        capacity.add(&node.capacity, *times);
        allocatable.add(&node.allocatable, *times);
    }
    for (pod, times) in pods.unwrap_or_default() {
        let amounts = if pod.is_scheduled {
            &mut allocated
        } else {
            &mut pending
        };
        amounts.add(&pod.requests, *times);
    }
    // An empty map means that pods were not counted, so a count of none is spelt out.
    for amounts in [&mut allocated, &mut pending]
        .into_iter()
        .filter(|_| pods.is_some())
    {
        amounts.0.entry("pods".into()).or_default();
    }
    for (index, claim) in ["provider", "region", "zones"].into_iter().enumerate() {
        let values: BTreeSet<_> = nodes
            .unwrap_or_default()
            .iter()
            .filter_map(|(node, _)| node.site[index].as_deref())
            .collect();
        let value = values.into_iter().collect::<Vec<_>>().join("_");
        match check_label_value(&value) {
            Ok(()) if value.is_empty() => {}
            Ok(()) => drop(facts.claims.insert(claim.into(), value)),
            Err(problem) => facts
                .warnings
                .push(format!("the claim {claim} is left out: {problem}")),
        }
    }
    facts.nodes = nodes.map(|_| counts);
    let [capacity, allocatable, allocated, pending] =
        [capacity, allocatable, allocated, pending].map(Amounts::write);
    facts.resources = Some(ClusterResources {
        capacity,
        allocatable,
        allocated,
        pending,
    });
}
