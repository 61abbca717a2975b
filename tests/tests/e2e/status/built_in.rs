//! The built-in health of Kubernetes' own kinds, and their replica counts.

use towline_tests::prelude::*;

use crate::support::{
    barriers::{job_events_reconciled, works_reconciled},
    member::claim,
    works::{says, wait_for_reason, wait_for_report, wait_for_state},
};

fn workload(kind: &str, namespace: &str, name: &str, image: &str) -> Value {
    let mut workload = deployment(namespace, name, image);
    workload["kind"] = kind.into();
    workload["spec"]["replicas"] = 2.into();
    match kind {
        "StatefulSet" => workload["spec"]["serviceName"] = name.into(),
        "DaemonSet" => {
            workload["spec"] = json!({"selector": workload["spec"]["selector"], "template": workload["spec"]["template"]})
        }
        _ => {}
    }
    workload
}

fn pod(namespace: &str, name: &str, image: &str) -> Value {
    let mut pod = object("v1", "Pod", namespace, name);
    pod["spec"] = json!({"containers": [{"name": "main", "image": image}]});
    pod
}

/// Objects, each with the status that its controller would give it when all is well at generation
/// 1.
fn objects_and_good_statuses(ns: &str) -> Vec<(Value, Value)> {
    let mut ingress = object("networking.k8s.io/v1", "Ingress", ns, "door");
    ingress["spec"] =
        json!({"defaultBackend": {"service": {"name": "front", "port": {"number": 80}}}});
    let mut budget = object("policy/v1", "PodDisruptionBudget", ns, "budget");
    budget["spec"] = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "stateful"}}});
    let address = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    let stateful = json!({
        "observedGeneration": 1, "replicas": 2, "readyReplicas": 2, "availableReplicas": 2,
        "currentReplicas": 2, "updatedReplicas": 2, "currentRevision": "a", "updateRevision": "a",
    });
    let daemons = json!({
        "observedGeneration": 1, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
        "updatedNumberScheduled": 2, "numberReady": 2, "numberAvailable": 2,
    });
    let replicas = json!({
        "observedGeneration": 1, "replicas": 2, "fullyLabeledReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
    });
    let within_budget = json!({"observedGeneration": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2, "disruptionsAllowed": 1});
    vec![
        (workload("StatefulSet", ns, "stateful", "app:1"), stateful),
        (workload("DaemonSet", ns, "daemons", "app:1"), daemons),
        (workload("ReplicaSet", ns, "replicas", "app:1"), replicas),
        (budget, within_budget),
        (
            pod(ns, "single", "app:1"),
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        ),
        (claim(ns, "data"), json!({"phase": "Bound"})),
        (service(ns, "front", "LoadBalancer"), address.clone()),
        (ingress, address),
    ]
}

