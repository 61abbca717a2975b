//! Members that schedule pods into slots, and a scheduler that asks them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use towline_common::model::{
    names::Name,
    proto_json,
    states::{AT_MAXIMUM, AssignmentState, WorkState},
};
use towline_proto::v1::{self, PodGroup, Room, WorkSpec};

use crate::{
    fleet::{
        Fleet,
        assignment::recipe::recipe,
        records::{AssignmentKey, Key},
        schedule::{
            self, Estimate, Knowledge, Ledger, Needs, NoEstimate, Plan, Scope, Situation,
            asked_workloads, carry_out, question, reserved_groups,
        },
        status::work::work_condition,
        tests::world::{World, key},
    },
    render::Demand,
};

pub(super) const SECOND: Duration = Duration::from_secs(1);

/// Each of its pods takes `size` slots.
pub(super) fn workload(name: &str, replicas: u32, size: u32) -> Value {
    let container = json!({"resources": {"requests": {"cpu": size}}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}},
    })
}

pub(super) fn autoscaler(name: &str, min: u32, max: u32) -> Value {
    json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name},
        "spec": {"minReplicas": min, "maxReplicas": max, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}},
    })
}

/// A placement that has no selector takes every cluster.
pub(super) fn spec(mut placement: Value, objects: &[Value]) -> WorkSpec {
    if placement["selector"].is_null() {
        placement["selector"] = json!({});
    }
    let manifests: Vec<_> = objects.iter().map(Value::to_string).collect();
    proto_json::read(json!({"placement": placement, "manifests": manifests})).unwrap()
}

/// Clusters with `env=own` first.
pub(super) fn own_first() -> Value {
    json!([{"selector": {"matchLabels": {"env": "own"}}}])
}

fn size_of(pod: &Value) -> u32 {
    let cpu = &pod["spec"]["containers"][0]["resources"]["requests"]["cpu"];
    cpu.to_string().trim_matches('"').parse().unwrap()
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Pods {
    work: String,
    size: u32,
    pub(super) desired: u32,
    pub(super) scheduled: u32,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) slots: u32,
    /// By workload.
    pub(super) pods: BTreeMap<String, Pods>,
    /// Nothing becomes Healthy on it.
    pub(super) is_broken: bool,
    /// Its agent carries nothing out.
    pub(super) is_slow: bool,
    /// How many replicas its autoscalers want.
    pub(super) load: u32,
}

impl Member {
    fn used(&self) -> u32 {
        self.pods.values().map(|it| it.scheduled * it.size).sum()
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) world: World,
    pub(super) members: BTreeMap<String, Member>,
    pub(super) estimates_made: usize,
}

impl Model {
    pub(super) fn of(clusters: &[(&str, u32)]) -> Self {
        let mut model = Self {
            world: World::with_clusters(&[]),
            ..Self::default()
        };
        for (name, slots) in clusters {
            model.join(name, *slots);
        }
        model
    }

    pub(super) fn join(&mut self, name: &str, slots: u32) {
        self.world.join(name);
        self.members.insert(
            name.into(),
            Member {
                slots,
                ..Member::default()
            },
        );
    }

    pub(super) fn member(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(name).unwrap()
    }

    pub(super) fn silence(&mut self, name: &str) {
        let session = self.world.agents[name].1;
        self.world.disconnect(name, session);
    }

    pub(super) fn freeze(&mut self, cluster: &str) {
        self.world.freeze(&format!("cluster:{cluster}"), None);
    }

    pub(super) fn thaw_all(&mut self) {
        for key in self.world.fleet.freezes.clone().keys() {
            self.world
                .thaw(&format!("cluster:{}", key.only_on.as_ref().unwrap()))
                .unwrap();
        }
    }

    pub(super) fn apply(&mut self, work: &str, spec: WorkSpec) {
        self.world.apply_spec(work, spec, true).unwrap();
        self.settle();
    }

    fn situation<'a>(&self, fleet: &'a Fleet, key: &'a Key, scope: Scope) -> Situation<'a> {
        Situation::new(
            fleet,
            key,
            &fleet.works[key],
            scope,
            self.world.now,
            self.world.stopwatch.clone(),
        )
    }

    fn demand(
        &self,
        situation: &Situation<'_>,
        cluster: &Name,
        revision: u32,
    ) -> Result<Arc<Demand>, NoEstimate> {
        let revision = situation.work.revision(revision).unwrap();
        let recipe = recipe(
            situation.fleet,
            &situation.key.beside(cluster),
            revision,
            None,
        );
        let demand = Demand::of(
            &self.world.content(revision.digest),
            &[],
            &recipe.unwrap_or_default(),
        );
        demand
            .map(Arc::new)
            .map_err(|error| NoEstimate::NotRendered(error.to_string()))
    }

