//! An agent for the operator's own cluster, from the example to its deletion.

use towline_tests::{node::UNPULLABLE_IMAGE, prelude::*};

use super::{HOME, Site, agent, agent_with, identity, related};
use crate::support::rights::wait_for_access;

const NAMESPACE: &str = "towline-system";

fn agents_deployment() -> Value {
    object("apps/v1", "Deployment", NAMESPACE, "towline-agent")
}

#[tokio::test]
async fn an_agent_is_installed_guarded_repaired_upgraded_and_removed() -> Result<()> {
    let site = Site::start(NAMESPACE, &["--set", "member.grantableControllers={tunnel}"]).await?;
    let token = installs(&site).await?;
    let workload = site.deliver("eu-1", &site.plane, "before").await?;
    refuses_mistakes(&site).await?;
    upgrades(&site).await?;
    repairs(&site).await?;
    site.deliver("eu-1", &site.plane, "after").await?;
    narrows(&site).await?;

    // Also with a spec that has become invalid.
    let live = site.plane.get(&agent("eu-1")).await?;
    site.edit("eu-1", json!({"namespace": "elsewhere"})).await?;
    site.plane.delete(&live).await?;
    site.wait_for_removal(&live).await?;
    assert_eq!(site.plane.list("v1", "Pod", NAMESPACE).await?, [] as [Value; 0]);
    assert_eq!(site.plane.list("v1", "Secret", NAMESPACE).await?, [] as [Value; 0]);
    assert!(!site.pods.logs(HOME).contains(token.trim()));
    site.plane.untouched(&workload).await
}

async fn installs(site: &Site) -> Result<String> {
    let example = repository().join("deploy/examples/operator/agent.yaml");
    site.plane.kubectl(&["apply", "-f"])?.args([example]).ok().await?;
    assert!(site.wait_for("eu-1", "ReadyToApply", "SecretMissing").await?.starts_with("spec.joinTokenSecret: "));
    site.plane.absent(&agents_deployment()).await?;

    let token = site.put_token("eu-1").await?;
    site.wait_until_well("eu-1").await?;
    site.plane.kubectl(&["wait", "agent/eu-1", "--for=condition=BrokerConnected", "--timeout=30s"])?.ok().await?;
    let table = site.plane.kubectl(&["get", "agents", "--no-headers"])?.ok().await?;
    assert_eq!(table.split_whitespace().take(5).collect::<Vec<_>>(), ["eu-1", "Default", "True", "True", "True"]);
    let cluster = site.broker.cli(&["get", "cluster", "eu-1", "-o", "yaml"])?.ok().await?;
    assert!(cluster.contains("tier: edge") && cluster.contains("https://eu-1.example.com:6443"), "{cluster}");
    assert_eq!(site.plane.get(&agents_deployment()).await?["spec"]["replicas"], 1);
    Ok(token)
}

async fn refuses_mistakes(site: &Site) -> Result<()> {
    let mut before = Vec::new();
    for object in related(&site.plane.get(&agent("eu-1")).await?) {
        before.push(site.plane.get(&object).await?);
    }
    let audit = site.plane.audit_of(&format!("system:serviceaccount:{HOME}:{HOME}"))?;

    site.edit("eu-1", json!({"controllers": ["*", "-executor"]})).await?;
    assert!(
        site.wait_for("eu-1", "ValidControllers", "InvalidControllers").await?.starts_with("spec.controllers[1]: ")
    );
    site.edit("eu-1", json!({"controllers": ["*"], "namespace": "elsewhere"})).await?;
    assert!(site.wait_for("eu-1", "ReadyToApply", "InvalidSpec").await?.starts_with("spec.namespace: "));
    site.condition("eu-1", "Applied", "NotReadyToApply").await?;
    site.condition("eu-1", "Available", "PodsAvailable").await?;
    site.edit("eu-1", json!({"namespace": null})).await?;
    site.wait_until_well("eu-1").await?;

    site.plane.apply(&agent_with("rival", json!({}))).await?;
    assert!(site.wait_for("rival", "ReadyToApply", "Conflict").await?.contains("the Agent eu-1"));
    site.plane.delete(&agent("rival")).await?;
    site.plane.absent(&agent("rival")).await?;

    for object in &before {
        assert_eq!(uid(&site.plane.get(object).await?), uid(object));
    }
    let writes = audit.matching(|call| call.is_write() && call.resource != "leases")?;
    assert!(writes.iter().any(|call| call.resource.starts_with("agents")), "the audit saw nothing");
    assert!(
        writes.iter().all(|call| call.resource.starts_with("agents") || call.resource == "deployments"),
        "{writes:?}"
    );
    assert_eq!(site.plane.get(&agents_deployment()).await?["metadata"]["generation"], 1);
    Ok(())
}

