//! One chart, installed and upgraded by Helm in one namespace and by Towline in another.

use tokio::time::timeout;
use towline_tests::{Watch, prelude::*, real_node::BUSYBOX};

const KINDS: [(&str, &str); 4] = [
    ("batch/v1", "Job"),
    ("v1", "Pod"),
    ("v1", "ConfigMap"),
    ("v1", "ServiceAccount"),
];

fn hook(mut object: Value, events: &str, weight: i32, policy: &str) -> Value {
    let annotations = &mut object["metadata"]["annotations"];
    annotations["helm.sh/hook"] = events.into();
    annotations["helm.sh/hook-weight"] = weight.to_string().into();
    if !policy.is_empty() {
        annotations["helm.sh/hook-delete-policy"] = policy.into();
    }
    object
}

/// Its pod starts only if the hooks' account and the ConfigMap `needed` are there.
fn task(name: &str, needed: &str) -> Value {
    let mut task = job("", name, BUSYBOX);
    let pod = &mut task["spec"]["template"]["spec"];
    pod["serviceAccountName"] = "hooks".into();
    pod["containers"][0]["command"] = json!(["true"]);
    pod["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": needed}}]);
    task
}

fn write_chart() -> Result<Folder> {
    const ALWAYS: &str = "pre-install,pre-upgrade,post-install,post-upgrade";
    let mut pod = object("v1", "Pod", "", "bare");
    pod["spec"] = task("", "scripts")["spec"]["template"]["spec"].take();
    let objects = [
        config_map("", "settings", "{{ .Values.value }}"),
        // It never gets an address, and no hook waits for that.
        service("", "front", "LoadBalancer"),
        hook(
            object("v1", "ServiceAccount", "", "hooks"),
            ALWAYS,
            -9,
            "before-hook-creation,hook-succeeded",
        ),
        hook(
            config_map("", "scripts", "{{ .Values.value }}"),
            "pre-install,pre-upgrade",
            -9,
            "",
        ),
        hook(
            config_map("", "seed", "{{ .Values.value }}"),
            "pre-install",
            -9,
            "",
        ),
        hook(task("b-setup", "seed"), "pre-install", 0, "hook-succeeded"),
        hook(
            task("a-migrate", "scripts"),
            "pre-install,pre-upgrade",
            0,
            "",
        ),
        hook(
            task("check", "settings"),
            "post-install,pre-upgrade",
            -1,
            "before-hook-creation",
        ),
        hook(
            task("notify", "scripts"),
            "pre-upgrade,post-upgrade",
            5,
            "hook-succeeded",
        ),
        hook(pod, "post-install,post-upgrade", 1, ""),
        hook(task("teardown", "scripts"), "pre-delete", 0, ""),
    ];
    let chart = Folder::new("chart")?;
    chart.write("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")?;
    chart.write("templates/all.yaml", documents(&objects))?;
    Ok(chart)
}

/// Whether it is the chart's, and not a Job's pod or something of Kubernetes' own.
fn is_of_chart(object: &Value) -> bool {
    let name = text(&object["metadata"]["name"]);
    object["metadata"]["ownerReferences"].is_null()
        && name != "default"
        && name != "kube-root-ca.crt"
        && !name.starts_with(SENTINEL)
}

/// How the names of [`sentinels`] start.
const SENTINEL: &str = "sentinel";

/// An object of each watched kind. None of them runs anything.
fn sentinels(namespace: &str, name: &str) -> [Value; 3] {
    let mut suspended = job(namespace, name, BUSYBOX);
    suspended["spec"]["suspend"] = true.into();
    let mut unscheduled = object("v1", "Pod", namespace, name);
    unscheduled["spec"] = suspended["spec"]["template"]["spec"].clone();
    unscheduled["spec"]["schedulerName"] = "nobody".into();
    [suspended, unscheduled, config_map(namespace, name, "")]
}

