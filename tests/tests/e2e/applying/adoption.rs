//! Taking over objects that kubectl made.

use towline_tests::prelude::*;

use crate::support::{
    agent::at_rest,
    member::running_pods,
    works::{CLUSTER, apply_with, deliver_with, wait_for_verdict},
};

fn web(fleet: &Fleet, variables: &[&str]) -> Value {
    let mut web = deployment(&fleet.namespace, "web", "web:1");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = variables
        .iter()
        .map(|name| json!({"name": name, "value": "1"}))
        .collect();
    web
}

fn adopt() -> Value {
    json!({"policy": {"existing": "Adopt"}})
}

async fn made_by_kubectl(fleet: &Fleet, command: &[&str], object: &Value) -> Result<Value> {
    fleet
        .plane()
        .kubectl(command)?
        .args(["-f", "-"])
        .stdin(object.to_string())
        .ok()
        .await?;
    fleet
        .plane()
        .kubectl(&[
            "-n",
            &fleet.namespace,
            "rollout",
            "status",
            "deployment/web",
        ])?
        .ok()
        .await?;
    fleet.plane().get(object).await
}

async fn refused_and_then_adopted(command: &[&str]) -> Result<()> {
    let fleet = Fleet::one().await?;
    let theirs = made_by_kubectl(&fleet, command, &web(&fleet, &["A", "B"])).await?;
    let ours = web(&fleet, &["A"]);
    fleet.apply("app", &[&ours]).await?;
    let refusal = fleet
        .client
        .wait_for_assignment("app", CLUSTER, "Failed", Some("Conflict"))
        .await?;
    assert!(
        refusal
            .message
            .contains(&format!("Deployment/{}/web", fleet.namespace)),
        "{refusal:?}"
    );
    fleet.plane().untouched(&theirs).await?;

    deliver_with(&fleet, "app", &[&ours], adopt()).await?;
    let live = fleet.plane().get(&ours).await?;
    assert_eq!(uid(&live), uid(&theirs));
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "A", "value": "1"}])
    );
    let sets = fleet
        .plane()
        .list("apps/v1", "ReplicaSet", &fleet.namespace)
        .await?;
    assert_eq!(sets.len(), 2, "dropping a variable takes one rollout");
    at_rest(&fleet).await
}

#[tokio::test]
async fn what_kubectl_applied_is_refused_and_then_adopted_without_its_extra_fields() -> Result<()> {
    refused_and_then_adopted(&["apply"]).await
}

#[tokio::test]
async fn what_kubectl_applied_on_the_server_side_is_adopted_in_the_same_way() -> Result<()> {
    refused_and_then_adopted(&["apply", "--server-side"]).await
}

#[tokio::test]
async fn adopting_the_same_content_restarts_nothing() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = web(&fleet, &["A"]);
    let theirs = made_by_kubectl(&fleet, &["create"], &web).await?;
    let pods = running_pods(&fleet, 1).await?;
    let command = fleet.cli(&[
        "apply",
        "app",
        "-f",
        "-",
        "--cluster",
        CLUSTER,
        "--adopt",
        "--wait",
    ])?;
    command.stdin(web.to_string()).ok().await?;

    let live = fleet.plane().get(&web).await?;
    assert_eq!((uid(&live), &live["spec"]), (uid(&theirs), &theirs["spec"]));
    assert!(
        live["metadata"]["annotations"]["towline.dev/owner"].is_string(),
        "{live}"
    );
    assert_eq!(running_pods(&fleet, 1).await?, pods);
    Ok(())
}

#[tokio::test]
async fn adopt_never_takes_another_works_object() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = |value| config_map(&fleet.namespace, "settings", value);
    fleet.deliver("holder", &[settings("first")]).await?;
    let held = fleet.plane().get(&settings("")).await?;

    apply_with(&fleet, "taker", &[settings("second")], adopt()).await?;
    let status = wait_for_verdict(&fleet, "taker", &held, "Failed", "Conflict").await?;
    assert!(status.message.contains("holder"), "{status:?}");
    fleet.client.work_is("holder", "Healthy").await?;
    fleet.plane().untouched(&held).await
}

#[tokio::test]
async fn a_namespace_that_was_there_is_used_and_not_owned() -> Result<()> {
    let fleet = Fleet::one().await?;
    let there = namespace(&fleet.namespace);
    fleet
        .deliver(
            "app",
            &[&there, &config_map(&fleet.namespace, "settings", "1")],
        )
        .await?;
    wait_for_verdict(&fleet, "app", &there, "Healthy", "Used").await?;
    let live = fleet.plane().get(&there).await?;
    assert!(
        live["metadata"]["annotations"]["towline.dev/owner"].is_null(),
        "{live}"
    );
    Ok(())
}
