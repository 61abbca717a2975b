//! From `helm install` to `kubectl wait`, with the examples, a tenant's own rights, and every
//! program in a pod.

use towline_tests::{prelude::*, real_node};

use crate::site::{NEXT_IMAGE, OPERATOR_CHART, Site};

const HOME: &str = "towline-operator";

fn resource(kind: &str, namespace: &str, name: &str) -> Value {
    object("towline.dev/v1alpha1", kind, namespace, name)
}

fn example(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(
        repository().join("deploy/examples/operator").join(name),
    )?)
}

#[tokio::test]
async fn a_tenant_imports_a_cluster_and_delivers_to_it_with_kubectl_alone() -> Result<()> {
    let (centre, member) = tokio::try_join!(Site::start(), Site::start())?;
    let config = install(&centre).await?;
    let towline = |args: &[&str]| {
        anyhow::Ok(
            Command::new(executable("towline")?)
                .env("TOWLINE_CONFIG", &config)
                .args(["-w", "web"])
                .args(args),
        )
    };
    let kubeconfig = centre.node.user_kubeconfig("tenant")?;
    let tenant = |args: &[&str]| {
        anyhow::Ok(
            centre
                .node
                .kubectl(&["-n", "web"])?
                .env("KUBECONFIG", &kubeconfig)
                .args(args),
        )
    };
    let wait = |resource| tenant(&["wait", resource, "--for=condition=Ready", "--timeout=60s"]);
    centre
        .node
        .kubectl(&[
            "-n",
            "web",
            "create",
            "rolebinding",
            "tenant",
            "--clusterrole=admin",
            "--user=tenant",
        ])?
        .ok()
        .await?;
    let registration = example("registered-cluster.yaml")?;
    eventually("the tenant's rights", async || {
        tenant(&["apply", "-f", "-"])?
            .stdin(&*registration)
            .ok()
            .await
    })
    .await?;
    let mut own_binding = resource("WorkspaceBinding", "", "default");
    own_binding["spec"] = json!({"namespaces": ["web"]});
    tenant(&["create", "-f", "-"])?
        .stdin(own_binding.to_string())
        .exits(1)
        .await?
        .complains_of(&["forbidden"])?;

    let eu = resource("RegisteredCluster", "web", "eu-1");
    centre
        .node
        .wait_for_condition(&eu, "Joined", "AwaitingImport")
        .await?;
    let template = "go-template={{.data.command | base64decode}}";
    let command = tenant(&["get", "secret", "eu-1-import", "-o", template])?
        .ok()
        .await?;
    let tools = component("kubectl")?.with_file_name("");
    let shell = Command::new("/bin/sh")
        .env("PATH", tools)
        .env("KUBECONFIG", &member.kubeconfig);
    shell
        .env("KUBECACHEDIR", member.folder.file("cache"))
        .stdin(command + "\n")
        .ok()
        .await?;
    wait("registeredcluster/eu-1")?.ok().await?;
    let version: Value = serde_json::from_str(&member.node.get_text("/version").await?)?;
    let capacity = &member
        .node
        .get(&object("v1", "Node", "", real_node::NAME))
        .await?["status"]["capacity"];
    eventually("the cluster's facts", async || {
        let status = &centre.node.get(&eu).await?["status"];
        ensure!(
            status["kubernetesVersion"] == version["gitVersion"] && status["state"] == "Ready",
            "{status}"
        );
        ensure!(
            status["nodes"] == 1 && status["capacity"]["cpu"] == capacity["cpu"],
            "{status}"
        );
        Ok(())
    })
    .await?;
    centre
        .node
        .absent(&object("v1", "Secret", "web", "eu-1-import"))
        .await?;

    tenant(&["apply", "-f", "-"])?
        .stdin(example("work.yaml")?)
        .ok()
        .await?;
    wait("work/notices")?.ok().await?;
    let banner = object("v1", "ConfigMap", "notices", "banner");
    assert_eq!(
        member.node.get(&banner).await?["data"]["text"],
        "Open as usual"
    );
    let table = tenant(&["get", "works", "--no-headers"])?.ok().await?;
    assert_eq!(
        table.split_whitespace().take(6).collect::<Vec<_>>(),
        ["notices", "True", "Healthy", "1", "1", "1"]
    );

    // The standby takes over, and `kubectl wait` is not satisfied by the last generation's Ready.
    centre.node.delete(&leader(&centre).await?).await?;
    tenant(&["apply", "-f", "-"])?
        .stdin(example("work.yaml")?.replace("Open as usual", "Closed"))
        .ok()
        .await?;
    wait("work/notices")?.ok().await?;
    let delivered = member.node.get(&banner).await?;
    assert_eq!(delivered["data"]["text"], "Closed");
    let pod = centre.node.path(&leader(&centre).await?).await?;
    let metrics = centre
        .node
        .get_text(&format!("{pod}:8080/proxy/metrics"))
        .await?;
    assert!(
        metrics.contains(r#"towline_hub_reconciles_total{kind="Work",outcome="Done"}"#),
        "{metrics}"
    );

    tenant(&["delete", "registeredcluster/eu-1", "--timeout=60s"])?
        .ok()
        .await?;
    towline(&["get", "cluster", "eu-1"])?.exits(1).await?;
    tenant(&[
        "wait",
        "work/notices",
        "--for=condition=Ready=False",
        "--timeout=60s",
    ])?
    .ok()
    .await?;
    tenant(&["delete", "work/notices", "--timeout=60s"])?
        .ok()
        .await?;
    towline(&["get", "work", "notices"])?.exits(1).await?;
    member.node.untouched(&delivered).await
}

/// What the administrator does. Returns the path of the admin's configuration.
async fn install(centre: &Site) -> Result<String> {
    centre.install_broker(&json!({})).await?;
    centre
        .helm(
            HOME,
            OPERATOR_CHART,
            HOME,
            &json!({"mode": "hub", "replicas": 2}),
        )
        .await?;
    let config = centre
        .admin_config(
            &centre.settled_pod("towline", "towline-broker").await?,
            "/data",
        )
        .await?;
    let secret = [
        "-n",
        HOME,
        "create",
        "secret",
        "generic",
        "main-admin",
        "--from-file",
        &config,
    ];
    centre.node.kubectl(&secret)?.ok().await?;
    let manifests = example("hub.yaml")?
        .replace("towline-broker.towline.svc:7443", &centre.broker_address())
        .replace("registry.example.com/towline:0.1.0", NEXT_IMAGE);
    centre
        .node
        .kubectl(&["apply", "-f", "-"])?
        .stdin(manifests)
        .ok()
        .await?;
    centre
        .node
        .wait_for_condition(&resource("Hub", "", "main"), "Ready", "Connected")
        .await?;
    Ok(config)
}

async fn leader(centre: &Site) -> Result<Value> {
    let lease = centre
        .node
        .get(&object(
            "coordination.k8s.io/v1",
            "Lease",
            HOME,
            "towline-operator-hub",
        ))
        .await?;
    let holder = text(&lease["spec"]["holderIdentity"]);
    let mut pods = centre.node.list("v1", "Pod", HOME).await?.into_iter();
    pods.find(|pod| holder.starts_with(text(&pod["metadata"]["name"])))
        .with_context(|| format!("no pod is {holder}"))
}
