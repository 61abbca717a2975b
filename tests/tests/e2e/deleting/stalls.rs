//! A workload whose pods cannot be made or started gets what a departing object holds or forbids.

use towline_tests::prelude::*;

use super::{claims::database, owned_by};
use crate::support::{member::claim, works::wait_for_reason};

async fn fill_quota(fleet: &Fleet, resource: &str) -> Result<()> {
    let mut quota = object("v1", "ResourceQuota", &fleet.namespace, "one");
    quota["spec"] = json!({"hard": {resource: "1"}});
    fleet.plane().apply(&quota).await?;
    fleet
        .plane()
        .wait_for_field(&quota, &format!("/status/used/{resource}"), "1")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_renamed_stateful_set_gets_the_quota_of_the_old_ones_pods() -> Result<()> {
    let fleet = Fleet::one().await?;
    let old = database(&fleet.namespace, "old");
    fleet.deliver("app", &[&old]).await?;
    fill_quota(&fleet, "pods").await?;

    fleet
        .deliver("app", &[database(&fleet.namespace, "new")])
        .await?;
    fleet.plane().absent(&old).await
}

#[tokio::test]
async fn a_stateful_set_stays_if_its_successor_lacks_a_quota_that_its_claims_would_go_on_using()
-> Result<()> {
    let fleet = Fleet::one().await?;
    let old = database(&fleet.namespace, "old");
    fleet.deliver("app", &[&old]).await?;
    let old = fleet.plane().get(&old).await?;
    fill_quota(&fleet, "persistentvolumeclaims").await?;

    let new = database(&fleet.namespace, "new");
    fleet.apply("app", &[&new]).await?;
    wait_for_reason(&fleet, "app", &new, "FailedCreate").await?;
    wait_for_reason(&fleet, "app", &old, "WaitingToPrune").await?;
    owned_by(fleet.plane(), &old, "app").await
}

/// The test plays the storage driver, and the real controller attaches.
#[tokio::test]
async fn a_workload_goes_first_if_its_successor_needs_its_volume_on_another_node() -> Result<()> {
    let fleet = Fleet::on(&[ControlPlane::private().controllers().start().await?]).await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    for name in [node::NAME, "other"] {
        let mut node = object("v1", "Node", "", name);
        node["metadata"]["annotations"] =
            json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        plane.apply(&node).await?;
    }
    let mut volume = object("v1", "PersistentVolume", "", "disk");
    volume["spec"] = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.example.com", "volumeHandle": "disk"},
    });
    plane.apply(&volume).await?;
    let data = plane.apply(&claim(ns, "data")).await?;
    plane
        .wait_for_field(&data, "/status/phase", "Bound")
        .await?;
    let on = |node: &str, name: &str| {
        let mut web = deployment(ns, name, "web:1");
        let pod = &mut web["spec"]["template"]["spec"];
        pod["nodeName"] = node.into();
        pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        web
    };
    let old = on(node::NAME, "old");
    fleet.deliver("app", &[&old]).await?;
    eventually("the volume to be attached", async || {
        let attachment = plane
            .list("storage.k8s.io/v1", "VolumeAttachment", "")
            .await?
            .pop()
            .context("none")?;
        plane
            .patch_status(&attachment, json!({"attached": true}))
            .await
    })
    .await?;

    fleet.apply("app", &[on("other", "new")]).await?;
    plane.wait_until_gone(&old).await
}

#[tokio::test]
async fn a_dropped_quota_or_limit_range_goes_before_the_pods_that_it_refuses() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let mut quota = object("v1", "ResourceQuota", ns, "small");
    quota["spec"] = json!({"hard": {"pods": "1"}});
    let mut range = object("v1", "LimitRange", ns, "small");
    range["spec"] = json!({"limits": [{"type": "Container", "max": {"cpu": "1"}}]});
    let mut web = deployment(ns, "web", "web:1");
    fleet.deliver("app", &[&quota, &range, &web]).await?;
    fleet
        .plane()
        .wait_for_field(&quota, "/status/used/pods", "1")
        .await?;

    web["spec"]["replicas"] = 2.into();
    fleet.deliver("app", &[&range, &web]).await?;
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "2"}});
    fleet.deliver("app", &[&web]).await.map(drop)
}

#[tokio::test]
async fn each_dropped_quota_that_refuses_an_object_goes_in_turn() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let quotas = ["first", "second"].map(|name| {
        let mut quota = object("v1", "ResourceQuota", ns, name);
        quota["spec"] = json!({"hard": {"secrets": "0"}});
        quota
    });
    fleet.deliver("app", &quotas).await?;
    for quota in &quotas {
        fleet
            .plane()
            .wait_for_field(quota, "/status/used/secrets", "0")
            .await?;
    }
    fleet
        .deliver("app", &[secret(ns, "key", "1")])
        .await
        .map(drop)
}
