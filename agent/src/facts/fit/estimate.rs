//! Answers each question of a query, beside the pods that the cluster has been promised.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;
use towline_common::model::quantity::{BASIC_RESOURCES, Quantity};
use towline_proto::v1::{FitQuery, FitQuestion, PodGroup, Room};

use super::search::{Outcome, Search};
use super::{
    eligible::{Domains, Pods},
    lookups::Lookups,
    quota::Allowance,
    shape::{Shape, workload_of},
    survey::{Survey, saturated},
    trial::Trial,
};
use crate::facts::{
    amounts::Amounts,
    census::Census,
    counter::NotCounted,
    pods::{NameHash, Stage},
};

pub(super) fn answer(
    census: &Census,
    lookups: &Lookups,
    query: &FitQuery,
) -> Result<Vec<Room>, NotCounted> {
    let asked = query.questions.iter().flat_map(|it| &it.groups);
    let named: HashSet<_> = asked.chain(&query.reserved).map(workload_of).collect();
    let headroom = Amounts::read(&query.headroom);
    let survey = Survey::take(census, &named, &headroom)?;
    let cluster = Cluster {
        promised: promised_pods(&survey, lookups, query),
        headroom: headroom_row(&survey, &headroom),
        survey: &survey,
        lookups,
    };
    Ok(query
        .questions
        .iter()
        .flat_map(|it| cluster.rooms(it))
        .collect())
}

/// Headroom that leaves out one of the [`BASIC_RESOURCES`] sets no bound on it.
fn headroom_row(survey: &Survey, headroom: &Amounts) -> Option<Vec<i64>> {
    let mut amounts = headroom.clone();
    for name in BASIC_RESOURCES {
        amounts.0.entry(name.into()).or_insert(i128::MAX);
    }
    (!headroom.0.is_empty()).then(|| survey.row(&amounts))
}

/// Pods that are on no node yet, and will want one.
struct Promised {
    shape: Shape,
    count: u32,
    /// How many of them exist, and so are in their quotas' usage already.
    existing: u32,
    /// The scheduler has found no node for them, so they wait for a new one.
    is_refused: bool,
}

fn promised_pods(survey: &Survey, lookups: &Lookups, query: &FitQuery) -> Vec<Promised> {
    let mut promised = Vec::new();
    for group in &query.reserved {
        let at = |stage| survey.count_of(workload_of(group), stage);
        let count = group.given.saturating_sub(at(Stage::Scheduled));
        if count > 0 {
            let policies = lookups.policies_in("", &group.namespace);
            promised.push(Promised {
                shape: Shape::of(group, policies, lookups),
                count,
                existing: count.min(at(Stage::Queued) + at(Stage::Unschedulable)),
                is_refused: false,
            });
        }
    }
    promised.extend(survey.waiting.iter().map(|(pod, count)| Promised {
        shape: Shape {
            requests: pod.requests.clone(),
            ..Shape::default()
        },
        count: *count,
        existing: 0,
        is_refused: pod.stage == Stage::Unschedulable,
    }));
    promised
}

/// What all the questions of a query share.
struct Cluster<'a> {
    survey: &'a Survey,
    lookups: &'a Lookups,
    promised: Vec<Promised>,
    headroom: Option<Vec<i64>>,
}

