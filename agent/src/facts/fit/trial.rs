//! Places pods on a copy of the nodes, as the scheduler's default profile would.

use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::eligible::{
    ANTI_AFFINITY, Domains, HOST_PORTS, Pods, SPREAD, most_frequent, repulsion_obstacle,
    selection_obstacle, spread_constraints, taint_obstacle, times,
};
use super::{quota::Allowance, shape::Shape, survey::Survey};
use crate::facts::constraints::SpreadConstraint;

fn take(free: &mut [i64], row: &[i64], pods: i64) {
    for (free, amount) in free.iter_mut().zip(row) {
        *free -= amount * pods;
    }
}

/// How many more pods each domain of one topology key may take.
struct DomainLimit<'a> {
    key: Option<&'a str>,
    each: u32,
    used: HashMap<&'a str, u32>,
    cause: &'static str,
}

/// What is left for one sort of pod.
struct Space<'a> {
    survey: &'a Survey,
    nodes: Vec<usize>,
    limits: Vec<DomainLimit<'a>>,
}

impl Space<'_> {
    fn left_on(&self, node: usize) -> Option<(u32, &'static str)> {
        let left = |limit: &DomainLimit<'_>| {
            let domain = self.survey.domain(node, limit.key)?;
            Some((
                limit.each - limit.used.get(domain).unwrap_or(&0),
                limit.cause,
            ))
        };
        self.limits.iter().filter_map(left).min()
    }

    fn use_up(&mut self, node: usize, pods: u32) {
        for limit in &mut self.limits {
            if let Some(domain) = self.survey.domain(node, limit.key) {
                *limit.used.entry(domain).or_default() += pods;
            }
        }
    }
}

