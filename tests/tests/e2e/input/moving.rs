//! Moving a running Deployment from Karmada or Open Cluster Management restarts none of its pods.
//!
//! Their agents are not run: the tests leave the marks that those leave.

use http::Method;
use towline_tests::prelude::*;

use super::peers::{apply_file, karmada_work, manifest_work, overwriting};
use crate::support::{
    agent::at_rest,
    member::{definition, running_pods},
    works::report_on,
};

fn web(fleet: &Fleet) -> Value {
    let mut web = deployment(&fleet.namespace, "web", "web:1");
    web["spec"]["replicas"] = 2.into();
    web
}

/// Requires the same Deployment and pods, and that Towline now keeps it applied.
async fn moved_without_a_restart(fleet: &Fleet, before: &Value, pods: &[String]) -> Result<()> {
    at_rest(fleet).await?;
    let live = fleet.plane().get(before).await?;
    assert_eq!((uid(&live), &live["spec"]), (uid(before), &before["spec"]));
    assert_eq!(running_pods(fleet, 2).await?, pods);
    fleet.client.work_is("app", "Healthy").await?;

    fleet
        .plane()
        .patch(before, json!({"spec": {"replicas": 3}}))
        .await?;
    fleet
        .plane()
        .wait_for_field(before, "/spec/replicas", 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_deployment_moves_from_karmada() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut marked = web(&fleet);
    marked["metadata"]["labels"] = json!({"karmada.io/managed": "true", "work.karmada.io/permanent-id": "3f0e9a52-7c1d-4b86-9e2a-5d4c3b2a1f00"});
    marked["metadata"]["annotations"] =
        json!({"work.karmada.io/name": "app", "work.karmada.io/namespace": "karmada-es-eu-1"});
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments?fieldManager=karmada-agent",
        fleet.namespace
    );
    let before = fleet.plane().post(&path, &marked).await?;
    let pods = running_pods(&fleet, 2).await?;

    let file = karmada_work(&[&overwriting(web(&fleet))], json!({}));
    apply_file(&fleet.broker, &file)?
        .args(["--wait"])
        .ok()
        .await?;
    moved_without_a_restart(&fleet, &before, &pods).await
}

/// `server_side` is the update strategy under which the old agent made the Deployment.
async fn move_from_ocm(server_side: bool) -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let group = "work.open-cluster-management.io";
    let api_version = format!("{group}/v1");
    let kind = "AppliedManifestWork";
    let name = unique("hub-app");
    eventually("the owner's kind", async || {
        plane.apply(&definition(group, kind, "Cluster")).await
    })
    .await?;
    let owner = eventually("the old owner", async || {
        plane.apply(&object(&api_version, kind, "", &name)).await
    })
    .await?;
    let references =
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid(&owner)}]);
    let mut marked = web(&fleet);
    let mut left_behind = config_map(ns, "left-behind", "1");
    marked["metadata"]["ownerReferences"] = references.clone();
    left_behind["metadata"]["ownerReferences"] = references.clone();
    plane.apply(&left_behind).await?;
    let deployments = format!("/apis/apps/v1/namespaces/{ns}/deployments");
    let before = if server_side {
        let path = format!("{deployments}/web?fieldManager=work-agent");
        plane
            .call(
                Method::PATCH,
                &path,
                "application/apply-patch+yaml",
                Some(&marked),
            )
            .await?
    } else {
        plane
            .post(&format!("{deployments}?fieldManager=work-agent"), &marked)
            .await?
    };
    let pods = running_pods(&fleet, 2).await?;

    apply_file(&fleet.broker, &manifest_work(&[&web(&fleet)], json!({})))?
        .args(["--wait"])
        .ok()
        .await?;
    let warnings = report_on(&fleet, "app", &before).await?.warnings;
    assert!(
        warnings.iter().any(|warning| warning.contains(kind)),
        "{warnings:?}"
    );
    let shown = fleet
        .cli(&["status", "app", "--cluster", "eu-1"])?
        .ok()
        .await?;
    assert!(shown.contains(kind), "{shown}");
    assert_eq!(
        plane.get(&before).await?["metadata"]["ownerReferences"],
        references
    );

    let removal = r#"[{"op": "remove", "path": "/metadata/ownerReferences"}]"#;
    plane
        .kubectl(&[
            "-n",
            ns,
            "patch",
            "deployment/web",
            "--type=json",
            "-p",
            removal,
        ])?
        .ok()
        .await?;
    eventually("the warning to go", async || {
        let warnings = report_on(&fleet, "app", &before).await?.warnings;
        ensure!(warnings.is_empty(), "{warnings:?}");
        Ok(())
    })
    .await?;

    // The garbage collector learns of a new kind only twice a minute. What was left behind shows
    // that it has acted.
    plane.delete(&owner).await?;
    within(2 * WAIT_TIMEOUT, "the garbage collector", async || {
        plane.absent(&left_behind).await
    })
    .await?;
    moved_without_a_restart(&fleet, &before, &pods).await
}

#[tokio::test]
async fn a_deployment_moves_from_ocm_and_outlives_its_old_owner() -> Result<()> {
    // Side by side, the two wait for the garbage collector only once.
    tokio::try_join!(move_from_ocm(false), move_from_ocm(true)).map(drop)
}
