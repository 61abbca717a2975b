//! Agents that run on the operator's cluster and serve another.

use towline_tests::{prelude::*, real_node::for_pods};

use super::{Site, agent, agent_with, identity};

/// An administrator's kubeconfig that works in a pod.
fn kubeconfig_of(member: &ControlPlane, user: &str) -> Result<Value> {
    let mut kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(member.admin_kubeconfig(user)?)?)?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{}", for_pods(member.address())).into();
    cluster["tls-server-name"] = "localhost".into();
    Ok(kubeconfig)
}

#[tokio::test]
async fn hosted_agents_keep_their_state_in_the_member_and_a_deletion_gives_up_on_a_silent_one()
-> Result<()> {
    let (site, member) = tokio::try_join!(
        Site::start(&["--skip-crds"]),
        ControlPlane::private().start()
    )?;
    let hosted = |name: &str, namespace: &str| {
        agent_with(
            name,
            json!({
                "mode": "Hosted", "hosted": {"kubeconfigSecret": "member"}, "namespace": namespace,
                "clusterName": name, "joinTokenSecret": format!("{name}-token"),
            }),
        )
    };
    let kubeconfig = kubeconfig_of(&member, "hosted")?;
    let mut with_a_file = kubeconfig.clone();
    with_a_file["users"][0]["user"] = json!({"tokenFile": "member.token"});
    site.put_secret("member", "kubeconfig", &with_a_file.to_string())
        .await?;
    site.put_token("us-1").await?;
    eventually("the operator's CRD", async || {
        site.node.apply(&hosted("us-1", "towline-system")).await
    })
    .await?;
    let refusal = site
        .wait_for("us-1", "ReadyToApply", "SecretInvalid")
        .await?;
    assert!(
        refusal.starts_with("spec.hosted.kubeconfigSecret: "),
        "{refusal}"
    );

    // The second agent dials a relay that lets nothing through.
    let relay = Relay::start(site.broker.address())?;
    relay.refuse();
    site.put_secret("member", "kubeconfig", &kubeconfig.to_string())
        .await?;
    site.put_token("us-2").await?;
    let mut second = hosted("us-2", "second");
    second["spec"]["brokers"] = json!([for_pods(relay.address())]);
    site.node.apply(&second).await?;
    site.wait_until_well("us-1").await?;
    eventually(
        "the second agent to say why it is not connected",
        async || {
            let why = site
                .condition("us-2", "BrokerConnected", "NotConnected")
                .await?;
            ensure!(
                why.contains(&for_pods(relay.address()).to_string()),
                "{why}"
            );
            Ok(())
        },
    )
    .await?;
    site.condition("us-2", "Available", "PodsUnavailable")
        .await?;

    let workload = site.deliver("us-1", &member, "app").await?;
    site.node.absent(&workload).await?;
    member.get(&identity()).await?;
    let here = site.node.list("v1", "Secret", "").await?;
    assert!(
        here.iter()
            .all(|secret| secret["metadata"]["name"] != identity()["metadata"]["name"])
    );
    assert_eq!(
        member.list("apps/v1", "Deployment", "").await?,
        [] as [Value; 0]
    );

    let audit = member.audit_of("rotated")?;
    site.put_secret(
        "member",
        "kubeconfig",
        &kubeconfig_of(&member, "rotated")?.to_string(),
    )
    .await?;
    eventually("a pod to use the new kubeconfig", async || {
        audit
            .matching(|call| call.resource == "namespaces")?
            .pop()
            .context("none has")
    })
    .await?;

    let first = site.node.get(&agent("us-1")).await?;
    site.node.delete(&first).await?;
    site.wait_for_removal(&first).await?;
    assert_eq!(
        member.list("v1", "Secret", "towline-system").await?,
        [] as [Value; 0]
    );
    assert_eq!(
        member
            .list("coordination.k8s.io/v1", "Lease", "towline-system")
            .await?,
        [] as [Value; 0]
    );
    member.untouched(&workload).await?;

    member.stop_api_server();
    site.edit("us-2", json!({"giveUpAfter": "30m"})).await?;
    site.wait_for("us-2", "ReadyToApply", "MemberUnreachable")
        .await?;
    site.condition("us-2", "BrokerConnected", "MemberUnreachable")
        .await?;
    let second = site.node.get(&second).await?;
    site.node.delete(&second).await?;
    assert!(
        site.wait_for("us-2", "Removing", "MemberUnreachable")
            .await?
            .contains("giving up at ")
    );
    site.edit("us-2", json!({"giveUpAfter": "1s"})).await?;
    site.wait_for_removal(&second).await
}