impl Cluster<'_> {
    fn rooms(&self, question: &FitQuestion) -> Vec<Room> {
        let survey = self.survey;
        let policies = self.policies_for(question);
        let allowances: Vec<_> = policies
            .iter()
            .flat_map(|(namespace, it)| Allowance::all_in(namespace, it))
            .collect();
        let shape = |group: &PodGroup| Shape::of(group, &policies[&*group.namespace], self.lookups);
        let shapes: Vec<_> = question.groups.iter().map(shape).collect();
        let own: HashSet<_> = question.groups.iter().map(workload_of).collect();

        let mut start = Trial::new(survey, &allowances, self.headroom.clone());
        let mut all = Vec::new();
        let mut floors = Vec::new();
        for (shape, group) in shapes.iter().zip(&question.groups) {
            let pods = Pods::new(survey, shape, &self.taken_from(shape, &own), &allowances);
            self.take_away(&mut start, &pods, workload_of(group), &allowances);
            all.push(pods);
            floors.push(group.given.min(group.wanted));
        }
        let is_own = |it: &Promised| it.shape.workload.is_some_and(|it| own.contains(&it));
        for promised in self.promised.iter().filter(|it| !is_own(it)) {
            let mut pods = Pods::new(
                survey,
                &promised.shape,
                &self.taken_from(&promised.shape, &own),
                &allowances,
            );
            if promised.is_refused {
                pods.keep_off_nodes();
            }
            for (left, charge) in start.quota_left.iter_mut().zip(&pods.charges) {
                *left += charge * i128::from(promised.existing);
            }
            all.push(pods);
            floors.push(promised.count);
        }

        let wanted: Vec<_> = question.groups.iter().map(|it| it.wanted).collect();
        let search = Search::new(survey, start, &all);
        let Outcome { trial, placed } = search.most(&floors, &wanted);
        let room = |(index, group): (usize, &PodGroup)| {
            let pods = &all[index];
            let (spare, bound) = trial.spare(pods);
            let count = |stage| survey.count_of(workload_of(group), stage);
            Room {
                fits: placed[index],
                // Where not all fit, more would only if the scheduler saw the larger pods first.
                spare: if placed[index] < group.wanted {
                    0
                } else {
                    spare
                },
                bound,
                scheduled: count(Stage::Scheduled),
                unschedulable: count(Stage::Unschedulable),
                requests: describe_requests(pods, &allowances),
                repels: pods.shape.repulsion.is_some(),
            }
        };
        question.groups.iter().enumerate().map(room).collect()
    }

    /// By namespace. One that the Work brings replaces the cluster's of that name, and keeps its usage.
    fn policies_for<'a>(&self, question: &'a FitQuestion) -> BTreeMap<&'a str, Vec<Value>> {
        let namespaces: BTreeSet<_> = question.groups.iter().map(|it| &*it.namespace).collect();
        let found = |namespace| {
            (
                namespace,
                self.lookups
                    .policies_in(&question.service_account, namespace)
                    .to_vec(),
            )
        };
        let mut policies: BTreeMap<_, _> = namespaces.into_iter().map(found).collect();
        let brought = question
            .policies
            .iter()
            .filter_map(|it| serde_json::from_str::<Value>(it).ok());
        for policy in brought {
            let namespace = policy["metadata"]["namespace"].as_str().unwrap_or_default();
            let Some(known) = policies.get_mut(namespace) else {
                continue;
            };
            let is_it = |it: &&mut Value| {
                it["kind"] == policy["kind"] && it["metadata"]["name"] == policy["metadata"]["name"]
            };
            match known.iter_mut().find(is_it) {
                Some(live) => live["spec"] = policy["spec"].clone(),
                None => known.push(policy),
            }
        }
        policies
    }

    /// The domains from which the pods on nodes keep `shape` away, but for those of the `own` workloads.
    fn taken_from<'a>(&'a self, shape: &'a Shape, own: &HashSet<NameHash>) -> Domains<'a> {
        let survey = self.survey;
        let mut taken = Domains::new();
        let mut take = |key, node| {
            let domains = survey
                .nodes_named(node)
                .iter()
                .filter_map(|node| survey.domain(*node, key));
            taken.entry(key).or_default().extend(domains);
        };
        for (pod, place) in survey
            .repelling
            .iter()
            .filter(|(_, it)| !own.contains(&it.workload))
        {
            for key in pod.repulsion.iter().flat_map(|it| shape.kept_away_by(it)) {
                take(key, place.node);
            }
        }
        for term in shape.repulsion.iter().flat_map(|it| &it.terms) {
            let matched = self.lookups.matched.get(term).into_iter().flatten();
            for place in matched.filter(|it| !own.contains(&it.workload)) {
                take(Some(&*term.topology_key), place.node);
            }
        }
        taken
    }

    /// Frees what a workload's own pods have, as the answer counts them too.
    fn take_away(
        &self,
        trial: &mut Trial<'_>,
        pods: &Pods<'_>,
        workload: NameHash,
        allowances: &[Allowance],
    ) {
        let survey = self.survey;
        let width = survey.resources.len();
        for (pod, node) in survey.pods_of(workload) {
            let row = survey.row(&pod.requests);
            for node in survey
                .nodes_named(*node)
                .iter()
                .filter(|_| pod.is_scheduled())
            {
                for (free, amount) in trial.free[node * width..].iter_mut().zip(&row) {
                    *free += amount;
                }
            }
            for (index, allowance) in allowances
                .iter()
                .enumerate()
                .filter(|(index, _)| pods.charges[*index] > 0)
            {
                let requested = allowance
                    .requested()
                    .map(|it| pod.requests.0.get(it).copied().unwrap_or_default());
                let left = trial.quota_left[index] + requested.unwrap_or(pods.charges[index]);
                trial.quota_left[index] = left.min(allowance.hard);
            }
        }
    }
}

/// With the limits that a quota counts.
fn describe_requests(pods: &Pods<'_>, allowances: &[Allowance]) -> String {
    let requests = pods
        .shape
        .requests
        .0
        .iter()
        .filter(|(name, _)| *name != "pods");
    let mut amounts: BTreeMap<_, _> = requests
        .map(|(name, milli)| (name.as_str(), *milli))
        .collect();
    let charged = allowances.iter().zip(&pods.charges);
    amounts.extend(
        charged
            .filter_map(|(allowance, charge)| Some((allowance.limited()?, *charge)))
            .filter(|(_, charge)| *charge > 0),
    );
    let written = amounts.into_iter().filter(|(_, milli)| *milli > 0);
    let written: Vec<_> = written
        .map(|(name, milli)| {
            format!(
                "{name}={}",
                Quantity {
                    milli: saturated(milli).into()
                }
            )
        })
        .collect();
    written.join(",")
}
