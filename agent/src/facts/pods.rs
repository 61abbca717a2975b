//! What a pod asks of its node, as the scheduler counts it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;
use towline_common::model::quantity::Quantity;

use super::{
    amounts::{Amounts, QuantityMap},
    constraints::{Affinity, HostPort, Repulsion},
    counter::{Counted, Reading},
};

/// Only the fields that count are read, as a cluster may have a hundred thousand pods.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct PodObject {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    name: String,
    namespace: String,
    labels: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: QuantityMap,
    host_network: bool,
    affinity: Affinity,
    resources: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Resources,
    restart_policy: String,
    ports: Vec<HostPort>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Resources {
    requests: Option<QuantityMap>,
    limits: Option<QuantityMap>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    /// Before Kubernetes 1.33, what the condition PodResizePending says now.
    resize: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    allocated_resources: Option<QuantityMap>,
    resources: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    allocated_resources: Option<QuantityMap>,
    resources: Resources,
}

/// A resize passes through these in order.
#[derive(Clone, Copy)]
enum ResizePhase {
    Desired,
    /// The kubelet has set it aside.
    Allocated,
    /// The containers run with it.
    Actuated,
}

/// What counts of a pod.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Pod {
    pub(super) stage: Stage,
    pub(super) requests: Amounts,
    pub(super) repulsion: Option<Box<Repulsion>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// The scheduler has yet to try it.
    Queued,
    Unschedulable,
    Scheduled,
    /// It is on a node, and is being deleted.
    Leaving,
}

/// Stands for the name of a node or a workload. Two nodes with one hash both count as having the
/// pods of either.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NameHash(u32);

impl NameHash {
    fn of(name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish() as u32)
    }

    pub(super) fn of_node(name: &str) -> Self {
        Self::of(name)
    }

    /// A chart often gives a Job the name of its Deployment.
    pub(super) fn of_workload(namespace: &str, name: &str, is_job: bool) -> Self {
        Self::of((namespace, name, is_job))
    }
}

#[derive(Clone, Copy)]
pub(super) struct PodPlace {
    pub(super) node: NameHash,
    pub(super) workload: NameHash,
}

impl Pod {
    pub(super) fn is_scheduled(&self) -> bool {
        matches!(self.stage, Stage::Scheduled | Stage::Leaving)
    }
}

impl Counted for Pod {
    type Own = PodPlace;

    fn read(object: &str) -> Option<Reading<Self>> {
        let pod: PodObject = serde_json::from_str(object).ok()?;
        let record = Self {
            stage: pod.stage(),
            requests: pod.requests(),
            repulsion: pod.repulsion(&pod.metadata.namespace).map(Box::new),
        };
        let own = pod.place();
        Some(Reading {
            uid: pod.metadata.uid,
            record,
            own,
        })
    }
}

/// What a container gets that names no request or no limit.
#[derive(Default)]
pub(super) struct ContainerDefaults {
    pub(super) requests: QuantityMap,
    pub(super) limits: QuantityMap,
}

fn fill_in(own: &mut Option<QuantityMap>, defaults: &QuantityMap) {
    let own = own.get_or_insert_default();
    for (name, amount) in defaults {
        own.entry(name.clone()).or_insert_with(|| amount.clone());
    }
}

impl PodObject {
    fn stage(&self) -> Stage {
        let is_refused = |it: &Condition| it.r#type == "PodScheduled" && it.status == "False";
        match (
            self.spec.node_name.is_empty(),
            &self.metadata.deletion_timestamp,
        ) {
            (false, None) => Stage::Scheduled,
            (false, Some(_)) => Stage::Leaving,
            (true, _) if self.status.conditions.iter().any(is_refused) => Stage::Unschedulable,
            (true, _) => Stage::Queued,
        }
    }

    pub(super) fn place(&self) -> PodPlace {
        let Metadata {
            namespace, labels, ..
        } = &self.metadata;
        let owner = self
            .metadata
            .owner_references
            .iter()
            .find(|it| it.controller);
        let mut name = owner.map_or(&*self.metadata.name, |owner| &owner.name);
        // A Deployment names its ReplicaSets by the hash of their templates, and so do its likes.
        if owner.is_some_and(|owner| owner.kind == "ReplicaSet") {
            let mut hashes = labels
                .iter()
                .filter(|(key, _)| key.ends_with("pod-template-hash"));
            let stem = hashes.find_map(|(_, hash)| name.strip_suffix(&**hash)?.strip_suffix('-'));
            name = stem.unwrap_or(name);
        }
        let is_job = owner.is_some_and(|owner| owner.kind == "Job");
        PodPlace {
            node: NameHash::of_node(&self.spec.node_name),
            workload: NameHash::of_workload(namespace, name, is_job),
        }
    }