/// The cluster, with some pods placed that it does not have.
#[derive(Clone)]
pub(super) struct Trial<'a> {
    survey: &'a Survey,
    allowances: &'a [Allowance],
    pub(super) free: Vec<i64>,
    pub(super) quota_left: Vec<i128>,
    headroom: Option<Vec<i64>>,
    /// The nodes on which pods have been placed, each with how many.
    placed: Vec<(&'a Shape, Vec<(usize, u32)>)>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        survey: &'a Survey,
        allowances: &'a [Allowance],
        headroom: Option<Vec<i64>>,
    ) -> Self {
        Self {
            survey,
            allowances,
            free: survey.free.clone(),
            quota_left: allowances.iter().map(|it| it.hard - it.used).collect(),
            headroom,
            placed: Vec::new(),
        }
    }

    fn free_on(&self, node: usize) -> &[i64] {
        let width = self.survey.resources.len();
        &self.free[node * width..][..width]
    }

    fn space_for(&self, pods: &Pods<'a>) -> Space<'a> {
        let survey = self.survey;
        let mut taken = Domains::new();
        for (other, nodes) in &self.placed {
            let theirs = other
                .repulsion
                .iter()
                .flat_map(|it| pods.shape.kept_away_by(it));
            let own = pods
                .shape
                .repulsion
                .iter()
                .flat_map(|it| other.kept_away_by(it));
            for key in theirs.chain(own) {
                let domains = nodes
                    .iter()
                    .filter_map(|(node, _)| survey.domain(*node, key));
                taken.entry(key).or_default().extend(domains);
            }
        }
        let mut nodes = pods.nodes.clone();
        nodes.retain(|node| repulsion_obstacle(survey, *node, &taken).is_none());
        let one_each = |key: Option<&'a str>| DomainLimit {
            key,
            each: 1,
            used: HashMap::new(),
            cause: key.map_or(HOST_PORTS, |_| ANTI_AFFINITY),
        };
        let mut space = Space {
            survey,
            nodes,
            limits: pods.own_keys().into_iter().map(one_each).collect(),
        };
        let counts_itself = |it: &&SpreadConstraint| {
            it.label_selector
                .as_ref()
                .is_some_and(|it| it.matches(&pods.shape.labels))
        };
        for constraint in spread_constraints(pods.shape).filter(counts_itself) {
            let least = self.least_in_a_domain(pods, &space, constraint);
            space.limits.push(DomainLimit {
                key: Some(&constraint.topology_key),
                each: least.saturating_add(constraint.max_skew),
                used: HashMap::new(),
                cause: SPREAD,
            });
        }
        space
    }

    /// A domain counts even if none of its nodes can take the pod.
    fn least_in_a_domain(
        &self,
        pods: &Pods<'a>,
        space: &Space<'a>,
        constraint: &SpreadConstraint,
    ) -> u32 {
        let survey = self.survey;
        let mut rooms = HashMap::<_, u32>::new();
        for node in 0..survey.nodes.len() {
            let is_left_out = constraint.node_affinity_policy != "Ignore"
                && selection_obstacle(survey, node, pods.shape).is_some()
                || constraint.node_taints_policy == "Honor"
                    && taint_obstacle(survey, node, pods.shape).is_some();
            if let Some(domain) = survey
                .label(node, &constraint.topology_key)
                .filter(|_| !is_left_out)
            {
                let room = rooms.entry(domain).or_default();
                if space.nodes.binary_search(&node).is_ok() {
                    *room = room.saturating_add(self.room_on(node, pods, space).0);
                }
            }
        }
        let least = rooms
            .values()
            .min()
            .filter(|_| rooms.len() >= constraint.min_domains);
        least.copied().unwrap_or_default()
    }

    fn room_on(&self, node: usize, pods: &Pods<'a>, space: &Space<'a>) -> (u32, &'a str) {
        let (room, column) = times(self.free_on(node), &pods.row);
        match space.left_on(node) {
            Some((left, cause)) if left < room => (left, cause),
            _ => (room, &self.survey.resources[column]),
        }
    }

    /// With the allowance that has the least.
    fn room_in_quota(&self, pods: &Pods<'a>) -> Option<(u32, usize)> {
        let charged = pods
            .charges
            .iter()
            .enumerate()
            .filter(|(_, charge)| **charge > 0);
        let room = |(index, charge): (usize, &i128)| {
            (
                (self.quota_left[index] / charge).clamp(0, u32::MAX.into()) as u32,
                index,
            )
        };
        charged.map(room).min()
    }

    fn room_in_headroom(&self, pods: &Pods<'a>) -> u32 {
        let rows = self.headroom.as_ref().zip(pods.headroom_row.as_ref());
        rows.map_or(0, |(free, row)| times(free, row).0)
    }

    /// The scheduler takes the node that has the largest part of its CPU and memory free.
    fn score(&self, node: usize, pods: &Pods<'a>, columns: &[usize]) -> i64 {
        let start = node * self.survey.resources.len();
        let part_free = |column: &usize| {
            let left = self.free[start + column] - pods.row[*column];
            (left as f64 / self.survey.allocatable[start + column].max(1) as f64 * 1e6) as i64
        };
        columns.iter().map(part_free).sum()
    }

    /// Returns how many of `count` it has placed.
    pub(super) fn place(&mut self, pods: &Pods<'a>, count: u32) -> u32 {
        let count = self
            .room_in_quota(pods)
            .map_or(count, |(room, _)| count.min(room));
        if count == 0 {
            return 0;
        }
        let width = self.survey.resources.len();
        let columns: Vec<_> = ["cpu", "memory"]
            .iter()
            .filter_map(|it| self.survey.column(it))
            .collect();
        let mut space = self.space_for(pods);
        let scored = space
            .nodes
            .iter()
            .map(|node| (self.score(*node, pods, &columns), *node));
        let mut queue: BinaryHeap<_> = scored.collect();
        // Far more pods than nodes are placed several at a time.
        let step = count / (16 * queue.len().max(1)) as u32 + 1;
        let mut nodes = Vec::new();
        let mut left = count;
        while left > 0
            && let Some((_, node)) = queue.pop()
        {
            let here = self.room_on(node, pods, &space).0.min(step).min(left);
            if here > 0 {
                take(&mut self.free[node * width..], &pods.row, here.into());
                space.use_up(node, here);
                nodes.push((node, here));
                left -= here;
                queue.push((self.score(node, pods, &columns), node));
            }
        }
        let on_new_nodes = self.room_in_headroom(pods).min(left);
        if let Some((free, row)) = self.headroom.as_mut().zip(pods.headroom_row.as_ref()) {
            take(free, row, on_new_nodes.into());
        }
        let placed = count - left + on_new_nodes;
        for (left, charge) in self.quota_left.iter_mut().zip(&pods.charges) {
            *left -= charge * i128::from(placed);
        }
        self.placed.push((pods.shape, nodes));
        placed
    }

    /// How many more would fit, and what leaves room for no more than that.
    pub(super) fn spare(&self, pods: &Pods<'a>) -> (u32, String) {
        // Its own are taken off the nodes again, as the limits of their domains are of all of them.
        let mut without = self.clone();
        let own = without
            .placed
            .extract_if(.., |(shape, _)| std::ptr::eq(*shape, pods.shape));
        let mut on_nodes = 0u32;
        for (node, placed) in own.flat_map(|(_, nodes)| nodes) {
            take(
                &mut without.free[node * pods.row.len()..],
                &pods.row,
                -i64::from(placed),
            );
            on_nodes += placed;
        }
        let mut space = without.space_for(pods);
        let mut tally = BTreeMap::new();
        let mut in_all = 0u32;
        for node in space.nodes.clone() {
            let (room, cause) = without.room_on(node, pods, &space);
            space.use_up(node, room);
            in_all = in_all.saturating_add(room);
            *tally.entry(cause).or_default() += 1;
        }
        let spare = in_all
            .saturating_sub(on_nodes)
            .saturating_add(self.room_in_headroom(pods));
        if let Some((room, index)) = self.room_in_quota(pods).filter(|(room, _)| *room <= spare) {
            return (room, self.allowances[index].describe());
        }
        let by_own_pods = (!pods.nodes.is_empty()).then_some(ANTI_AFFINITY);
        let bound = most_frequent(tally).or(by_own_pods).or(pods.obstacle);
        (spare, bound.unwrap_or("no nodes").into())
    }
}