/// What a release did in one namespace.
#[derive(Debug, PartialEq)]
struct Outcome {
    /// The Jobs and Pods that were made, and the write of the ordinary ConfigMap, in order.
    steps: Vec<String>,
    /// What is there afterwards, with the values of the ConfigMaps.
    left: Vec<String>,
}

async fn observe(
    node: &RealNode,
    namespace: &str,
    release: impl AsyncFnOnce() -> Result<()>,
) -> Result<Outcome> {
    let mut watches: Vec<(&str, Watch)> = Vec::new();
    for (version, kind) in &KINDS[..3] {
        watches.push((kind, node.watch(version, kind, namespace).await?.1));
    }
    release().await?;
    // A watch delivers in order, so it has shown all of the release when it shows a later object.
    let end = unique(SENTINEL);
    for sentinel in sentinels(namespace, &end) {
        node.apply(&sentinel).await?;
    }
    let mut steps = Vec::new();
    for (kind, watch) in &mut watches {
        loop {
            let (change, object) = timeout(WAIT_TIMEOUT, watch.next()).await??;
            let name = text(&object["metadata"]["name"]).to_owned();
            if name == end {
                break;
            }
            if is_of_chart(&object)
                && if *kind == "ConfigMap" {
                    name == "settings"
                } else {
                    change == "ADDED"
                }
            {
                // All kinds are in one etcd, whose revisions these are.
                steps.push((
                    text(&object["metadata"]["resourceVersion"]).parse::<u64>()?,
                    name,
                ));
            }
        }
    }
    steps.sort();
    let mut left = Vec::new();
    for (version, kind) in KINDS {
        let objects = node
            .list(version, kind, namespace)
            .await?
            .into_iter()
            .filter(is_of_chart);
        left.extend(objects.map(|it| {
            format!(
                "{kind}/{} {}",
                text(&it["metadata"]["name"]),
                text(&it["data"]["value"])
            )
        }));
    }
    Ok(Outcome {
        steps: steps.into_iter().map(|(_, name)| name).collect(),
        left,
    })
}

#[tokio::test]
async fn an_install_and_an_upgrade_run_the_same_hooks_in_the_same_order_as_helm() -> Result<()> {
    let node = RealNode::shared().await?;
    let fleet = node.fleet().await?;
    let chart = write_chart()?;
    let path = &chart.file("");
    let theirs = &node.new_namespace().await?;
    let ours = &fleet.namespace;
    let expected: [&[&str]; 2] = [
        &["a-migrate", "b-setup", "settings", "check", "bare"],
        &["check", "a-migrate", "notify", "settings", "bare", "notify"],
    ];
    for (value, steps) in ["value=one", "value=two"].into_iter().zip(expected) {
        let by_helm = observe(&node, theirs, async || {
            let upgrade = node.helm(&[
                "upgrade",
                "--install",
                "shop",
                path,
                "-n",
                theirs,
                "--set",
                value,
            ])?;
            upgrade.timeout(secs(240)).ok().await.map(drop)
        });
        let by_towline = observe(&node, ours, async || {
            let rendered = node
                .helm(&["template", "shop", path, "--set", value])?
                .ok()
                .await?;
            fleet
                .cli(&["apply", "shop", "-f", "-", "--all", "-n", ours])?
                .stdin(rendered)
                .ok()
                .await?;
            within(secs(240), "all but the load balancer", async || {
                let revision = fleet.client.work_status("shop").await?.revision;
                let status = fleet.client.assignment("shop", "eu-1").await?;
                let is_done = |object: &v1::ObjectStatus| {
                    object.state == "Healthy" || object.reason == "NoAddress"
                };
                ensure!(
                    status.revision == revision && status.objects.iter().all(is_done),
                    "{status:?}"
                );
                ensure!(status.reason == "NoAddress", "{status:?}");
                Ok(())
            })
            .await
        });
        let (by_helm, by_towline) = tokio::try_join!(by_helm, by_towline)?;
        assert_eq!(by_towline, by_helm);
        assert_eq!(by_helm.steps, steps);
    }
    Ok(())
}