    fn estimate(&self, situation: &Situation<'_>, cluster: &Name, demand: &Demand) -> Estimate {
        let fleet = &self.world.fleet;
        let member = &self.members[&**cluster];
        let groups = question(situation, cluster, demand).groups;
        let size = |group: &PodGroup| size_of(&serde_json::from_str(&group.template).unwrap());
        let mut taken: BTreeMap<_, _> = member
            .pods
            .iter()
            .map(|(name, it)| (name.clone(), it.scheduled * it.size))
            .collect();
        for (at, _) in fleet
            .assignments_on(&key(cluster))
            .filter(|(_, it)| it.reservation().is_some() && !it.is_leaving())
        {
            let work = at.work_key();
            let other = self.situation(fleet, &work, Scope::Whole);
            for group in reserved_groups(
                &other,
                cluster,
                &self.demand(&other, cluster, other.revision).unwrap(),
            ) {
                let slots = taken.entry(group.name.clone()).or_default();
                *slots = (group.given * size(&group)).max(*slots);
            }
        }
        taken.retain(|name, _| groups.iter().all(|it| it.name != *name));
        let mut free = member.slots.saturating_sub(taken.values().sum());
        let mut fits = vec![0; groups.len()];
        for limit in [|it: &PodGroup| it.given, |it: &PodGroup| it.wanted] {
            let next = |fits: &[u32], free| {
                let open = (0..groups.len())
                    .filter(|it| fits[*it] < limit(&groups[*it]) && size(&groups[*it]) <= free);
                open.min_by_key(|it| fits[*it] * 1000 / groups[*it].wanted)
            };
            while let Some(index) = next(&fits, free) {
                fits[index] += 1;
                free -= size(&groups[index]);
            }
        }
        let room = |(group, fits): (&PodGroup, u32)| {
            let pods = member.pods.get(&group.name).cloned().unwrap_or_default();
            Room {
                fits,
                spare: free / size(group),
                bound: "cpu".into(),
                scheduled: pods.scheduled,
                unschedulable: pods.desired - pods.scheduled,
                requests: format!("cpu={}", size(group)),
                repels: false,
            }
        };
        let keys = asked_workloads(situation, cluster, demand)
            .into_iter()
            .map(|it| it.key.clone());
        Estimate {
            rooms: keys.zip(groups.iter().zip(fits).map(room)).collect(),
            sequence: fleet.sequence,
            entry: 0,
        }
    }

    fn find_out(&mut self, situation: &Situation<'_>, needs: Needs, knowledge: &mut Knowledge) {
        let for_estimates = needs
            .estimates
            .iter()
            .map(|name| (name.clone(), situation.revision));
        for (name, revision) in needs.demands.into_iter().chain(for_estimates) {
            knowledge.demands.insert(
                (name.clone(), revision),
                self.demand(situation, &name, revision),
            );
        }
        for name in needs.estimates {
            self.estimates_made += 1;
            let estimate = match knowledge.demand(&name, situation.revision) {
                _ if !situation.is_up(&name) => Err(NoEstimate::NotReady),
                Some(demand) => Ok(self.estimate(situation, &name, demand)),
                None => Err(NoEstimate::NotRendered("it fails".into())),
            };
            knowledge.estimates.insert(name, estimate);
        }
        for name in needs.objects {
            let report = situation
                .fleet
                .assignment(situation.key, &name)
                .and_then(|it| it.report.clone());
            knowledge
                .objects
                .insert(name, report.unwrap().status.decode().objects);
        }
    }

    /// Each estimate is brought up to date by `ledger` before it is used.
    pub(super) fn plan(
        &mut self,
        work: &Key,
        scope: Scope,
        knowledge: &mut Knowledge,
        ledger: &Ledger,
    ) -> Plan {
        let fleet = self.world.fleet.clone();
        let situation = self.situation(&fleet, work, scope.clone());
        for _ in 0..100 {
            ledger.discount(&situation, knowledge);
            match schedule::plan(&situation, knowledge) {
                Err(needs) => self.find_out(&situation, needs, knowledge),
                Ok(plan) => {
                    let follower = self.situation(&self.world.follower, work, scope);
                    assert!(
                        schedule::plan(&follower, knowledge).is_ok_and(|it| it == plan),
                        "another broker decides otherwise"
                    );
                    return plan;
                }
            }
        }
        panic!("the planner never has all that it needs");
    }

    pub(super) fn store(&mut self, plan: &Plan) {
        self.world.run(|tx| carry_out(tx, plan, 1).unwrap());
    }

    pub(super) fn look(&mut self, work: &str, scope: Scope) {
        let plan = self.plan(
            &key(work),
            scope,
            &mut Knowledge::default(),
            &Ledger::default(),
        );
        if !plan.is_idle {
            self.store(&plan);
        }
    }

    /// All ask their clusters before any is stored.
    pub(super) fn look_at_once(&mut self) {
        let mut ledger = Ledger::default();
        let mut all: Vec<_> = self
            .world
            .fleet
            .scheduled
            .iter()
            .map(|work| (work.clone(), Knowledge::default()))
            .collect();
        for (work, knowledge) in &mut all {
            self.plan(work, Scope::Whole, knowledge, &ledger);
        }
        for (work, mut knowledge) in all {
            let plan = self.plan(&work, Scope::Whole, &mut knowledge, &ledger);
            if !plan.is_idle {
                let fleet = self.world.fleet.clone();
                let entry = ledger.enter(
                    &self.situation(&fleet, &work, Scope::Whole),
                    &knowledge,
                    &plan,
                );
                self.store(&plan);
                ledger.settle(entry, Some(self.world.fleet.sequence));
            }
            if plan.is_held_back {
                self.look(&work.name, Scope::Running);
            }
        }
    }

