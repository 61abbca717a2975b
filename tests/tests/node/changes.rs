//! What a new revision, a rollback or a deletion does to running pods.

use towline_tests::{
    prelude::*,
    real_node::{BUSYBOX, running},
};

const CLUSTER: &str = "eu-1";

async fn apply_with(fleet: &Fleet, manifests: &[&Value], policy: Value) -> Result<()> {
    let spec = json!({"placement": {"selector": {}}, "policy": policy, "manifests": manifests});
    fleet
        .cli(&["apply", "-f", "-"])?
        .stdin(work_file("app", spec).to_string())
        .ok()
        .await
        .map(drop)
}

async fn deliver(fleet: &Fleet, manifests: &[&Value]) -> Result<()> {
    apply_with(
        fleet,
        manifests,
        json!({"settle": "1s", "onImmutable": "Recreate"}),
    )
    .await?;
    fleet.client.wait_for_work("app", "Healthy").await.map(drop)
}

async fn wait_for_reason(fleet: &Fleet, name: &str, reasons: &[&str]) -> Result<v1::ObjectStatus> {
    eventually(&format!("{name} to show {reasons:?}"), async || {
        let objects = fleet.client.assignment("app", CLUSTER).await?.objects;
        let found = objects
            .iter()
            .find(|object| object.name == name && reasons.contains(&&*object.reason));
        found.cloned().with_context(|| format!("{objects:?}"))
    })
    .await
}

async fn exec(node: &RealNode, ns: &str, pod: &str, script: &str) -> Result<String> {
    node.kubectl(&["exec", "-n", ns, pod, "--", "sh", "-c", script])?
        .ok()
        .await
}

#[tokio::test]
async fn the_serving_pod_can_be_replaced_while_a_revision_with_new_settings_does_not_start()
-> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    let app = |hash: &str, image: &str| {
        let name = format!("settings-{hash}");
        let mut web = running(ns, "web", "sleep 600");
        let container = &mut web["spec"]["template"]["spec"]["containers"][0];
        container["image"] = image.into();
        container["envFrom"] = json!([{"configMapRef": {"name": name}}]);
        [config_map(ns, &name, hash), web]
    };
    let good = app("aaa", BUSYBOX);
    deliver(&fleet, &good.each_ref()).await?;

    fleet
        .apply("app", &app("bbb", node::UNPULLABLE_IMAGE))
        .await?;
    wait_for_reason(&fleet, "web", &["ErrImagePull", "ImagePullBackOff"]).await?;
    let serving = node
        .ready_pods(ns, "web")
        .await?
        .pop()
        .context("nothing serves")?;
    node.delete(&serving).await?;
    node.wait_until_gone(&serving).await?;
    let next = eventually("the next pod", async || {
        node.ready_pods(ns, "web").await?.pop().context("none")
    })
    .await?;
    assert_eq!(
        exec(&node, ns, text(&next["metadata"]["name"]), "echo $value").await?,
        "aaa"
    );

    deliver(&fleet, &app("ccc", BUSYBOX).each_ref()).await?;
    node.absent(&good[0]).await
}

