//! A simulated node. It stands in for the scheduler, the kubelet and a load balancer, and runs no
//! container. It needs no privileges, so `make test`, the demo, the chaos test and the benchmark
//! use it.
//!
//! Pods become Running and Ready, and those of Jobs succeed, unless an image is one of the
//! constants here.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    Api,
    objects::{object, text},
    sandbox::background,
};

pub const NAME: &str = "simulated";

/// A pod with this image waits in `ImagePullBackOff`.
pub const UNPULLABLE_IMAGE: &str = "example.invalid/unpullable";
/// A Job's pod with this image fails. Any other pod waits in `CrashLoopBackOff`.
pub const FAILING_IMAGE: &str = "example.invalid/failing";
/// A Job's pod with this image runs for ever.
pub const ENDLESS_IMAGE: &str = "example.invalid/endless";

/// With this annotation a Service gets no address, and a pod is neither bound nor started.
pub const IGNORE_ANNOTATION: &str = "simulation.towline.dev/ignore";

/// It stops when dropped.
pub(crate) struct Node {
    _tasks: JoinSet<()>,
}

/// Who puts pods on nodes.
#[derive(Clone, Copy, PartialEq)]
enum Binding {
    Own,
    ByScheduler,
}

/// Makes a node that is Ready, with only the taints in its manifest.
pub async fn add(api: &Api, mut node: Value, resources: Value) -> Result<()> {
    node["metadata"]["labels"]["kubernetes.io/hostname"] = node["metadata"]["name"].clone();
    api.apply(&node).await?;
    // Admission taints each new node as not ready.
    api.patch(&node, json!({"spec": {"taints": node["spec"]["taints"]}}))
        .await?;
    api.patch_status(&node, status_with(&resources))
        .await
        .map(drop)
}

impl Node {
    pub(crate) async fn start(api: Api) -> Result<Self> {
        let mut node = object("v1", "Node", "", NAME);
        node["metadata"]["labels"] =
            json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
        add(&api, node, node_status()["allocatable"].take()).await?;
        Ok(Self::follow(api, Binding::Own))
    }

    /// Runs the pods that a real scheduler puts on any node.
    pub(crate) fn kubelets(api: Api) -> Self {
        Self::follow(api, Binding::ByScheduler)
    }

    fn follow(api: Api, binding: Binding) -> Self {
        let mut tasks = JoinSet::new();
        for kind in ["Node", "Pod", "Service"] {
            let api = api.clone();
            let keep_following = async move {
                loop {
                    // Whatever went wrong, from a lost race to a stopped API server, a new list
                    // puts it right.
                    let _ = follow(&api, kind, binding).await;
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            };
            tasks.spawn_on(keep_following, background().handle());
        }
        Self { _tasks: tasks }
    }
}

async fn follow(api: &Api, kind: &str, binding: Binding) -> Result<()> {
    let (existing, mut watch) = api.watch("v1", kind, "").await?;
    // One object that cannot be written must not hold up the others.
    let mut outcome = Ok(());
    for object in existing {
        outcome = outcome.and(reconcile(api, &object, binding).await);
    }
    outcome?;
    loop {
        let (change, object) = watch.next().await?;
        if change != "DELETED"
            && let Err(error) = reconcile(api, &object, binding).await
            // If the object has changed or gone since, the watch is about to say so.
            && api.untouched(&object).await.is_ok()
        {
            return Err(error);
        }
    }
}

async fn reconcile(api: &Api, object: &Value, binding: Binding) -> Result<()> {
    let node = &object["spec"]["nodeName"];
    let is_ours = node == NAME || binding == Binding::ByScheduler && !node.is_null();
    let ignored = !object["metadata"]["annotations"][IGNORE_ANNOTATION].is_null();
    let status = match text(&object["kind"]) {
        "Pod" if !object["metadata"]["deletionTimestamp"].is_null() => {
            return if is_ours {
                finalise(api, object).await
            } else {
                Ok(())
            };
        }
        _ if ignored => None,
        "Pod" if node.is_null() && binding == Binding::Own => return bind(api, object).await,
        "Pod" if is_ours && !has_finished(object) => Some(pod_status(object)),
        "Service" if object["spec"]["type"] == "LoadBalancer" => {
            object["status"]["loadBalancer"]["ingress"]
                .is_null()
                .then(load_balancer_status)
        }
        "Node" if object["metadata"]["name"] == NAME => Some(node_status()),
        _ => None,
    };
    if let Some(status) = status.filter(|status| !covers(&object["status"], status)) {
        api.patch_status(object, status).await?;
    }
    Ok(())
}

/// Whether `live` has everything in `wanted`. The API server adds fields of its own.
fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, wanted)| covers(&live[name], wanted)),
        (Value::Array(live), Value::Array(wanted)) => wanted
            .iter()
            .all(|wanted| live.iter().any(|live| covers(live, wanted))),
        _ => live == wanted,
    }
}