    pub(super) fn repulsion(&self, namespace: &str) -> Option<Repulsion> {
        let sidecars = self
            .spec
            .init_containers
            .iter()
            .filter(|it| it.restart_policy == "Always");
        let ports = self
            .spec
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(|it| &it.ports);
        let ports = ports.filter_map(|port| port.on_node(self.spec.host_network));
        Repulsion::new(ports.collect(), &self.spec.affinity, namespace)
    }

    /// Does to a template what the API server does to a new pod.
    pub(super) fn admit(&mut self, defaults: &ContainerDefaults, overhead: &QuantityMap) {
        let Spec {
            containers,
            init_containers,
            resources,
            ..
        } = &mut self.spec;
        let mut of_containers = QuantityMap::new();
        for container in containers.iter_mut().chain(init_containers) {
            let Resources { requests, limits } = &mut container.resources;
            fill_in(requests, limits.get_or_insert_default());
            fill_in(requests, &defaults.requests);
            fill_in(limits, &defaults.limits);
            of_containers.extend(requests.clone().unwrap_or_default());
        }
        // The pod's own limit is its request only for what no container asks for.
        let mut limits = resources.limits.clone().unwrap_or_default();
        limits.retain(|name, _| !of_containers.contains_key(name));
        fill_in(&mut resources.requests, &limits);
        if !overhead.is_empty() {
            self.spec.overhead.clone_from(overhead);
        }
    }

    /// Whether each container names the resource, as a quota on it demands.
    pub(super) fn names_everywhere(&self, resource: &str, as_limit: bool) -> bool {
        let names = |it: &Resources| {
            let amounts = if as_limit { &it.limits } else { &it.requests };
            amounts.as_ref().is_some_and(|it| it.contains_key(resource))
        };
        let mut containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        names(&self.spec.resources) || containers.all(|it| names(&it.resources))
    }

    /// They are added up as requests are.
    pub(super) fn limits(&self) -> Amounts {
        let mut limits = self.peak_of(|container| amounts(container.resources.limits.as_ref()));
        limits
            .0
            .extend(amounts(self.spec.resources.limits.as_ref()).0);
        let mut overhead = Amounts::read(&self.spec.overhead);
        overhead.0.retain(|name, _| limits.0.contains_key(name));
        limits.add(&overhead, 1);
        limits
    }
}

fn amounts(written: Option<&QuantityMap>) -> Amounts {
    written.map(Amounts::read).unwrap_or_default()
}

fn is_pod_level(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-")
}

impl PodObject {
    /// During a resize a pod holds the most that it has in any phase.
    pub(super) fn requests(&self) -> Amounts {
        let mut requests = Amounts::default();
        for phase in [
            ResizePhase::Desired,
            ResizePhase::Allocated,
            ResizePhase::Actuated,
        ] {
            requests.combine(&self.total_at(phase), i128::max);
        }
        requests.combine(&self.pod_level_requests(), |_, for_the_whole_pod| {
            for_the_whole_pod
        });
        requests.add(&Amounts::read(&self.spec.overhead), 1);
        requests.0.insert("pods".into(), Quantity::ONE.milli);
        requests
    }