    /// What the cluster has been told to run of a Work.
    pub(super) fn objects(&self, cluster: &str, work: &str) -> Vec<Value> {
        let assignment = self.world.fleet.assignment(&key(work), &key(cluster).name);
        let content = assignment
            .and_then(|it| it.digest())
            .map(|digest| self.world.content(digest));
        content
            .iter()
            .flat_map(|it| &it.manifests)
            .map(|text| serde_json::from_str(text).unwrap())
            .collect()
    }

    fn carry_out_on(&mut self, at: &AssignmentKey) {
        let cluster = &*at.cluster.name;
        let work = &*at.work;
        let objects = self.objects(cluster, work);
        let member = self.members.get_mut(cluster).unwrap();
        let mut statuses = Vec::new();
        let mut wanted = BTreeSet::new();
        let mut is_healthy = !member.is_broken;
        for object in objects.iter().filter(|it| it["kind"] == "Deployment") {
            let name = object["metadata"]["name"].as_str().unwrap();
            let number = |value: &Value| value.as_u64().unwrap() as u32;
            let scaler = objects
                .iter()
                .find(|it| it["spec"]["scaleTargetRef"]["name"] == name)
                .map(|it| &it["spec"]);
            let desired = scaler.map_or(number(&object["spec"]["replicas"]), |it| {
                member
                    .load
                    .clamp(number(&it["minReplicas"]), number(&it["maxReplicas"]))
            });
            let size = size_of(&object["spec"]["template"]);
            member.pods.remove(name);
            let scheduled = desired.min(member.slots.saturating_sub(member.used()) / size);
            member.pods.insert(
                name.into(),
                Pods {
                    work: work.into(),
                    size,
                    desired,
                    scheduled,
                },
            );
            is_healthy &= scheduled == desired && object["metadata"]["labels"]["broken"].is_null();
            wanted.insert(name);
            let status = |kind: &str| v1::ObjectStatus {
                kind: kind.into(),
                namespace: "default".into(),
                name: name.into(),
                ..Default::default()
            };
            statuses.push(v1::ObjectStatus {
                replicas: Some(v1::Replicas {
                    desired,
                    ..Default::default()
                }),
                ..status("Deployment")
            });
            let reason = if member.load > desired {
                AT_MAXIMUM
            } else {
                ""
            };
            statuses.extend(scaler.map(|_| v1::ObjectStatus {
                reason: reason.into(),
                ..status("HorizontalPodAutoscaler")
            }));
        }
        member
            .pods
            .retain(|name, it| it.work != work || wanted.contains(&**name));
        let state = if is_healthy {
            AssignmentState::Healthy
        } else {
            AssignmentState::Progressing
        };
        let said = self
            .world
            .fleet
            .assignments
            .get(at)
            .and_then(|it| it.answer())
            .map(|it| it.status.decode());
        if said.is_some_and(|it| it.state == state && it.objects == statuses) {
            return;
        }
        self.world.answer_with(
            cluster,
            work,
            state,
            v1::AssignmentStatus {
                objects: statuses,
                ..Default::default()
            },
        );
    }

    pub(super) fn run_members(&mut self) {
        self.world.render();
        let fleet = self.world.fleet.clone();
        for (at, assignment) in &fleet.assignments {
            let is_told = (assignment.digest().is_some() || assignment.has_tombstone())
                && !assignment.is_unsent();
            if is_told
                && fleet.agent(&at.cluster).is_some_and(|it| it.connected)
                && !self.members[&*at.cluster.name].is_slow
            {
                self.carry_out_on(at);
            }
        }
    }

    /// Until nothing more happens without time passing.
    pub(super) fn settle(&mut self) {
        for _ in 0..50 {
            let sequence = self.world.fleet.sequence;
            self.look_at_once();
            self.run_members();
            if self.world.fleet.sequence == sequence {
                return;
            }
        }
        panic!("it never comes to rest");
    }

    pub(super) fn wait(&mut self, seconds: u32) {
        self.settle();
        let step = seconds.div_ceil(60);
        for _ in 0..seconds.div_ceil(step) {
            self.world.tick(SECOND * step);
            self.settle();
        }
    }

    /// What each cluster runs of a workload, in the order of their names.
    pub(super) fn running(&self, workload: &str) -> Vec<u32> {
        self.members
            .values()
            .map(|it| it.pods.get(workload).map_or(0, |it| it.desired))
            .collect()
    }

    pub(super) fn holders(&self, work: &str) -> Vec<&str> {
        self.world
            .fleet
            .holders(&key(work))
            .map(|name| &**name)
            .collect()
    }

    pub(super) fn state(&self, work: &str) -> WorkState {
        self.world.state(work)
    }

    pub(super) fn message(&self, work: &str) -> String {
        work_condition(
            &self.world.fleet,
            &key(work),
            &self.world.fleet.works[&key(work)],
        )
        .message
        .text
    }
}
