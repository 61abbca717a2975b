//! From `helm install` to `kubectl wait`, with the examples, a tenant's own rights, and every program in a pod.

use towline_tests::prelude::*;

use super::{HOME, Resources, binding, cluster, hub, work_resource};
use crate::support::site::{BROKER_CHART, OPERATOR_CHART, Site};

fn example(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(repository().join("deploy/examples/operator").join(name))?)
}

#[tokio::test]
async fn a_tenant_imports_a_cluster_and_delivers_to_it_with_kubectl_alone() -> Result<()> {
    let (centre, member) = tokio::try_join!(Site::start(), Site::start())?;
    let config = install(&centre).await?;
    let towline = |args: &[&str]| {
        anyhow::Ok(Command::new(executable("towline")?).env("TOWLINE_CONFIG", &config).args(["-w", "web"]).args(args))
    };
    let (resources, kubeconfig) = (Resources(&centre.plane), centre.plane.user_kubeconfig("tenant")?);
    let tenant =
        |args: &[&str]| anyhow::Ok(centre.plane.kubectl(&["-n", "web"])?.env("KUBECONFIG", &kubeconfig).args(args));
    let wait = |resource| tenant(&["wait", resource, "--for=condition=Ready", "--timeout=60s"]);
    centre
        .plane
        .kubectl(&["-n", "web", "create", "rolebinding", "tenant", "--clusterrole=admin", "--user=tenant"])?
        .ok()
        .await?;
    let registration = example("registered-cluster.yaml")?;
    eventually("the tenant's rights", async || tenant(&["apply", "-f", "-"])?.stdin(&*registration).ok().await).await?;
    let own_binding = binding("default", &["web"]).to_string();
    tenant(&["create", "-f", "-"])?.stdin(own_binding).exits(1).await?.complains_of(&["forbidden"])?;

    let eu = cluster("web", "eu-1");
    resources.wait_for(&eu, "Joined", "AwaitingImport").await?;
    let template = "go-template={{.data.command | base64decode}}";
    let command = tenant(&["get", "secret", "eu-1-import", "-o", template])?.ok().await?;
    let tools = component("kubectl")?.with_file_name("");
    let shell = Command::new("/bin/sh").env("PATH", tools).env("KUBECONFIG", &member.kubeconfig);
    shell.env("KUBECACHEDIR", member.folder.file("cache")).stdin(command + "\n").ok().await?;
    wait("registeredcluster/eu-1")?.ok().await?;
    let version: Value = serde_json::from_str(&member.plane.get_text("/version").await?)?;
    eventually("the cluster's facts", async || {
        let status = &centre.plane.get(&eu).await?["status"];
        ensure!(status["kubernetesVersion"] == version["gitVersion"] && status["state"] == "Ready", "{status}");
        ensure!(status["nodes"] == 1 && status["capacity"]["cpu"] == "64", "{status}");
        Ok(())
    })
    .await?;
    centre.plane.absent(&object("v1", "Secret", "web", "eu-1-import")).await?;

    tenant(&["apply", "-f", "-"])?.stdin(example("work.yaml")?).ok().await?;
    wait("work/notices")?.ok().await?;
    let banner = object("v1", "ConfigMap", "notices", "banner");
    assert_eq!(member.plane.get(&banner).await?["data"]["text"], "Open as usual");
    let table = tenant(&["get", "works", "--no-headers"])?.ok().await?;
    assert_eq!(table.split_whitespace().take(6).collect::<Vec<_>>(), ["notices", "True", "Healthy", "1", "1", "1"]);

    // The standby takes over, and `kubectl wait` is not satisfied by the last generation's Ready.
    centre.plane.delete(&leader(&centre).await?).await?;
    tenant(&["apply", "-f", "-"])?.stdin(example("work.yaml")?.replace("Open as usual", "Closed")).ok().await?;
    wait("work/notices")?.ok().await?;
    let delivered = member.plane.get(&banner).await?;
    assert_eq!(delivered["data"]["text"], "Closed");
    let metrics = centre.pods.get(&leader(&centre).await?, "/metrics").await?;
    assert!(metrics.contains(r#"towline_hub_reconciles_total{kind="Work",outcome="Done"}"#), "{metrics}");

    tenant(&["delete", "registeredcluster/eu-1", "--timeout=60s"])?.ok().await?;
    towline(&["get", "cluster", "eu-1"])?.exits(1).await?;
    resources.wait_until(&work_resource("web", "notices", json!({})), "Ready", "False").await?;
    tenant(&["delete", "work/notices", "--timeout=60s"])?.ok().await?;
    towline(&["get", "work", "notices"])?.exits(1).await?;
    member.plane.untouched(&delivered).await
}

/// What the administrator does. Returns the path of the admin's configuration.
async fn install(centre: &Site) -> Result<String> {
    let address = centre.pods.expose("towline", "towline-broker")?.to_string();
    centre.helm("towline", BROKER_CHART, "towline", &json!({"advertise": [address], "listenIP": "$(POD_IP)"})).await?;
    centre.helm(HOME, OPERATOR_CHART, HOME, &json!({"mode": "hub", "replicas": 2})).await?;
    let config = centre.admin_config(&centre.settled_pod("towline", "towline-broker").await?, "/data").await?;
    let secret = ["-n", HOME, "create", "secret", "generic", "main-admin", "--from-file", &config];
    centre.plane.kubectl(&secret)?.ok().await?;
    let manifests = example("hub.yaml")?.replace("towline-broker.towline.svc:7443", &address);
    centre.plane.kubectl(&["apply", "-f", "-"])?.stdin(manifests).ok().await?;
    Resources(&centre.plane).wait_for(&hub("main"), "Ready", "Connected").await?;
    Ok(config)
}

async fn leader(centre: &Site) -> Result<Value> {
    let lease = centre.plane.get(&object("coordination.k8s.io/v1", "Lease", HOME, "towline-operator-hub")).await?;
    let holder = text(&lease["spec"]["holderIdentity"]);
    let mut pods = centre.plane.list("v1", "Pod", HOME).await?.into_iter();
    pods.find(|pod| holder.starts_with(text(&pod["metadata"]["name"]))).with_context(|| format!("no pod is {holder}"))
}