/// No controllers run on this plane, so each status is exactly what the test wrote.
#[tokio::test]
async fn each_built_in_kind_is_healthy_only_while_its_current_status_says_so() -> Result<()> {
    let broker = Broker::start().await?;
    let agent = Agent::builder(&broker, &ControlPlane::private().start().await?, "eu-1");
    let agent = agent
        .options(Options::new().args(["--default-settle", "0s"]))
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;
    let plane = fleet.plane();
    let cases = objects_and_good_statuses(&fleet.namespace);
    let mut objects: Vec<_> = cases.iter().map(|(object, _)| object.clone()).collect();
    fleet.apply("app", &objects).await?;
    for (object, status) in &cases {
        eventually("the object", async || plane.get(object).await).await?;
        let waiting = wait_for_state(&fleet, "app", object, "Progressing").await?;
        assert_ne!(waiting.reason, "", "{waiting:?}");
        fleet.client.work_is("app", "Progressing").await?;
        plane.patch_status(object, status.clone()).await?;
        wait_for_state(&fleet, "app", object, "Healthy").await?;
    }
    fleet.client.wait_for_work("app", "Healthy").await?;

    // A new generation makes those statuses old, however good they look.
    let has_generations = 4;
    for object in &mut objects[..has_generations] {
        let field = if object["kind"] == "PodDisruptionBudget" {
            "minAvailable"
        } else {
            "minReadySeconds"
        };
        object["spec"][field] = 2.into();
    }
    fleet.apply("app", &objects).await?;
    for object in &objects[..has_generations] {
        eventually("the new generation", async || {
            ensure!(plane.get(object).await?["metadata"]["generation"] == 2);
            Ok(())
        })
        .await?;
    }
    works_reconciled(&fleet).await?;
    fleet.client.work_is("app", "Progressing").await?;
    for object in &objects[..has_generations] {
        wait_for_state(&fleet, "app", object, "Progressing").await?;
        plane
            .patch_status(object, json!({"observedGeneration": 2}))
            .await?;
    }
    fleet.client.wait_for_work("app", "Healthy").await?;

    plane
        .patch_status(&objects[1], json!({"updatedNumberScheduled": 1}))
        .await?;
    let replacing = wait_for_reason(&fleet, "app", &objects[1], "Scaling").await?;
    assert!(
        says(&replacing, "1 of 2 replicas are updated"),
        "{replacing:?}"
    );
    for (object, setback) in objects.iter().zip([
        json!({"readyReplicas": 1, "availableReplicas": 1}),
        json!({"numberReady": 1, "numberAvailable": 1}),
        json!({"readyReplicas": 1, "availableReplicas": 1}),
        json!({"currentHealthy": 0, "disruptionsAllowed": 0}),
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
    ]) {
        plane.patch_status(object, setback).await?;
        wait_for_state(&fleet, "app", object, "Progressing").await?;
    }

    // The API server itself judges these: one that it serves is available, and one whose Service is
    // absent is not.
    let mut api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "",
        "v1.extra.example.com",
    );
    api["spec"] = json!({"group": "extra.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1});
    fleet.deliver("api", &[&api]).await?;
    api["spec"]["service"] = json!({"namespace": fleet.namespace, "name": "absent"});
    fleet.apply("api", &[&api]).await?;
    let report = wait_for_report(&fleet, "api", &api, "its cause", |report| {
        says(report, "ServiceNotFound")
    })
    .await?;
    assert_eq!(report.state, "Progressing");
    Ok(())
}

#[tokio::test]
async fn workloads_report_their_replicas_and_the_reasons_of_their_pods() -> Result<()> {
    let fleet = Fleet::one().await?;
    let workloads = |prefix: &str, image| {
        ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"].map(|kind| {
            workload(
                kind,
                &fleet.namespace,
                &format!("{prefix}-{}", kind.to_lowercase()),
                image,
            )
        })
    };
    let good = workloads("good", "app:1");
    let bad = workloads("bad", node::UNPULLABLE_IMAGE);
    let crashing = pod(&fleet.namespace, "crashing", node::FAILING_IMAGE);
    fleet
        .apply("bad", &bad.iter().chain([&crashing]).collect::<Vec<_>>())
        .await?;
    fleet.deliver("good", &good).await?;

    // There is one node for the DaemonSet.
    for ((good, bad), desired) in good.iter().zip(&bad).zip([2, 2, 2, 1]) {
        let all = v1::Replicas {
            desired,
            updated: desired,
            ready: desired,
            available: desired,
        };
        wait_for_report(&fleet, "good", good, "every replica", |report| {
            report.replicas == Some(all)
        })
        .await?;
        let report = wait_for_reason(&fleet, "bad", bad, "ImagePullBackOff").await?;
        let replicas = report.replicas.context("there are no counts")?;
        assert_eq!(
            (&*report.state, replicas.desired, replicas.ready),
            ("Progressing", desired, 0),
            "{report:?}"
        );
    }
    wait_for_reason(&fleet, "bad", &crashing, "CrashLoopBackOff").await?;
    fleet.client.work_is("bad", "Progressing").await.map(drop)
}

#[tokio::test]
async fn a_failed_job_fails_its_work_and_a_running_one_holds_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let failing = job(&fleet.namespace, "migrate", node::FAILING_IMAGE);
    let endless = job(&fleet.namespace, "crunch", node::ENDLESS_IMAGE);
    fleet.apply("failing", &[&failing]).await?;
    fleet.apply("endless", &[&endless]).await?;

    fleet.client.wait_for_work("failing", "Failed").await?;
    assert_eq!(
        wait_for_reason(&fleet, "failing", &failing, "BackoffLimitExceeded")
            .await?
            .state,
        "Failed"
    );
    let assignment = fleet.client.assignment("failing", "eu-1").await?;
    assert!(
        assignment
            .message
            .starts_with(&format!("Job/{}/migrate", fleet.namespace)),
        "{assignment:?}"
    );
    fleet
        .cli(&["wait", "work", "failing", "--timeout", "2s"])?
        .exits(1)
        .await?;

    eventually("the Job to run", async || {
        ensure!(fleet.plane().get(&endless).await?["status"]["ready"] == 1);
        Ok(())
    })
    .await?;
    job_events_reconciled(&fleet).await?;
    fleet.client.work_is("endless", "Progressing").await?;
    Ok(())
}