    /// What a node can never grant is not counted.
    fn desired<'a>(&self, resources: &'a Resources) -> Option<&'a QuantityMap> {
        let pending = self
            .status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "PodResizePending");
        let state = pending.map_or(&self.status.resize, |condition| &condition.reason);
        resources
            .requests
            .as_ref()
            .filter(|_| state != "Infeasible")
    }

    fn total_at(&self, phase: ResizePhase) -> Amounts {
        match (
            phase,
            &self.status.allocated_resources,
            &self.status.resources.requests,
        ) {
            (ResizePhase::Allocated, Some(total), Some(_))
            | (ResizePhase::Actuated, Some(_), Some(total)) => Amounts::read(total),
            _ => self.peak_of(|container| self.container_at(container, phase)),
        }
    }

    /// Sidecars run from their turn on; each other init container runs alone beside the sidecars
    /// before it.
    fn peak_of(&self, amounts_of: impl Fn(&Container) -> Amounts) -> Amounts {
        let mut running = Amounts::default();
        let mut peak = Amounts::default();
        for container in &self.spec.init_containers {
            let mut at_its_turn = running.clone();
            at_its_turn.add(&amounts_of(container), 1);
            peak.combine(&at_its_turn, i128::max);
            if container.restart_policy == "Always" {
                running = at_its_turn;
            }
        }
        for container in &self.spec.containers {
            running.add(&amounts_of(container), 1);
        }
        running.combine(&peak, i128::max);
        running
    }

    /// A phase that the status does not give is as the one before it.
    fn container_at(&self, container: &Container, phase: ResizePhase) -> Amounts {
        let mut statuses = self
            .status
            .container_statuses
            .iter()
            .chain(&self.status.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name);
        let desired = self.desired(&container.resources);
        let allocated = status
            .and_then(|status| status.allocated_resources.as_ref())
            .or(desired);
        let actuated = status
            .and_then(|status| status.resources.requests.as_ref())
            .or(allocated);
        amounts(match phase {
            ResizePhase::Desired => desired,
            ResizePhase::Allocated => allocated,
            ResizePhase::Actuated => actuated,
        })
    }

    fn pod_level_requests(&self) -> Amounts {
        let mut requests = amounts(self.spec.resources.requests.as_ref());
        let is_set = requests.0.keys().any(|resource| is_pod_level(resource));
        if let Some(actuated) = self.status.resources.requests.as_ref().filter(|_| is_set) {
            requests = amounts(self.desired(&self.spec.resources));
            requests.combine(&Amounts::read(actuated), i128::max);
            requests.combine(
                &amounts(self.status.allocated_resources.as_ref()),
                i128::max,
            );
        }
        requests.0.retain(|resource, _| is_pod_level(resource));
        requests
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu_of(spec: &Value, status: Value) -> String {
        let pod = json!({"metadata": {"uid": "u"}, "spec": spec, "status": status});
        Pod::read(&pod.to_string()).unwrap().record.requests.write()["cpu"].clone()
    }

    fn asking(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn holding(name: &str, allocated: &str, actuated: &str) -> Value {
        json!({
            "name": name,
            "allocatedResources": {"cpu": allocated},
            "resources": {"requests": {"cpu": actuated}},
        })
    }

    fn pending(reason: &str) -> Value {
        json!([{"type": "Ready"}, {"type": "PodResizePending", "reason": reason}])
    }

    #[test]
    fn a_pod_asks_for_its_peak_and_its_overhead() {
        let container = |cpu: &str, memory: &str, policy: &str| {
            json!({
                "resources": {"requests": {"cpu": cpu, "memory": memory}},
                "restartPolicy": policy,
            })
        };
        let pod = json!({"metadata": {"uid": "u"}, "spec": {
            "initContainers": [
                container("900m", "1Mi", ""),
                container("100m", "10Mi", "Always"),
                container("850m", "1Mi", ""),
            ],
            "containers": [container("200m", "20Mi", ""), container("300m", "30Mi", "")],
            "overhead": {"cpu": "5m", "memory": "1Mi"},
        }});
        let pod = Pod::read(&pod.to_string()).unwrap().record;
        assert_eq!(
            json!(pod.requests.write()),
            json!({"cpu": "955m", "memory": "61Mi", "pods": "1"})
        );
    }

    #[test]
    fn a_pod_in_a_resize_holds_the_most_of_any_phase() {
        let spec = json!({"containers": [asking("a", "200m")]});
        assert_eq!(
            cpu_of(
                &spec,
                json!({"containerStatuses": [holding("a", "200m", "500m")]})
            ),
            "500m"
        );
        assert_eq!(
            cpu_of(
                &spec,
                json!({"containerStatuses": [holding("a", "600m", "100m")]})
            ),
            "600m"
        );
        assert_eq!(
            cpu_of(
                &spec,
                json!({"containerStatuses": [{"name": "a", "resources": {}}]})
            ),
            "200m"
        );
        let deferred = json!({
            "containerStatuses": [holding("a", "100m", "100m")],
            "conditions": pending("Deferred"),
        });
        assert_eq!(cpu_of(&spec, deferred), "200m");
    }

    #[test]
    fn an_infeasible_resize_is_not_counted() {
        let spec = json!({"containers": [asking("a", "900")]});
        let held = json!([holding("a", "100m", "100m")]);
        assert_eq!(
            cpu_of(
                &spec,
                json!({"containerStatuses": held, "conditions": pending("Infeasible")})
            ),
            "100m"
        );
        assert_eq!(
            cpu_of(
                &spec,
                json!({"containerStatuses": held, "resize": "Infeasible"})
            ),
            "100m"
        );
    }

    #[test]
    fn sidecars_are_resized_too_and_what_moves_between_containers_counts_once() {
        let mut sidecar = asking("s", "100m");
        sidecar["restartPolicy"] = "Always".into();
        let spec = json!({"initContainers": [sidecar], "containers": [asking("a", "400m")]});
        let status = |cpu| {
            json!({
                "initContainerStatuses": [holding("s", "400m", "400m")],
                "containerStatuses": [holding("a", cpu, cpu)],
            })
        };
        assert_eq!(cpu_of(&spec, status("400m")), "800m");
        assert_eq!(cpu_of(&spec, status("100m")), "500m");
    }

    #[test]
    fn requests_of_the_whole_pod_outrank_its_containers_and_are_resized_alike() {
        let spec = json!({
            "resources": {"requests": {"cpu": "700m"}},
            "containers": [asking("a", "100m")],
        });
        assert_eq!(cpu_of(&spec, json!({})), "700m");
        assert_eq!(cpu_of(&spec, holding("", "700m", "900m")), "900m");
        let mut infeasible = holding("", "300m", "300m");
        infeasible["conditions"] = pending("Infeasible");
        assert_eq!(cpu_of(&spec, infeasible), "300m");
    }
}
