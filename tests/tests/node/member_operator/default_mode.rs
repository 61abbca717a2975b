//! An agent for the operator's own cluster, from the example to its deletion.

use towline_tests::{node::UNPULLABLE_IMAGE, prelude::*, real_node::GATEWAY};

use super::{HOME, Site, agent, agent_with, identity, related};
use crate::site::{NEXT_IMAGE, agent_deployment};

const NAMESPACE: &str = "towline-system";

#[tokio::test]
async fn an_agent_is_installed_guarded_repaired_upgraded_and_removed() -> Result<()> {
    let site = Site::start(&["--set", "member.grantableControllers={tunnel}"]).await?;
    let token = installs(&site).await?;
    let workload = site.deliver("eu-1", &site.node, "before").await?;
    refuses_mistakes(&site).await?;
    upgrades(&site).await?;
    repairs(&site).await?;
    site.deliver("eu-1", &site.node, "after").await?;
    narrows(&site).await?;

    // Also with a spec that has become invalid.
    let live = site.node.get(&agent("eu-1")).await?;
    site.edit("eu-1", json!({"namespace": "elsewhere"})).await?;
    site.node.delete(&live).await?;
    site.wait_for_removal(&live).await?;
    assert_eq!(
        site.node.list("v1", "Pod", NAMESPACE).await?,
        [] as [Value; 0]
    );
    assert_eq!(
        site.node.list("v1", "Secret", NAMESPACE).await?,
        [] as [Value; 0]
    );
    let logs = site.node.logs(HOME)?;
    assert!(!logs.is_empty() && !logs.contains(token.trim()));
    site.node.untouched(&workload).await
}

async fn installs(site: &Site) -> Result<String> {
    let example = repository().join("deploy/examples/operator/agent.yaml");
    site.node
        .kubectl(&["apply", "-f"])?
        .args([example])
        .ok()
        .await?;
    assert!(
        site.wait_for("eu-1", "ReadyToApply", "SecretMissing")
            .await?
            .starts_with("spec.joinTokenSecret: ")
    );
    site.node.absent(&agent_deployment()).await?;

    let token = site.put_token("eu-1").await?;
    site.wait_until_well("eu-1").await?;
    site.node
        .kubectl(&[
            "wait",
            "agent/eu-1",
            "--for=condition=BrokerConnected",
            "--timeout=30s",
        ])?
        .ok()
        .await?;
    let table = site
        .node
        .kubectl(&["get", "agents", "--no-headers"])?
        .ok()
        .await?;
    assert_eq!(
        table.split_whitespace().take(5).collect::<Vec<_>>(),
        ["eu-1", "Default", "True", "True", "True"]
    );
    let cluster = site
        .broker
        .cli(&["get", "cluster", "eu-1", "-o", "yaml"])?
        .ok()
        .await?;
    assert!(
        cluster.contains("tier: edge") && cluster.contains("https://eu-1.example.com:6443"),
        "{cluster}"
    );
    assert_eq!(
        site.node.get(&agent_deployment()).await?["spec"]["replicas"],
        1
    );
    Ok(token)
}

async fn refuses_mistakes(site: &Site) -> Result<()> {
    let mut before = Vec::new();
    for object in related(&site.node.get(&agent("eu-1")).await?) {
        before.push(site.node.get(&object).await?);
    }
    let audit = site
        .node
        .audit_of(&format!("system:serviceaccount:{HOME}:{HOME}"))?;

    site.edit("eu-1", json!({"controllers": ["*", "-executor"]}))
        .await?;
    assert!(
        site.wait_for("eu-1", "ValidControllers", "InvalidControllers")
            .await?
            .starts_with("spec.controllers[1]: ")
    );
    site.edit(
        "eu-1",
        json!({"controllers": ["*"], "namespace": "elsewhere"}),
    )
    .await?;
    assert!(
        site.wait_for("eu-1", "ReadyToApply", "InvalidSpec")
            .await?
            .starts_with("spec.namespace: ")
    );
    site.condition("eu-1", "Applied", "NotReadyToApply").await?;
    site.condition("eu-1", "Available", "PodsAvailable").await?;
    site.edit("eu-1", json!({"namespace": null})).await?;
    site.wait_until_well("eu-1").await?;

    site.node.apply(&agent_with("rival", json!({}))).await?;
    assert!(
        site.wait_for("rival", "ReadyToApply", "Conflict")
            .await?
            .contains("the Agent eu-1")
    );
    site.node.delete(&agent("rival")).await?;
    site.node.absent(&agent("rival")).await?;

    for object in &before {
        assert_eq!(uid(&site.node.get(object).await?), uid(object));
    }
    let writes = audit.matching(|call| call.is_write() && call.resource != "leases")?;
    assert!(
        writes
            .iter()
            .any(|call| call.resource.starts_with("agents")),
        "the audit saw nothing"
    );
    assert!(
        writes
            .iter()
            .all(|call| call.resource.starts_with("agents") || call.resource == "deployments"),
        "{writes:?}"
    );
    assert_eq!(
        site.node.get(&agent_deployment()).await?["metadata"]["generation"],
        1
    );
    Ok(())
}

