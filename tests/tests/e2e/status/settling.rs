//! A changed workload is Healthy only once it has stayed available, and need not prove that twice.

use towline_tests::prelude::*;

use crate::support::{
    agent::stop_agent,
    member::running_pods,
    works::{apply_with, deliver_with, says, wait_for_reason},
};

fn settle(time: &str) -> Value {
    json!({"policy": {"settle": time}})
}

#[tokio::test]
async fn only_a_changed_workload_with_pods_has_to_settle() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let web = deployment(ns, "web", "web:1");
    let mut idle = deployment(ns, "idle", "idle:1");
    idle["spec"]["replicas"] = 0.into();
    let task = job(ns, "task", "task:1");
    deliver_with(&fleet, "app", &[&web], settle("1s")).await?;
    deliver_with(&fleet, "app", &[&web, &idle, &task], settle("1h")).await?;
    stop_agent(&fleet).await?;
    fleet.agent().start()?;
    fleet.client.wait_for_work("app", "Healthy").await?;

    // A pod that is replaced has not crashed.
    let pods = fleet.plane().list("v1", "Pod", ns).await?;
    let pod = pods
        .iter()
        .find(|pod| pod["metadata"]["labels"]["app"] == "web")
        .context("there is no pod")?;
    fleet.plane().delete(pod).await?;
    fleet.plane().wait_until_gone(pod).await?;
    fleet
        .plane()
        .wait_for_field(&web, "/status/availableReplicas", 1)
        .await?;
    fleet.client.wait_for_work("app", "Healthy").await?;

    apply_with(
        &fleet,
        "app",
        &[&deployment(ns, "web", "web:2"), &idle, &task],
        settle("1h"),
    )
    .await?;
    wait_for_reason(&fleet, "app", &web, "Settling").await?;
    fleet.client.work_is("app", "Progressing").await.map(drop)
}

#[tokio::test]
async fn a_settled_workload_that_crashes_while_the_agent_is_away_is_not_healthy_as_soon_as_it_is_back()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let web = deployment(ns, "web", "web:1");
    fleet.deliver("app", &[&web]).await?;
    running_pods(&fleet, 1).await?;
    let pod = plane
        .list("v1", "Pod", ns)
        .await?
        .pop()
        .context("there is no pod")?;
    let pod = object("v1", "Pod", ns, text(&pod["metadata"]["name"]));
    let live = plane
        .patch(
            &pod,
            json!({"metadata": {"annotations": {node::IGNORE_ANNOTATION: "true"}}}),
        )
        .await?;

    stop_agent(&fleet).await?;
    let mut back = json!({"containerStatuses": live["status"]["containerStatuses"]});
    back["containerStatuses"][0]["restartCount"] = 1.into();
    let exit = json!({"exitCode": 3, "startedAt": "2020-01-01T00:00:00Z", "finishedAt": "2020-01-01T01:00:00Z"});
    back["containerStatuses"][0]["lastState"] = json!({"terminated": exit});
    plane.patch_status(&pod, back).await?;
    plane
        .wait_for_field(&web, "/status/availableReplicas", 1)
        .await?;

    fleet.agent().start()?;
    let report = wait_for_reason(&fleet, "app", &web, "Crashed").await?;
    assert!(says(&report, "exited with 3"), "{report:?}");
    Ok(())
}

#[tokio::test]
async fn the_confirmation_after_a_soak_writes_nothing_and_starts_no_new_wait() -> Result<()> {
    let fleet = Fleet::one().await?;
    let audit = fleet.agent().audit()?;
    let mut spec = settle("1s");
    spec["rollout"] = json!({"stages": [{"name": "all", "selector": {}, "soak": "2s"}]});
    let web = deployment(&fleet.namespace, "web", "web:1");
    deliver_with(&fleet, "app", &[&web], spec.clone()).await?;
    assert_eq!(
        audit
            .matching(|request| request.is_write() && request.namespace == fleet.namespace)?
            .len(),
        1
    );

    let audit = fleet.agent().audit()?;
    spec["policy"]["settle"] = "1h".into();
    deliver_with(&fleet, "app", &[&web], spec).await?;
    audit.none(|request| request.is_write() && request.namespace == fleet.namespace)
}
