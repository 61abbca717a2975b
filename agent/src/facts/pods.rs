//! What a pod asks of its node, as the scheduler counts it.

use serde::Deserialize;
use towline_common::model::quantity::Quantity;

use super::{
    amounts::{Amounts, QuantityMap},
    counter::Counted,
};

/// Only the fields that count are read, as a cluster may have a hundred thousand pods.
#[derive(Deserialize)]
struct PodObject {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: QuantityMap,
    resources: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Resources,
    restart_policy: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Resources {
    requests: Option<QuantityMap>,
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
    pub(super) is_scheduled: bool,
    pub(super) requests: Amounts,
}

impl Counted for Pod {
    fn read(object: &str) -> Option<(String, Self)> {
        let pod: PodObject = serde_json::from_str(object).ok()?;
        let counted = Self {
            is_scheduled: !pod.spec.node_name.is_empty(),
            requests: pod.requests(),
        };
        Some((pod.metadata.uid, counted))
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
    fn requests(&self) -> Amounts {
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
            _ => self.peak_of_containers(phase),
        }
    }

    /// Sidecars run from their turn on; each other init container runs alone beside the sidecars
    /// before it.
    fn peak_of_containers(&self, phase: ResizePhase) -> Amounts {
        let mut running = Amounts::default();
        let mut peak = Amounts::default();
        for container in &self.spec.init_containers {
            let mut at_its_turn = running.clone();
            at_its_turn.add(&self.container_at(container, phase), 1);
            peak.combine(&at_its_turn, i128::max);
            if container.restart_policy == "Always" {
                running = at_its_turn;
            }
        }
        for container in &self.spec.containers {
            running.add(&self.container_at(container, phase), 1);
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
        Pod::read(&pod.to_string()).unwrap().1.requests.write()["cpu"].clone()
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
        let (_, pod) = Pod::read(&pod.to_string()).unwrap();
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
