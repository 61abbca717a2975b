//! What people are told of a Work that was Healthy: its repairs, and only real trouble.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    barriers::works_reconciled,
    member::{edit_as, wait_for_repair},
    works::{CLUSTER, wait_for_verdict},
};

async fn events(fleet: &Fleet, reason: &str) -> Result<Vec<v1::Event>> {
    let request = v1::ListEventsRequest {
        filter: Some(v1::EventFilter {
            reason: reason.into(),
            work: "app".into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let response = fleet.client.events().list_events(request).await?;
    Ok(response.into_inner().events)
}

#[tokio::test]
async fn many_repairs_make_one_event_which_names_the_field_and_the_manager() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = config_maps(&fleet.namespace, 10, "1");
    fleet.deliver("app", &settings).await?;
    let began = std::time::Instant::now();
    for object in &settings {
        let patch = json!({"data": {"value": "swordfish"}});
        edit_as(&fleet, "kubectl-edit", object, patch).await?;
        wait_for_repair(fleet.plane(), object).await?;
    }
    works_reconciled(&fleet).await?;

    let told = events(&fleet, "DriftRepaired").await?;
    let most = 1 + began.elapsed().as_secs() / 60;
    assert!((1..=most).contains(&(told.len() as u64)), "{told:?}");
    let first = &told[told.len() - 1].message;
    for words in ["item-0", "kubectl-edit", "/data/value"] {
        assert!(first.contains(words), "{first}");
    }
    assert!(!first.contains("swordfish"), "{first}");
    assert_eq!(events(&fleet, "AssignmentDegraded").await?, []);
    Ok(())
}

/// A Deployment whose replicas are left to others, with a budget that counts pods still to come.
fn scalable(fleet: &Fleet) -> Result<[Value; 2]> {
    let ns = &fleet.namespace;
    let mut web = deployment(ns, "web", "web:1");
    let spec = web["spec"].as_object_mut().context("it has no spec")?;
    spec.remove("replicas");
    let mut budget = object("policy/v1", "PodDisruptionBudget", ns, "web");
    budget["spec"] = json!({"maxUnavailable": 0, "selector": web["spec"]["selector"]});
    Ok([web, budget])
}

async fn scale(fleet: &Fleet, web: &Value, replicas: u32) -> Result<()> {
    let patch = json!({"spec": {"replicas": replicas}});
    edit_as(fleet, "kubectl-scale", web, patch).await.map(drop)
}

/// Waits until a Deployment has one replica, which is available and of its present template.
async fn rolled_out(fleet: &Fleet, web: &Value) -> Result<()> {
    eventually("the rollout to end", async || {
        let live = fleet.plane().get(web).await?;
        let status = &live["status"];
        ensure!(status["observedGeneration"] == live["metadata"]["generation"]);
        for field in ["replicas", "updatedReplicas", "availableReplicas"] {
            ensure!(status[field] == 1, "{status}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_restart_a_repair_and_a_scale_up_degrade_nothing() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let [web, budget] = scalable(&fleet)?;
    fleet.deliver("app", &[&web, &budget]).await?;
    works_reconciled(&fleet).await?;

    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    let mut edited = web["spec"]["template"].clone();
    edited["spec"]["containers"][0]["image"] = "web:by-hand".into();
    let patch = json!({"spec": {"template": edited}});
    // The agent first meets the edit as it starts, before it has seen the workload Healthy.
    stop_agent(&fleet).await?;
    edit_as(&fleet, "kubectl-set", &web, patch).await?;
    // Kubernetes itself may lose the only replica if a rollout is turned back halfway.
    rolled_out(&fleet, &web).await?;
    fleet.agent().start()?;
    plane.wait_for_field(&web, IMAGE, "web:1").await?;
    works_reconciled(&fleet).await?;

    scale(&fleet, &web, 4).await?;
    plane
        .wait_for_field(&web, "/status/availableReplicas", 4)
        .await?;
    works_reconciled(&fleet).await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    assert_eq!(events(&fleet, "AssignmentDegraded").await?, []);
    Ok(())
}

/// The pod of a workload that the simulated node ignores, once there is one that has not started.
async fn unstarted_pod(fleet: &Fleet) -> Result<Value> {
    eventually("a new pod", async || {
        let pods = fleet.plane().list("v1", "Pod", &fleet.namespace).await?;
        let pod = pods.iter().find(|pod| pod["status"]["phase"] == "Pending");
        let name = text(&pod.context("there is none")?["metadata"]["name"]);
        Ok(object("v1", "Pod", &fleet.namespace, name))
    })
    .await
}

async fn set_ready(fleet: &Fleet, pod: &Value, ready: &str) -> Result<()> {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    fleet.plane().patch_status(pod, status).await.map(drop)
}

#[tokio::test]
async fn a_scale_up_is_healthy_until_a_replica_is_lost_or_a_new_pod_fails() -> Result<()> {
    let fleet = Fleet::one().await?;
    let client = &fleet.client;
    let [mut web, budget] = scalable(&fleet)?;
    web["spec"]["template"]["metadata"]["annotations"] = json!({node::IGNORE_ANNOTATION: "true"});
    fleet.apply("app", &[&web, &budget]).await?;
    let first = unstarted_pod(&fleet).await?;
    set_ready(&fleet, &first, "True").await?;
    client.wait_for_work("app", "Healthy").await?;

    scale(&fleet, &web, 2).await?;
    wait_for_verdict(&fleet, "app", &web, "Healthy", "Scaling").await?;
    wait_for_verdict(&fleet, "app", &budget, "Healthy", "Scaling").await?;
    assert_eq!(events(&fleet, "AssignmentDegraded").await?, []);
    set_ready(&fleet, &first, "False").await?;
    client.wait_for_work("app", "Degraded").await?;
    set_ready(&fleet, &first, "True").await?;
    set_ready(&fleet, &unstarted_pod(&fleet).await?, "True").await?;
    client.wait_for_work("app", "Healthy").await?;

    scale(&fleet, &web, 3).await?;
    wait_for_verdict(&fleet, "app", &web, "Healthy", "Scaling").await?;
    let no_room = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let third = unstarted_pod(&fleet).await?;
    let status = json!({"conditions": [no_room]});
    fleet.plane().patch_status(&third, status).await?;
    wait_for_verdict(&fleet, "app", &web, "Progressing", "Unschedulable").await?;
    client
        .wait_for_assignment("app", CLUSTER, "Degraded", None)
        .await
        .map(drop)
}
