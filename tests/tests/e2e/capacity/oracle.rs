//! The agent's estimate beside what the real scheduler binds, on seeded random nodes and pods.

use fastrand::Rng;
use futures::future::try_join_all;
use towline_tests::prelude::*;

use super::{fleet_of, remove_nodes, see_nodes};
use crate::support::works::work_for_all;

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const GPU: &str = "example.com/gpu";

fn one_of<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

fn some_node(rng: &mut Rng, name: &str) -> (Value, Value) {
    let mut node = object("v1", "Node", "", name);
    node["metadata"]["labels"] = json!({ZONE: one_of(rng, &["a", "b", "c"]), "disk": one_of(rng, &["ssd", "ssd", "hdd"]), "generation": rng.u8(1..6).to_string()});
    node["spec"] = json!({"unschedulable": rng.u8(..10) == 0});
    if rng.u8(..4) == 0 {
        node["spec"]["taints"] = json!([{"key": "team", "value": one_of(rng, &["x", "y"]), "effect": one_of(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"])}]);
    }
    let resources = json!({
        "cpu": format!("{}m", rng.u32(1500..8000)), "memory": format!("{}Mi", rng.u32(3000..16000)),
        "pods": rng.u8(4..14).to_string(), GPU: one_of(rng, &["0", "2", "4"]),
    });
    (node, resources)
}

fn apart_from(app: &str, key: &str) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]})
}

fn some_container(rng: &mut Rng, name: &str) -> Value {
    let amounts = json!({"cpu": format!("{}m", rng.u32(50..900)), "memory": format!("{}Mi", rng.u32(64..2000))});
    let resources = one_of(
        rng,
        &[
            json!({"requests": amounts}),
            json!({"requests": amounts}),
            json!({"limits": amounts}),
            json!({}),
        ],
    );
    json!({"name": name, "image": "app:1", "resources": resources})
}

/// It is on a node already.
fn some_neighbour(rng: &mut Rng, namespace: &str, name: &str, node: &str) -> Value {
    let mut pod = object("v1", "Pod", namespace, name);
    pod["metadata"]["labels"] = json!({"app": one_of(rng, &["db", "other", "other", "other"])});
    pod["spec"] = json!({"nodeName": node, "tolerations": [{"operator": "Exists"}], "containers": [some_container(rng, "main")]});
    match rng.u8(..14) {
        0 => pod["spec"]["affinity"] = json!({"podAntiAffinity": apart_from("web", HOST)}),
        1 => {
            pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080}])
        }
        _ => {}
    }
    pod
}

fn some_template(rng: &mut Rng) -> Value {
    let mut spec = json!({"containers": [some_container(rng, "main")]});
    let mut maybe = || rng.u8(..5) == 0;
    let chosen: [bool; 9] = std::array::from_fn(|_| maybe());
    if chosen[0] {
        spec["nodeSelector"] = json!({"disk": "ssd"});
    }
    if chosen[1] {
        let newer = json!({"key": "generation", "operator": "Gt", "values": ["2"]});
        let zones =
            json!({"key": ZONE, "operator": one_of(rng, &["In", "NotIn"]), "values": ["a"]});
        let terms = one_of(
            rng,
            &[
                json!([{"matchExpressions": [newer, zones]}]),
                json!([{"matchExpressions": [newer]}, {"matchExpressions": [zones]}]),
            ],
        );
        spec["affinity"]["nodeAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    }
    if chosen[2] || chosen[3] {
        spec["affinity"]["podAntiAffinity"] = apart_from(
            one_of(rng, &["web", "db"]),
            one_of(rng, &[HOST, HOST, ZONE]),
        );
    }
    if chosen[4] {
        spec["tolerations"] = one_of(
            rng,
            &[
                json!([{"operator": "Exists"}]),
                json!([{"key": "team", "value": "x"}]),
            ],
        );
    }
    if chosen[5] {
        spec["containers"][0]["resources"]["limits"][GPU] = 1.into();
    }
    if chosen[6] {
        let mut sidecar = some_container(rng, "sidecar");
        sidecar["restartPolicy"] = "Always".into();
        spec["initContainers"] = json!([sidecar, some_container(rng, "init")]);
    }
    if chosen[7] && rng.bool() {
        spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]);
    }
    if chosen[8] && spec["affinity"]["podAntiAffinity"].is_null() {
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": rng.u8(1..3), "topologyKey": one_of(rng, &[HOST, ZONE]), "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        }]);
    }
    json!({"metadata": {"labels": {"app": "web"}}, "spec": spec})
}

