//! The agent's chart, and the example Work that upgrades the agent.

use towline_common::kubernetes::install::default_image;
use towline_tests::{
    prelude::*,
    real_node::{self, Image},
};

use crate::site::{AGENT_CHART, AGENT_NAMESPACE, NEXT_IMAGE, Site, agent_deployment};

const CRASHING_IMAGE: &str = "localhost/crashing:1";

#[tokio::test]
async fn the_charts_own_rights_are_enough_for_all_but_works() -> Result<()> {
    let (site, broker) = tokio::try_join!(Site::start(), real_node::broker())?;
    let client = broker.client()?;
    let audit = site
        .node
        .audit_of("system:serviceaccount:fleet:towline-agent")?;
    let token = client.join_token(v1::JoinGrant::default()).await?;
    let controllers = ["*", "serviceExport", "tunnel"];
    let mut values = json!({"token": token, "clusterName": "eu-1", "clusterRole": "", "replicas": 2, "controllers": controllers});
    site.helm("agent", AGENT_CHART, "fleet", &values).await?;
    eventually("the facts, and a standby", async || {
        let facts = client
            .cluster_is("eu-1", "Ready")
            .await?
            .facts
            .unwrap_or_default();
        ensure!(
            facts.nodes.is_some_and(|nodes| nodes.total == 1) && facts.warnings.is_empty(),
            "{:?}",
            facts.warnings
        );
        ensure!(
            site.node.ready_pods("fleet", "towline-agent").await?.len() == 2,
            "a replica is not ready"
        );
        Ok(())
    })
    .await?;

    let kubeconfig = site
        .folder
        .write("tunnel", broker.cli(&["kubeconfig", "eu-1"])?.ok().await?)?;
    let caller = site
        .node
        .kubectl(&["auth", "whoami", "-o", "json", "--kubeconfig", &kubeconfig])?
        .json()
        .await?;
    assert_eq!(
        caller["status"]["userInfo"]["username"],
        "towline:default:admin"
    );
    let multicluster = |kind| object("multicluster.x-k8s.io/v1alpha1", kind, "default", "web");
    site.node
        .apply(&service("default", "web", "ClusterIP"))
        .await?;
    eventually("the CRDs", async || {
        site.node.apply(&multicluster("ServiceExport")).await
    })
    .await?;
    eventually("the import", async || {
        site.node.get(&multicluster("ServiceImport")).await
    })
    .await?;
    let refused = audit.matching(|request| request.code == 403)?;
    assert!(refused.is_empty(), "{refused:?}");

    // Without the token too, which has done its job.
    values = json!({"clusterRole": "view", "replicas": 2, "controllers": controllers});
    site.helm("agent", AGENT_CHART, "fleet", &values).await?;
    let observed = json!({"placement": {"clusters": ["eu-1"]}, "policy": {"update": "Observe"}, "manifests": [namespace("default")]});
    let file = work_file("look", observed).to_string();
    broker
        .cli(&["apply", "-f", "-", "--wait", "--timeout=60s"])?
        .stdin(file)
        .ok()
        .await?;
    broker
        .cli(&["delete", "work", "look", "--wait"])?
        .ok()
        .await?;
    let mut refused = audit.requests()?;
    refused.retain(|request| {
        request.code == 403 && ["secrets", "leases", "nodes", "pods"].contains(&&*request.resource)
    });
    assert!(refused.is_empty(), "{refused:?}");
    Ok(())
}

#[tokio::test]
async fn the_example_upgrades_the_agent_and_a_bad_image_does_not_strand_the_cluster() -> Result<()>
{
    let (site, broker) = tokio::try_join!(Site::start(), real_node::broker())?;
    let client = broker.client()?;
    let towline = |args: &[&str]| broker.cli(args);
    let token = towline(&[
        "token",
        "create",
        "--cluster",
        "eu-1",
        "--label",
        "agent-upgrades=towline",
    ])?
    .ok()
    .await?;
    let values = json!({"token": token, "claims": {"tier": "gold"}, "pullSecret": "registry", "tolerations": [{"operator": "Exists"}]});
    site.helm("agent", AGENT_CHART, AGENT_NAMESPACE, &values)
        .await?;
    let first = site.agent_pod().await?;
    let mut installed = site.node.get(&agent_deployment()).await?;
    let join = [
        "join",
        "eu-1",
        "--kubeconfig",
        &site.kubeconfig,
        "--image",
        "towline:other",
    ];
    towline(&join)?
        .exits(1)
        .await?
        .complains_of(&["managed by helm"])?;

    let example = std::fs::read_to_string(repository().join("deploy/examples/upgrade-agent.yaml"))?;
    ensure!(
        example.contains(&default_image()),
        "the example is not of this version"
    );
    let upgrade = |image| {
        Ok::<_, anyhow::Error>(
            towline(&["apply", "-f", "-"])?.stdin(example.replace(&default_image(), image)),
        )
    };
    site.node
        .load(
            &Image::busybox(&["towline-agent"]).await?,
            &[CRASHING_IMAGE],
        )
        .await?;
    for (bad, reason) in [
        (node::UNPULLABLE_IMAGE, "ImagePullBackOff"),
        (CRASHING_IMAGE, "CrashLoopBackOff"),
    ] {
        upgrade(bad)?.ok().await?;
        eventually("the bad pod", async || {
            let pods = site.node.list("v1", "Pod", AGENT_NAMESPACE).await?;
            ensure!(
                pods.iter()
                    .any(|pod| pod["status"].to_string().contains(reason)),
                "no pod is in {reason}"
            );
            Ok(())
        })
        .await?;
        site.deliver(towline, "eu-1", reason).await?;
        client.work_is("towline-agent", "Progressing").await?;
        site.node.untouched(&first).await?;
    }

    upgrade(NEXT_IMAGE)?
        .args(["--wait", "--timeout=60s"])
        .ok()
        .await?;
    site.node.wait_until_gone(&first).await?;
    site.deliver(towline, "eu-1", "upgraded").await?;
    installed["spec"]["template"]["spec"]["containers"][0]["image"] = NEXT_IMAGE.into();
    assert_eq!(
        site.node.get(&agent_deployment()).await?["spec"],
        installed["spec"],
        "more than the image changed"
    );

    let second = site.agent_pod().await?;
    towline(&["delete", "work", "towline-agent", "--wait"])?
        .ok()
        .await?;
    site.deliver(towline, "eu-1", "released").await?;
    site.node.untouched(&second).await
}
