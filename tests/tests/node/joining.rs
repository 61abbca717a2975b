//! `towline join`.

use towline_tests::{
    Proxy,
    prelude::*,
    real_node::{self, for_pods},
};

use crate::site::{AGENT_NAMESPACE, NEXT_IMAGE, Site, agent_deployment};

async fn tokens(broker: &Broker) -> Result<usize> {
    Ok(broker
        .client()?
        .tokens()
        .list_tokens(v1::ListTokensRequest::default())
        .await?
        .into_inner()
        .tokens
        .len())
}

#[tokio::test]
async fn join_installs_an_agent_and_running_it_again_does_no_harm() -> Result<()> {
    let (site, broker) = tokio::try_join!(Site::start(), real_node::broker())?;
    let proxy = Proxy::tinyproxy(broker.address().port(), "agent", "hunter2").await?;
    let join = |name, flags: &[&str]| {
        Ok::<_, anyhow::Error>(
            broker
                .cli(&["join", name, "--kubeconfig", &site.kubeconfig])?
                .args(flags),
        )
    };
    let docker = site.folder.write(
        "config.json",
        r#"{"auths": {"registry.example": {"auth": "YTpi"}}}"#,
    )?;
    let url = format!("http://agent:hunter2@{}", for_pods(proxy.address()));

    // Without a tag the Deployment would get the pull policy Always, and keep it for the next
    // image.
    let unpullable = format!("{}:1", node::UNPULLABLE_IMAGE);
    let flags = [
        "--image",
        &unpullable,
        "--proxy",
        &url,
        "--pull-secret-file",
        &docker,
        "--timeout=4s",
    ];
    join("eu-1", &flags)?
        .exits(1)
        .await?
        .complains_of(&["timed out"])?;
    // On a busy machine the pod takes longer than one run to get that far.
    eventually("join to name the pod's trouble", async || {
        join("eu-1", &flags)?
            .exits(1)
            .await?
            .complains_of(&["timed out", "ImagePullBackOff"])
    })
    .await?;
    let said = join(
        "eu-1",
        &[
            "--image",
            NEXT_IMAGE,
            "--label",
            "env=prod",
            "--timeout=60s",
        ],
    )?
    .ok()
    .await?;
    assert_eq!(said, "cluster/eu-1 is Ready");
    assert_eq!(
        broker.client()?.cluster_metadata("eu-1").await?.labels["env"],
        "prod"
    );
    proxy
        .wait_for_log(&format!("CONNECT {}", for_pods(broker.address())))
        .await?;
    let pod = site.agent_pod().await?;
    assert!(
        pod["spec"]["containers"][0]["image"] == NEXT_IMAGE && !pod.to_string().contains("hunter2"),
        "{pod}"
    );
    let pull = object(
        "v1",
        "Secret",
        AGENT_NAMESPACE,
        text(&pod["spec"]["imagePullSecrets"][0]["name"]),
    );
    assert_eq!(
        site.node.get(&pull).await?["type"],
        "kubernetes.io/dockerconfigjson"
    );

    let identity = site
        .node
        .get(&object(
            "v1",
            "Secret",
            AGENT_NAMESPACE,
            "towline-agent-identity",
        ))
        .await?;
    let deployment = site.node.get(&agent_deployment()).await?;
    let tokens_before = tokens(&broker).await?;
    join("eu-1", &["--label", "ring=canary"])?.ok().await?;
    assert_eq!(
        broker
            .client()?
            .cluster_metadata("eu-1")
            .await?
            .labels
            .len(),
        2
    );
    join("us-1", &[])?
        .exits(1)
        .await?
        .complains_of(&["already joined as \"eu-1\""])?;
    let other = RealNode::shared().await?.admin_kubeconfig("installer")?;
    broker
        .cli(&["join", "eu-1", "--kubeconfig", &other])?
        .exits(1)
        .await?
        .complains_of(&["another cluster"])?;
    let stranger = Broker::start().await?;
    stranger
        .cli(&["join", "eu-1", "--kubeconfig", &site.kubeconfig])?
        .exits(1)
        .await?
        .complains_of(&["another broker"])?;
    let printed = broker.cli(&["join", "eu-1", "--print"])?.ok().await?;
    let kinds = towline_common::model::manifest::documents(&printed)
        .map(|document| Ok(document?.value["kind"].clone()));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;
    assert!(
        kinds.contains(&"Deployment".into()) && !kinds.contains(&"Secret".into()),
        "{kinds:?}"
    );

    assert_eq!(tokens(&broker).await?, tokens_before);
    for earlier in [&identity, &deployment, &pod] {
        site.node.untouched(earlier).await?;
    }
    site.deliver(|args| broker.cli(args), "eu-1", "1").await?;

    // A narrower role replaces the wider one, and a later run does not widen it again.
    join(
        "eu-1",
        &["--cluster-role", "edit", "--controllers", "*,-tunnel"],
    )?
    .ok()
    .await?;
    join("eu-1", &[])?.ok().await?;
    let binding = |role| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            "",
            &format!("towline-agent:{AGENT_NAMESPACE}:{role}"),
        )
    };
    site.node.absent(&binding("cluster-admin")).await?;
    site.node.get(&binding("edit")).await?;
    assert!(
        site.agent_pod().await?["spec"]
            .to_string()
            .contains("--controllers=*,-tunnel")
    );
    site.deliver(|args| broker.cli(args), "eu-1", "2").await
}

#[tokio::test]
async fn printed_manifests_join_a_cluster_through_kubectl() -> Result<()> {
    let (site, broker) = tokio::try_join!(Site::start(), real_node::broker())?;
    let manifests = broker
        .cli(&["join", "eu-1", "--print", "--label", "env=prod"])?
        .ok()
        .await?;
    site.node
        .kubectl(&["apply", "-f", "-"])?
        .stdin(manifests)
        .ok()
        .await?;
    broker.client()?.wait_for_cluster("eu-1", "Ready").await?;
    assert_eq!(
        broker.client()?.cluster_metadata("eu-1").await?.labels["env"],
        "prod"
    );

    // A deleted cluster comes back with a new token alone, whoever installed its agent.
    let pod = site.agent_pod().await?;
    broker.cli(&["delete", "cluster", "eu-1"])?.ok().await?;
    broker
        .cli(&[
            "join",
            "eu-1",
            "--kubeconfig",
            &site.kubeconfig,
            "--timeout=60s",
        ])?
        .ok()
        .await?;
    assert_eq!(uid(&site.agent_pod().await?), uid(&pod));

    // An agent in a pod does not make its namespace again, so this removes it.
    site.node.delete(&namespace(AGENT_NAMESPACE)).await?;
    site.node
        .wait_until_gone(&namespace(AGENT_NAMESPACE))
        .await?;
    broker.client()?.wait_for_cluster("eu-1", "Unknown").await?;
    site.node.absent(&namespace(AGENT_NAMESPACE)).await
}