/// Returns once the API server enforces them.
async fn add_some_policies(plane: &ControlPlane, rng: &mut Rng, namespace: &str) -> Result<()> {
    if rng.u8(..4) == 0 {
        let mut range = object("v1", "LimitRange", namespace, "defaults");
        range["spec"] = json!({"limits": [{"type": "Container", "default": {"cpu": "1", "memory": "2Gi"}, "defaultRequest": {"cpu": "300m"}}]});
        plane.apply(&range).await?;
    }
    if rng.u8(..3) == 0 {
        let mut quota = object("v1", "ResourceQuota", namespace, "team");
        quota["spec"]["hard"] = one_of(
            rng,
            &[
                json!({"pods": "30"}),
                json!({"cpu": "14"}),
                json!({"requests.memory": "30Gi"}),
                json!({"limits.cpu": "20"}),
            ],
        );
        plane.apply(&quota).await?;
        eventually("the quota's usage", async || {
            ensure!(plane.get(&quota).await?["status"]["used"].is_object());
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// What `diff` says.
async fn estimate(fleet: &Fleet, namespace: &str, template: &Value) -> Result<v1::WorkloadShare> {
    let mut workload = deployment(namespace, "web", "app:1");
    workload["spec"]["template"] = template.clone();
    let mut file = work_for_all(
        "web",
        &[workload.to_string().into()] as &[Value],
        json!({"placement": {"selector": {}, "fit": true}}),
    );
    let work = json!({"metadata": file["metadata"].take(), "spec": file["spec"].take()});
    let request = v1::DiffWorksRequest {
        works: vec![towline_common::model::proto_json::read(work)?],
        ..Default::default()
    };
    let mut previews =
        v1::preview_service_client::PreviewServiceClient::new(fleet.client.transport());
    let first = previews
        .diff_works(request)
        .await?
        .into_inner()
        .message()
        .await?;
    let share = first
        .and_then(|it| it.work?.shares.pop())
        .context("no share")?;
    share
        .workloads
        .first()
        .filter(|it| it.room.is_some())
        .cloned()
        .with_context(|| format!("{share:?}"))
}

/// Makes pods until the scheduler or the quota refuses some, and returns how many are bound.
async fn bound_by_scheduler(
    plane: &ControlPlane,
    namespace: &str,
    template: &Value,
    at_least: u32,
) -> Result<u32> {
    let mut made = 0;
    for index in 0..at_least + at_least / 10 + 3 {
        let mut pod = object("v1", "Pod", namespace, &format!("candidate-{index}"));
        pod["metadata"]["labels"] = template["metadata"]["labels"].clone();
        pod["spec"] = template["spec"].clone();
        match plane.apply(&pod).await {
            Ok(_) => made += 1,
            Err(error) if format!("{error:#}").contains("quota") => break,
            Err(error) => return Err(error),
        }
    }
    eventually(
        "the scheduler to bind as many as were estimated, and to try the others",
        async || {
            let mut pods = plane.list("v1", "Pod", namespace).await?;
            pods.retain(|pod| pod["metadata"]["labels"]["app"] == "web");
            let bound = pods
                .iter()
                .filter(|pod| pod["spec"]["nodeName"].is_string())
                .count() as u32;
            let refused = pods
                .iter()
                .filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable")
                .count() as u32;
            ensure!(
                bound >= at_least && bound + refused == made,
                "{bound} bound and {refused} refused of {made}"
            );
            Ok(bound)
        },
    )
    .await
}

#[tokio::test]
async fn the_estimate_never_exceeds_what_the_scheduler_binds_and_is_within_a_twentieth_of_it()
-> Result<()> {
    let fleet = fleet_of(&["eu-1"]).await?;
    let plane = fleet.plane();
    let seeds = std::env::var("SEEDS").map_or(Ok(16), |seeds| seeds.parse())?;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let namespace = plane.new_namespace().await?;
        let names: Vec<_> = (0..10)
            .map(|index| format!("node-{seed}-{index}"))
            .collect();
        let nodes: Vec<_> = names.iter().map(|name| some_node(rng, name)).collect();
        try_join_all(
            nodes
                .into_iter()
                .map(|(node, resources)| node::add(plane, node, resources)),
        )
        .await?;
        let neighbours = rng.usize(8..20);
        for index in 0..neighbours {
            let node = one_of(rng, &names);
            plane
                .apply(&some_neighbour(
                    rng,
                    &namespace,
                    &format!("neighbour-{index}"),
                    &node,
                ))
                .await?;
        }
        add_some_policies(plane, rng, &namespace).await?;
        see_nodes(&fleet, fleet.agent()).await?;
        see_pods(&fleet, neighbours).await?;

        let template = some_template(rng);
        let share = estimate(&fleet, &namespace, &template).await?;
        let about = format!(
            "seed {seed}: room for {} by {}, of {template}",
            share.room(),
            share.bound
        );
        let bound = bound_by_scheduler(plane, &namespace, &template, share.room())
            .await
            .context(about.clone())?;
        println!(
            "seed {seed}: estimated {}, bound {bound}, by {}",
            share.room(),
            share.bound
        );
        ensure!(
            share.room() * 100 >= bound * 95,
            "{bound} are bound; {about}"
        );
        remove_nodes(plane, &namespace).await?;
        see_pods(&fleet, 0).await?;
    }
    Ok(())
}

async fn see_pods(fleet: &Fleet, pods: usize) -> Result<()> {
    eventually("the agent to count the pods", async || {
        let facts = fleet.client.cluster_status("eu-1").await?.facts;
        let resources = facts.and_then(|it| it.resources).context("no resources")?;
        ensure!(
            resources.allocated["pods"] == pods.to_string() && resources.pending["pods"] == "0",
            "{resources:?}"
        );
        Ok(())
    })
    .await
}