async fn upgrades(site: &Site) -> Result<()> {
    let (deployment, identity) = (site.plane.get(&agents_deployment()).await?, site.plane.get(&identity()).await?);
    site.edit("eu-1", json!({"image": UNPULLABLE_IMAGE})).await?;
    site.wait_for("eu-1", "Available", "RollingOut").await?;
    site.deliver("eu-1", &site.plane, "during").await?;

    let mut class = object("scheduling.k8s.io/v1", "PriorityClass", "", "fleet");
    class["value"] = 1000.into();
    site.plane.apply(&class).await?;
    site.put_secret("registry", ".dockerconfigjson", "{}").await?;
    site.plane.delete(&object("v1", "Secret", HOME, "eu-1-token")).await?;
    let aliases = json!([{"ip": "127.0.0.1", "hostnames": ["broker.test"]}]);
    let spec = json!({
        "image": "towline:next", "imagePullSecret": "registry", "priorityClassName": "fleet", "hostAliases": aliases,
        "nodeSelector": {"kubernetes.io/os": "linux"},
    });
    site.edit("eu-1", spec).await?;
    site.wait_until_well("eu-1").await?;

    let pods = site.pods.ready(NAMESPACE, "towline-agent").await?;
    let [pod] = &pods[..] else { bail!("there are {} pods", pods.len()) };
    let (pod, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    assert_eq!((text(&container["image"]), text(&container["resources"]["requests"]["cpu"])), ("towline:next", "50m"));
    assert_eq!((&pod["priority"], &pod["hostAliases"]), (&class["value"], &aliases));
    assert_eq!(pod["nodeSelector"]["kubernetes.io/os"], "linux");
    assert_eq!(pod["tolerations"][0]["key"], "node-role.kubernetes.io/control-plane");
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "towline-agent-pull"}]));
    assert_eq!(uid(&site.plane.get(&deployment).await?), uid(&deployment));
    let token = object("v1", "Secret", NAMESPACE, "towline-agent-token");
    site.plane.wait_until_gone(&token).await?;
    site.plane.untouched(&identity).await
}

async fn repairs(site: &Site) -> Result<()> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let budget = object("policy/v1", "PodDisruptionBudget", NAMESPACE, "towline-agent");
    let mut binding = object(rbac, "RoleBinding", NAMESPACE, "towline-agent");
    let source = site.put_secret("registry", ".dockerconfigjson", r#"{"auths": {}}"#).await?;
    site.plane.delete(&budget).await?;
    site.plane.delete(&binding).await?;
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    // This fails only if the operator has been quicker.
    drop(site.plane.apply(&binding).await);
    site.plane.patch(&agents_deployment(), json!({"spec": {"minReadySeconds": 60}})).await?;
    eventually("the repairs", async || {
        site.plane.get(&budget).await?;
        ensure!(site.plane.get(&binding).await?["roleRef"]["name"] == "towline-agent", "the binding is wrong");
        ensure!(site.plane.get(&agents_deployment()).await?["spec"]["minReadySeconds"] != 60, "the edit is there");
        let copy = site.plane.get(&object("v1", "Secret", NAMESPACE, "towline-agent-pull")).await?;
        ensure!(copy["data"] == source["data"], "the pull secret is old");
        Ok(())
    })
    .await
}

async fn narrows(site: &Site) -> Result<()> {
    let account = format!("system:serviceaccount:{NAMESPACE}:towline-agent");
    site.edit("eu-1", json!({"clusterRole": "", "controllers": ["*", "serviceExport"]})).await?;
    assert!(site.wait_for("eu-1", "Applied", "ApplyFailed").await?.contains("not currently held"));
    site.edit("eu-1", json!({"controllers": ["*", "tunnel"]})).await?;
    site.wait_for("eu-1", "Applied", "Applied").await?;
    // Once the wide role has stopped counting, only the tunnel's own rule can allow impersonation.
    let creating = json!({"namespace": "default", "resource": "configmaps", "verb": "create"});
    wait_for_access(&site.plane, &account, creating, false).await?;
    wait_for_access(&site.plane, &account, json!({"resource": "users", "verb": "impersonate"}), true).await
}
