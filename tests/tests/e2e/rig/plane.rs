//! Control planes, their audit log and the simulated node, with no part of Towline involved.

use towline_tests::prelude::*;

#[tokio::test]
async fn the_node_runs_workloads_and_lets_deleted_pods_go() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let ns = plane.new_namespace().await?;
    let web = deployment(&ns, "web", "web:1");
    let mut daemon = deployment(&ns, "daemon", "daemon:1");
    daemon["kind"] = "DaemonSet".into();
    daemon["spec"]
        .as_object_mut()
        .context("no spec")?
        .remove("replicas");
    let endless = job(&ns, "endless", node::ENDLESS_IMAGE);
    let expectations = [
        (&web, "/status/availableReplicas", json!(1)),
        (&daemon, "/status/numberAvailable", json!(1)),
        (&endless, "/status/ready", json!(1)),
        (&job(&ns, "good", "task:1"), "/status/succeeded", json!(1)),
        (
            &job(&ns, "bad", node::FAILING_IMAGE),
            "/status/conditions/1/type",
            json!("Failed"),
        ),
    ];
    for (workload, ..) in &expectations {
        plane.apply(workload).await?;
    }
    for (workload, pointer, wanted) in &expectations {
        plane
            .wait_for_field(workload, pointer, wanted.clone())
            .await?;
    }

    for (workload, ..) in &expectations {
        plane.delete(workload).await?;
    }
    eventually("the pods to go", async || {
        let pods = plane.list("v1", "Pod", &ns).await?;
        ensure!(pods.is_empty(), "{pods:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unpullable_image_leaves_its_pod_waiting() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let ns = plane.new_namespace().await?;
    plane
        .apply(&deployment(&ns, "web", node::UNPULLABLE_IMAGE))
        .await?;
    let pod = eventually("a pod", async || {
        plane
            .list("v1", "Pod", &ns)
            .await?
            .pop()
            .context("none yet")
    })
    .await?;
    plane
        .wait_for_field(
            &pod,
            "/status/containerStatuses/0/state/waiting/reason",
            json!("ImagePullBackOff"),
        )
        .await
        .map(drop)
}

#[tokio::test]
async fn a_load_balancer_gets_an_address_unless_it_opts_out() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let ns = plane.new_namespace().await?;
    let mut ignored = service(&ns, "ignored", "LoadBalancer");
    let served = service(&ns, "served", "LoadBalancer");
    ignored["metadata"]["annotations"] = json!({node::IGNORE_ANNOTATION: "true"});
    plane.apply(&ignored).await?;
    plane.apply(&served).await?;
    // The node takes changes in order, so by now it has seen both.
    plane
        .wait_for_field(
            &served,
            "/status/loadBalancer/ingress/0/ipMode",
            json!("VIP"),
        )
        .await?;
    assert_eq!(
        plane.get(&ignored).await?["status"]["loadBalancer"],
        json!({})
    );
    Ok(())
}

#[tokio::test]
async fn requests_are_authorised_and_counted_by_user() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let ns = plane.new_namespace().await?;
    let user = unique("user");
    let audit = plane.audit_of(&user)?;
    plane.apply(&config_map(&ns, "theirs", "1")).await?;
    plane
        .api_as(&user)?
        .apply(&config_map(&ns, "mine", "1"))
        .await?;
    let writes = eventually("the write to be logged", async || {
        Some(audit.writes()?)
            .filter(|writes| !writes.is_empty())
            .context("none yet")
    })
    .await?;
    let seen: Vec<_> = writes
        .iter()
        .map(|write| [&write.verb, &write.resource, &write.namespace, &write.name])
        .collect();
    assert_eq!(seen, [["patch", "configmaps", &ns, "mine"]]);

    let account = format!("system:serviceaccount:{ns}:robot");
    for (name, kubeconfig) in [
        (&user, plane.user_kubeconfig(&user)?),
        (
            &account,
            plane.service_account_kubeconfig(&ns, "robot").await?,
        ),
    ] {
        let refused = plane
            .kubectl(&["--kubeconfig", &kubeconfig, "get", "secrets"])?
            .exits(1)
            .await?;
        refused.complains_of(&["Forbidden", name])?;
    }
    Ok(())
}

#[tokio::test]
async fn a_private_plane_survives_a_restart_and_a_pause() -> Result<()> {
    let plane = ControlPlane::private().controllers().start().await?;
    let kept = plane.apply(&config_map("default", "kept", "1")).await?;
    plane.stop_api_server();
    assert!(plane.get(&kept).await.is_err());
    plane.start_api_server().await?;
    plane.untouched(&kept).await?;

    plane.pause_controllers()?;
    let web = plane.apply(&deployment("default", "web", "web:1")).await?;
    // A stopped process lets no later change through, so there is no barrier to wait for.
    consistently(secs(1), "no controller acts", async || {
        plane.untouched(&web).await
    })
    .await?;
    plane.resume_controllers()?;
    plane
        .wait_for_field(&web, "/status/availableReplicas", json!(1))
        .await
        .map(drop)
}

#[tokio::test]
async fn the_example_app_is_valid_and_becomes_available() -> Result<()> {
    let plane = ControlPlane::shared(1).await?;
    for args in [
        &["apply", "-f", "deploy/examples/shop/namespace.yaml"][..],
        &["apply", "--validate=strict", "-f", "deploy/examples/shop"],
        &[
            "-n",
            "shop",
            "wait",
            "--for=condition=Available",
            "--timeout=60s",
            "deployments",
            "storefront",
            "baskets",
        ],
    ] {
        plane.kubectl(args)?.current_dir(repository()).ok().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_plane_for_measuring_counts_writes_in_its_metrics() -> Result<()> {
    let plane = ControlPlane::private().production().start().await?;
    let ns = plane.new_namespace().await?;
    let api = plane.api_as("writer")?;
    futures::future::try_join_all(
        config_maps(&ns, 20, "1")
            .iter()
            .map(|object| api.apply(object)),
    )
    .await?;
    eventually("the writes to be counted", async || {
        let metrics = towline_tests::Metrics(plane.get_text("/metrics").await?);
        let applies = metrics.sum(
            "apiserver_request_total",
            &[("verb", "APPLY"), ("resource", "configmaps")],
        );
        ensure!(applies == Some(20.0), "{applies:?}");
        Ok(())
    })
    .await
}
