//! The nodes that one sort of pod may run on, whatever room they have.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{quota::Allowance, shape::Shape, survey::Survey};
use crate::facts::constraints::{HOSTNAME, SpreadConstraint};

pub(super) const ANTI_AFFINITY: &str = "pod anti-affinity";
pub(super) const HOST_PORTS: &str = "host ports";
pub(super) const SPREAD: &str = "topology spread";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Values of topology keys. The key None stands for the node itself.
pub(super) type Domains<'a> = HashMap<Option<&'a str>, HashSet<&'a str>>;

/// A shape, measured against one survey.
pub(super) struct Pods<'a> {
    pub(super) shape: &'a Shape,
    pub(super) row: Vec<i64>,
    /// The nodes that its constraints allow.
    pub(super) nodes: Vec<usize>,
    /// What keeps it off the most nodes.
    pub(super) obstacle: Option<&'a str>,
    /// By allowance, what one pod takes.
    pub(super) charges: Vec<i128>,
    /// What one pod takes of the headroom. None if no new node could run it.
    pub(super) headroom_row: Option<Vec<i64>>,
}

pub(super) fn selection_obstacle(
    survey: &Survey,
    node: usize,
    shape: &Shape,
) -> Option<&'static str> {
    let constraints = &shape.constraints;
    let name = &*survey.nodes[node].1.name;
    let is_selected = |(key, value): (&String, &String)| survey.label(node, key) == Some(value);
    if !constraints.node_name.is_empty() && constraints.node_name != name {
        Some("nodeName")
    } else if !constraints.node_selector.iter().all(is_selected) {
        Some("node selector")
    } else if !constraints
        .affinity
        .allows_node(name, |key| survey.label(node, key))
    {
        Some("node affinity")
    } else {
        None
    }
}

pub(super) fn taint_obstacle(survey: &Survey, node: usize, shape: &Shape) -> Option<&'static str> {
    let record = &survey.nodes[node].0;
    let mut taints = record
        .taints
        .iter()
        .filter(|it| it.effect != "PreferNoSchedule");
    if record.is_cordoned && !shape.tolerates(CORDON_TAINT, "", "NoSchedule") {
        Some("cordons")
    } else if record.is_ready == Some(false) {
        Some("nodes that are not Ready")
    } else if !taints.all(|it| shape.tolerates(&it.key, &it.value, &it.effect)) {
        Some("taints")
    } else {
        None
    }
}

pub(super) fn spread_constraints(shape: &Shape) -> impl Iterator<Item = &SpreadConstraint> {
    let all = shape.constraints.topology_spread_constraints.iter();
    all.filter(|it| it.when_unsatisfiable == "DoNotSchedule")
}

pub(super) fn repulsion_obstacle(
    survey: &Survey,
    node: usize,
    taken: &Domains<'_>,
) -> Option<&'static str> {
    let is_taken = |(key, values): &(&Option<&str>, &HashSet<&str>)| {
        survey
            .domain(node, **key)
            .is_some_and(|value| values.contains(value))
    };
    let (key, _) = taken.iter().find(is_taken)?;
    Some(key.map_or(HOST_PORTS, |_| ANTI_AFFINITY))
}

pub(super) fn most_frequent(tally: BTreeMap<&str, usize>) -> Option<&str> {
    tally
        .into_iter()
        .max_by_key(|(_, nodes)| *nodes)
        .map(|(what, _)| what)
}

/// How many times `row` goes into `free`, and the column that has the least.
pub(super) fn times(free: &[i64], row: &[i64]) -> (u32, usize) {
    let columns = free
        .iter()
        .zip(row)
        .enumerate()
        .filter(|(_, (_, amount))| **amount > 0);
    let each = columns
        .map(|(column, (free, amount))| ((free / amount).clamp(0, u32::MAX.into()) as u32, column));
    each.min().unwrap_or((0, 0))
}

impl<'a> Pods<'a> {
    /// `taken` are the domains from which pods that are on nodes keep these away.
    pub(super) fn new(
        survey: &Survey,
        shape: &'a Shape,
        taken: &Domains<'_>,
        allowances: &[Allowance],
    ) -> Self {
        let mut pods = Self {
            shape,
            row: survey.row(&shape.requests),
            nodes: Vec::new(),
            obstacle: None,
            charges: allowances.iter().map(|it| it.charge(shape)).collect(),
            headroom_row: None,
        };
        let mut requested = shape.requests.0.iter().filter(|(_, amount)| **amount > 0);
        let unknown = requested.find(|(name, _)| survey.column(name).is_none());
        pods.obstacle = unknown.map(|(name, _)| name.as_str());
        if shape.is_malformed {
            pods.obstacle = Some("a malformed pod template");
        }
        if pods.obstacle.is_some() {
            return pods;
        }
        let mut tally = BTreeMap::new();
        let mut like_new = Vec::new();
        for node in 0..survey.nodes.len() {
            let lacks_key = || {
                spread_constraints(shape).any(|it| survey.label(node, &it.topology_key).is_none())
            };
            let lasting = selection_obstacle(survey, node, shape)
                .or_else(|| taint_obstacle(survey, node, shape));
            if lasting.is_none() {
                like_new.push(node);
            }
            let obstacle = lasting.or_else(|| lacks_key().then_some(SPREAD));
            match obstacle.or_else(|| repulsion_obstacle(survey, node, taken)) {
                Some(obstacle) => *tally.entry(obstacle).or_default() += 1,
                None => pods.nodes.push(node),
            }
        }
        pods.obstacle = most_frequent(tally);
        pods.headroom_row = pods.on_new_node(survey, &like_new);
        pods
    }

    pub(super) fn keep_off_nodes(&mut self) {
        self.nodes.clear();
    }

    /// New nodes are taken to be like those that are there. Of a pool that has none yet, only its
    /// resources tell.
    fn on_new_node(&self, survey: &Survey, allowed: &[usize]) -> Option<Vec<i64>> {
        let width = self.row.len();
        let own_keys = self.own_keys();
        if own_keys
            .iter()
            .any(|key| key.is_some_and(|key| key != HOSTNAME))
        {
            return None;
        }
        let mut sizes = allowed
            .iter()
            .map(|node| &survey.allocatable[node * width..][..width]);
        match sizes.find(|size| times(size, &self.row).0 > 0) {
            Some(size) if !own_keys.is_empty() => Some(size.to_vec()),
            Some(_) => Some(self.row.clone()),
            None => {
                let is_on_no_node = |column: usize| {
                    survey
                        .allocatable
                        .iter()
                        .skip(column)
                        .step_by(width)
                        .all(|it| *it == 0)
                };
                let needs_new_pool =
                    (0..width).any(|column| self.row[column] > 0 && is_on_no_node(column));
                needs_new_pool.then(|| self.row.clone())
            }
        }
    }

    /// The topology keys in whose domains there can be only one of them.
    pub(super) fn own_keys(&self) -> Vec<Option<&'a str>> {
        let repulsion = self.shape.repulsion.as_ref();
        repulsion.map_or_else(Vec::new, |own| self.shape.kept_away_by(own))
    }
}