async fn upgrades(site: &Site) -> Result<()> {
    let deployment = site.node.get(&agent_deployment()).await?;
    let identity = site.node.get(&identity()).await?;
    site.edit("eu-1", json!({"image": UNPULLABLE_IMAGE}))
        .await?;
    site.wait_for("eu-1", "Available", "RollingOut").await?;
    site.deliver("eu-1", &site.node, "during").await?;

    let mut class = object("scheduling.k8s.io/v1", "PriorityClass", "", "fleet");
    class["value"] = 1000.into();
    site.node.apply(&class).await?;
    site.put_secret("registry", ".dockerconfigjson", "{}")
        .await?;
    site.node
        .delete(&object("v1", "Secret", HOME, "eu-1-token"))
        .await?;
    // The static program must resolve this name with the files of its image.
    let brokers = [format!("broker.test:{}", site.broker.address().port())];
    let aliases = json!([{"ip": GATEWAY, "hostnames": ["broker.test"]}]);
    let spec = json!({
        "image": NEXT_IMAGE, "imagePullSecret": "registry", "priorityClassName": "fleet", "hostAliases": aliases,
        "nodeSelector": {"kubernetes.io/os": "linux"}, "brokers": brokers,
    });
    site.edit("eu-1", spec).await?;
    site.wait_until_well("eu-1").await?;

    let pods = site.node.ready_pods(NAMESPACE, "towline-agent").await?;
    let [pod] = &pods[..] else {
        bail!("there are {} pods", pods.len())
    };
    let pod = &pod["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        (
            text(&container["image"]),
            text(&container["resources"]["requests"]["cpu"])
        ),
        (NEXT_IMAGE, "50m")
    );
    assert_eq!(
        (&pod["priority"], &pod["hostAliases"]),
        (&class["value"], &aliases)
    );
    assert_eq!(pod["nodeSelector"]["kubernetes.io/os"], "linux");
    assert_eq!(
        pod["tolerations"][0]["key"],
        "node-role.kubernetes.io/control-plane"
    );
    assert_eq!(
        pod["imagePullSecrets"],
        json!([{"name": "towline-agent-pull"}])
    );
    assert_eq!(uid(&site.node.get(&deployment).await?), uid(&deployment));
    let token = object("v1", "Secret", NAMESPACE, "towline-agent-token");
    site.node.wait_until_gone(&token).await?;
    site.node.untouched(&identity).await
}

async fn repairs(site: &Site) -> Result<()> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let budget = object(
        "policy/v1",
        "PodDisruptionBudget",
        NAMESPACE,
        "towline-agent",
    );
    let mut binding = object(rbac, "RoleBinding", NAMESPACE, "towline-agent");
    let source = site
        .put_secret("registry", ".dockerconfigjson", r#"{"auths": {}}"#)
        .await?;
    site.node.delete(&budget).await?;
    site.node.delete(&binding).await?;
    binding["roleRef"] =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    // This fails only if the operator has been quicker.
    drop(site.node.apply(&binding).await);
    site.node
        .patch(
            &agent_deployment(),
            json!({"spec": {"minReadySeconds": 60}}),
        )
        .await?;
    eventually("the repairs", async || {
        site.node.get(&budget).await?;
        ensure!(
            site.node.get(&binding).await?["roleRef"]["name"] == "towline-agent",
            "the binding is wrong"
        );
        ensure!(
            site.node.get(&agent_deployment()).await?["spec"]["minReadySeconds"] != 60,
            "the edit is there"
        );
        let copy = site
            .node
            .get(&object("v1", "Secret", NAMESPACE, "towline-agent-pull"))
            .await?;
        ensure!(copy["data"] == source["data"], "the pull secret is old");
        Ok(())
    })
    .await
}

async fn narrows(site: &Site) -> Result<()> {
    let account = format!("system:serviceaccount:{NAMESPACE}:towline-agent");
    site.edit(
        "eu-1",
        json!({"clusterRole": "", "controllers": ["*", "serviceExport"]}),
    )
    .await?;
    assert!(
        site.wait_for("eu-1", "Applied", "ApplyFailed")
            .await?
            .contains("not currently held")
    );
    site.edit("eu-1", json!({"controllers": ["*", "tunnel"]}))
        .await?;
    site.wait_for("eu-1", "Applied", "Applied").await?;
    // Once the wide role has stopped counting, only the tunnel's own rule can allow impersonation.
    let may = async |request: [&str; 2], answer: i32| {
        let can_i = || {
            Ok::<_, anyhow::Error>(
                site.node
                    .kubectl(&["auth", "can-i", "--as", &account])?
                    .args(request),
            )
        };
        eventually("a change of rights to count", async || {
            can_i()?.exits(answer).await
        })
        .await
    };
    assert_eq!(may(["create", "configmaps"], 1).await?.stdout.trim(), "no");
    may(["impersonate", "users"], 0).await.map(drop)
}