#[tokio::test]
async fn a_stateful_set_that_is_recreated_renamed_and_named_back_finds_its_data() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    let database = |name: &str, size: &str| {
        let mut database = running(ns, name, "sleep 600");
        database["kind"] = "StatefulSet".into();
        let spec = &mut database["spec"];
        let claim =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
        spec["template"]["spec"]["securityContext"] = json!({"fsGroup": 65532});
        spec["template"]["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "data", "mountPath": "/data"}]);
        database
    };
    deliver(&fleet, &[&database("db", "100Mi")]).await?;
    exec(&node, ns, "db-0", "echo only-copy >/data/ledger").await?;

    deliver(&fleet, &[&database("db", "200Mi")]).await?;
    assert_eq!(
        exec(&node, ns, "db-0", "cat /data/ledger").await?,
        "only-copy"
    );

    deliver(&fleet, &[&database("renamed", "200Mi")]).await?;
    node.wait_until_gone(&object("v1", "Pod", ns, "db-0"))
        .await?;
    deliver(&fleet, &[&database("db", "200Mi")]).await?;
    assert_eq!(
        exec(&node, ns, "db-0", "cat /data/ledger").await?,
        "only-copy"
    );
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_leaves_a_bad_image_by_an_undo_and_by_a_fix() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    let database = |image: &str, script: &str| {
        let mut database = running(ns, "db", script);
        database["kind"] = "StatefulSet".into();
        database["spec"]["replicas"] = 2.into();
        database["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        database
    };
    let ship_a_bad_image = async || {
        fleet
            .apply("app", &[database(node::UNPULLABLE_IMAGE, "sleep 600")])
            .await?;
        wait_for_reason(&fleet, "db", &["ErrImagePull", "ImagePullBackOff"]).await
    };
    deliver(&fleet, &[&database(BUSYBOX, "sleep 600")]).await?;
    let serving = node.get(&object("v1", "Pod", ns, "db-0")).await?;

    ship_a_bad_image().await?;
    fleet
        .cli(&["rollout", "undo", "app", "--wait"])?
        .ok()
        .await?;
    assert_eq!(uid(&node.get(&serving).await?), uid(&serving));

    ship_a_bad_image().await?;
    deliver(&fleet, &[&database(BUSYBOX, "sleep 601")]).await
}

#[tokio::test]
async fn a_renamed_workload_gets_the_host_port_of_the_old_one() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let proxy = |name| {
        let mut proxy = running(&fleet.namespace, name, "sleep 600");
        proxy["spec"]["template"]["spec"]["containers"][0]["ports"] =
            json!([{"containerPort": 8080, "hostPort": 18080}]);
        proxy
    };
    deliver(&fleet, &[&proxy("old")]).await?;
    deliver(&fleet, &[&proxy("new")]).await?;
    node.absent(&proxy("old")).await
}

#[tokio::test]
async fn a_container_that_exits_after_four_seconds_is_never_healthy() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    let mut watch = fleet
        .client
        .works()
        .watch_works(v1::WatchWorksRequest::default())
        .await?
        .into_inner();
    fleet
        .apply("app", &[running(ns, "web", "sleep 4; exit 1")])
        .await?;

    let third_run_ends = within(secs(120), "the third run to end", async || {
        let pod = node
            .list("v1", "Pod", ns)
            .await?
            .pop()
            .context("there is no pod")?;
        let container = &pod["status"]["containerStatuses"][0];
        ensure!(
            container["restartCount"].as_u64() >= Some(2) && container["ready"] == false,
            "{container}"
        );
        Ok(())
    });
    let turns_healthy = async {
        loop {
            let event = watch.message().await?.context("the watch ended")?;
            let status = event.work.and_then(|work| work.status).unwrap_or_default();
            ensure!(
                status.state != "Healthy" && status.state != "Failed",
                "{status:?}"
            );
        }
    };
    tokio::select! {
        outcome = third_run_ends => outcome,
        outcome = turns_healthy => outcome,
    }
}

#[tokio::test]
async fn the_outcomes_of_jobs_that_are_cleaned_up_while_the_agent_is_away_are_not_lost()
-> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    // Their pods cannot start until the test makes this.
    let signal = config_map(ns, "signal", "1");
    let hook = |name, script: &str| {
        let mut hook = job(ns, name, BUSYBOX);
        hook["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "PreSync"});
        hook["spec"]["ttlSecondsAfterFinished"] = 0.into();
        let container = &mut hook["spec"]["template"]["spec"]["containers"][0];
        container["command"] = json!(["sh", "-c", script]);
        container["envFrom"] = json!([{"configMapRef": {"name": "signal"}}]);
        hook
    };
    let good = hook("good", "true");
    let bad = hook("bad", "false");
    let app = config_map(ns, "app", "1");
    fleet.apply("app", &[&good, &bad, &app]).await?;
    for name in ["good", "bad"] {
        wait_for_reason(&fleet, name, &["CreateContainerConfigError"]).await?;
    }
    fleet.agent().terminate().await?;
    node.apply(&signal).await?;
    node.wait_until_gone(&good).await?;
    node.wait_until_gone(&bad).await?;

    fleet.agent().start()?;
    assert_eq!(
        wait_for_reason(&fleet, "good", &["Finished"]).await?.state,
        "Healthy"
    );
    let failure = wait_for_reason(&fleet, "bad", &["JobFailed"]).await?;
    assert!(
        failure.message.contains("BackoffLimitExceeded"),
        "{failure:?}"
    );
    for object in [&good, &bad, &app] {
        node.absent(object).await?;
    }
    Ok(())
}
