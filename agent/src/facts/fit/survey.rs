//! The nodes, and what their pods leave free, at one moment.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use towline_common::model::quantity::BASIC_RESOURCES;

use crate::facts::{
    amounts::Amounts,
    census::Census,
    constraints::HOSTNAME,
    counter::NotCounted,
    nodes::{Node, NodeNames},
    pods::{NameHash, Pod, PodPlace, Stage},
};

pub(super) struct Survey {
    /// In the order of their names, so that equal clusters give equal answers.
    pub(super) nodes: Vec<(Arc<Node>, NodeNames)>,
    /// Those that some node has. An amount of each, in this order, is a row.
    pub(super) resources: Vec<String>,
    /// A row for each node.
    pub(super) allocatable: Vec<i64>,
    pub(super) free: Vec<i64>,
    by_hash: HashMap<NameHash, Vec<usize>>,
    /// The pods of the workloads that the broker has named.
    named: HashMap<NameHash, Vec<(Arc<Pod>, NameHash)>>,
    /// The pods on nodes that keep others away.
    pub(super) repelling: Vec<(Arc<Pod>, PodPlace)>,
    /// Other pods that are on no node, with their number.
    pub(super) waiting: Vec<(Arc<Pod>, u32)>,
}

pub(super) fn saturated(amount: i128) -> i64 {
    amount.clamp(0, i128::from(i64::MAX >> 1)) as i64
}

impl Survey {
    pub(super) fn take(
        census: &Census,
        named: &HashSet<NameHash>,
        further: &Amounts,
    ) -> Result<Self, NotCounted> {
        let mut nodes = Vec::new();
        census
            .nodes
            .visit(|node, names| nodes.push((node.clone(), names.clone())))?;
        nodes.sort_unstable_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let offered = nodes.iter().flat_map(|(node, _)| node.allocatable.0.keys());

        let resources: BTreeSet<_> = offered
            .chain(further.0.keys())
            .map(String::as_str)
            .chain(BASIC_RESOURCES)
            .collect();
        let mut survey = Self {
            resources: resources.into_iter().map(String::from).collect(),
            nodes: Vec::new(),
            allocatable: Vec::new(),
            free: Vec::new(),
            by_hash: HashMap::new(),
            named: HashMap::new(),
            repelling: Vec::new(),
            waiting: Vec::new(),
        };
        for (index, (node, names)) in nodes.iter().enumerate() {
            survey.allocatable.extend(survey.row(&node.allocatable));
            survey
                .by_hash
                .entry(NameHash::of_node(&names.name))
                .or_default()
                .push(index);
        }
        survey.nodes = nodes;
        survey.free = survey.allocatable.clone();
        survey.add_pods(census, named)?;
        Ok(survey)
    }

    fn add_pods(&mut self, census: &Census, named: &HashSet<NameHash>) -> Result<(), NotCounted> {
        let width = self.resources.len();
        let mut rows = HashMap::new();
        let mut waiting = HashMap::new();
        census.pods.visit(|pod, place| {
            if named.contains(&place.workload) {
                self.named
                    .entry(place.workload)
                    .or_default()
                    .push((pod.clone(), place.node));
            } else if !pod.is_scheduled() {
                waiting
                    .entry(Arc::as_ptr(pod))
                    .or_insert_with(|| (pod.clone(), 0))
                    .1 += 1;
            }
            if !pod.is_scheduled() {
                return;
            }
            if pod.repulsion.is_some() {
                self.repelling.push((pod.clone(), *place));
            }
            let row = rows
                .entry(Arc::as_ptr(pod))
                .or_insert_with(|| self.row(&pod.requests));
            for node in self.by_hash.get(&place.node).into_iter().flatten() {
                for (free, taken) in self.free[node * width..].iter_mut().zip(&*row) {
                    *free = free.saturating_sub(*taken);
                }
            }
        })?;
        self.waiting = waiting.into_values().collect();
        self.waiting
            .sort_by(|(a, _), (b, _)| a.requests.0.cmp(&b.requests.0));
        Ok(())
    }

    pub(super) fn row(&self, amounts: &Amounts) -> Vec<i64> {
        let amount = |name| amounts.0.get(name).copied().map_or(0, saturated);
        self.resources.iter().map(amount).collect()
    }

    pub(super) fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|it| it == resource)
    }

    pub(super) fn nodes_named(&self, hash: NameHash) -> &[usize] {
        self.by_hash.get(&hash).map_or(&[], Vec::as_slice)
    }

    /// Each with its node.
    pub(super) fn pods_of(&self, workload: NameHash) -> &[(Arc<Pod>, NameHash)] {
        self.named.get(&workload).map_or(&[], Vec::as_slice)
    }

    pub(super) fn count_of(&self, workload: NameHash, stage: Stage) -> u32 {
        self.pods_of(workload)
            .iter()
            .filter(|(pod, _)| pod.stage == stage)
            .count() as u32
    }

    pub(super) fn label(&self, node: usize, key: &str) -> Option<&str> {
        let (record, names) = &self.nodes[node];
        match key {
            HOSTNAME => names.hostname.as_deref(),
            _ => record.labels.get(key).map(String::as_str),
        }
    }

    /// The node's value of a topology key. Without a key, each node is a domain.
    pub(super) fn domain(&self, node: usize, key: Option<&str>) -> Option<&str> {
        match key {
            Some(key) => self.label(node, key),
            None => Some(&self.nodes[node].1.name),
        }
    }
}