async fn bind(api: &Api, pod: &Value) -> Result<()> {
    let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": NAME}});
    api.post(&format!("{}/binding", api.path(pod).await?), &binding)
        .await
        .map(drop)
}

async fn finalise(api: &Api, pod: &Value) -> Result<()> {
    // What is left after the grace period is over waits for a finalizer, not for the node.
    if pod["metadata"]["deletionGracePeriodSeconds"] == 0 {
        return Ok(());
    }
    if !has_finished(pod) {
        // A Job does not let go of a pod until it has ended.
        return api
            .patch_status(pod, json!({"phase": "Failed"}))
            .await
            .map(drop);
    }
    let options =
        json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
    api.call(
        Method::DELETE,
        &api.path(pod).await?,
        "application/json",
        Some(&options),
    )
    .await
    .map(drop)
}

fn has_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn pod_status(pod: &Value) -> Value {
    let containers = pod["spec"]["containers"]
        .as_array()
        .map(Vec::as_slice)
        .unwrap_or_default();
    let uses = |image| {
        containers
            .iter()
            .any(|container| text(&container["image"]).starts_with(image))
    };
    let of_job = pod["metadata"]["ownerReferences"][0]["kind"] == "Job";
    // A fixed time makes the status a function of the pod, so it is written once.
    let time = &pod["metadata"]["creationTimestamp"];
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": time}});
    let (phase, state) = match (uses(UNPULLABLE_IMAGE), uses(FAILING_IMAGE), of_job) {
        (true, ..) => (
            "Pending",
            waiting("ImagePullBackOff", "Back-off pulling image"),
        ),
        (_, true, true) => ("Failed", ended(1, "Error")),
        (_, true, false) => (
            "Running",
            waiting("CrashLoopBackOff", "back-off restarting failed container"),
        ),
        (_, _, true) if !uses(ENDLESS_IMAGE) => ("Succeeded", ended(0, "Completed")),
        _ => ("Running", json!({"running": {"startedAt": time}})),
    };
    let ready = state.get("running").is_some();
    let condition = |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": time});
    let statuses = containers.iter().map(|container| {
        let name = &container["name"];
        let image = &container["image"];
        json!({"name": name, "image": image, "imageID": "", "ready": ready, "restartCount": 0, "state": state})
    });
    json!({
        "phase": phase,
        "startTime": time,
        "conditions": [
            condition("PodScheduled", true),
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "containerStatuses": statuses.collect::<Vec<_>>(),
    })
}

fn node_status() -> Value {
    status_with(&json!({"cpu": "64", "memory": "256Gi", "pods": "10k"}))
}

fn status_with(resources: &Value) -> Value {
    json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
    })
}

fn load_balancer_status() -> Value {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    // The range is reserved for documentation.
    let address = format!("192.0.2.{}", NEXT.fetch_add(1, Ordering::Relaxed) % 254 + 1);
    json!({"loadBalancer": {"ingress": [{"ip": address}]}})
}
