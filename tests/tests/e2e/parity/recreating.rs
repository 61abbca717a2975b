//! `onImmutable: Recreate` in the words of each kind, and in spite of what the old object holds.

use towline_tests::prelude::*;

use crate::support::{
    member::{Admission, definition},
    works::{apply_with, deliver_with, wait_for_verdict},
};

fn recreate() -> Value {
    json!({"policy": {"onImmutable": "Recreate"}, "rules": [{"health": {"healthy": "true"}}]})
}

fn with(mut object: Value, fields: Value) -> Value {
    fields
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| object[key] = value.clone());
    object
}

/// Delivers the second of each pair over the first, and requires a new object for each.
async fn are_recreated(fleet: &Fleet, pairs: &[[Value; 2]]) -> Result<()> {
    let revision = |index: usize| pairs.iter().map(|pair| &pair[index]).collect::<Vec<_>>();
    deliver_with(fleet, "app", &revision(0), recreate()).await?;
    let mut before = Vec::new();
    for old in revision(0) {
        before.push(fleet.plane().get(old).await?);
    }
    deliver_with(fleet, "app", &revision(1), recreate()).await?;
    for old in before {
        assert_ne!(uid(&fleet.plane().get(&old).await?), uid(&old), "{old}");
    }
    Ok(())
}

#[tokio::test]
async fn each_kinds_wording_is_known() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let group = format!("{}.example.test", unique("disks"));
    let mut disks = definition(&group, "Disk", "Namespaced");
    let zone = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
    disks["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"zone": zone}});
    fleet.deliver("disks", &[disks]).await?;
    let pair = |object: Value, field: &str, values: [Value; 2]| {
        values.map(|it| with(object.clone(), json!({field: it})))
    };
    let class = |name: &str| {
        with(
            object(
                "storage.k8s.io/v1",
                "StorageClass",
                "",
                &format!("{ns}-{name}"),
            ),
            json!({"provisioner": "example.test/disk"}),
        )
    };
    let role = |name| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
    let pairs = [
        pair(
            class("reclaim"),
            "reclaimPolicy",
            [json!("Delete"), json!("Retain")],
        ),
        pair(
            class("binding"),
            "volumeBindingMode",
            [json!("Immediate"), json!("WaitForFirstConsumer")],
        ),
        pair(
            object("scheduling.k8s.io/v1", "PriorityClass", "", ns),
            "value",
            [json!(1), json!(2)],
        ),
        pair(
            object("rbac.authorization.k8s.io/v1", "RoleBinding", ns, "role"),
            "roleRef",
            [role("view"), role("edit")],
        ),
        pair(
            object(&format!("{group}/v1"), "Disk", ns, "disk"),
            "zone",
            [json!("a"), json!("b")],
        ),
    ];
    are_recreated(&fleet, &pairs).await
}

#[tokio::test]
async fn the_old_objects_own_node_port_and_quota_are_no_obstacle() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let mut quota = object("v1", "ResourceQuota", ns, "one-each");
    quota["spec"] = json!({"hard": {"count/secrets": "1", "services": "1"}});
    fleet.plane().apply(&quota).await?;
    fleet
        .plane()
        .wait_for_field(&quota, "/status/used/services", "0")
        .await?;
    let front = |class: &str| {
        let mut front = service(ns, "front", "LoadBalancer");
        // The server allocates from this end of the range last.
        front["spec"]["ports"][0]["nodePort"] = 30_017.into();
        front["spec"]["loadBalancerClass"] = format!("example.test/{class}").into();
        front
    };
    let login = |kind: &str| with(secret(ns, "login", "hunter2"), json!({"type": kind}));
    are_recreated(
        &fleet,
        &[
            [front("a"), front("b")],
            [login("Opaque"), login("example.test/other")],
        ],
    )
    .await
}

#[tokio::test]
async fn admission_may_call_a_change_immutable() -> Result<()> {
    let fleet = Fleet::one().await?;
    let settings = |value: &str| config_map(&fleet.namespace, "settings", value);
    fleet.deliver("app", &[settings("1")]).await?;
    let validation = json!({"expression": "object.data == oldObject.data", "message": "its data cannot be changed"});
    let namespace = &fleet.namespace;
    let policy = Admission {
        namespace,
        resource: "configmaps",
        operations: &["UPDATE"],
        action: "Deny",
        validation,
    };
    policy.install(fleet.plane()).await?;
    eventually("the policy to count", async || {
        let trial = fleet
            .plane()
            .kubectl(&["replace", "--dry-run=server", "-f", "-"])?;
        trial.stdin(settings("2").to_string()).exits(1).await
    })
    .await?;
    apply_with(&fleet, "app", &[settings("2")], json!({})).await?;
    wait_for_verdict(&fleet, "app", &settings(""), "Failed", "Immutable").await?;
    deliver_with(&fleet, "app", &[settings("2")], recreate()).await?;
    assert_eq!(
        fleet.plane().get(&settings("")).await?["data"]["value"],
        "2"
    );
    Ok(())
}

#[tokio::test]
async fn what_the_server_would_put_back_into_an_immutable_field_is_a_change_of_it() -> Result<()> {
    let fleet = Fleet::one().await?;
    let peers = service(&fleet.namespace, "peers", "ClusterIP");
    let mut headless = peers.clone();
    headless["spec"]["clusterIP"] = "None".into();
    let task = job(&fleet.namespace, "task", "task:1");
    let mut privileged = task.clone();
    privileged["spec"]["template"]["spec"]["serviceAccountName"] = "admin".into();
    let pairs = [[headless, peers], [privileged, task]];
    are_recreated(&fleet, &pairs).await?;
    assert_ne!(
        fleet.plane().get(&pairs[0][1]).await?["spec"]["clusterIP"],
        "None"
    );
    assert!(
        fleet.plane().get(&pairs[1][1]).await?["spec"]["template"]["spec"]["serviceAccountName"]
            .is_null()
    );
    Ok(())
}
