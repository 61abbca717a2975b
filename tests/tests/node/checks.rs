//! A real Prometheus in a pod judges a revision whose pods are Ready.

use towline_tests::{
    prelude::*,
    real_node::{Image, running},
};

const PROMETHEUS_IMAGE: &str = "localhost/prometheus:1";

/// Serves a counter of errors, which grows by `errors` each second.
fn shop(namespace: &str, errors: u32) -> Value {
    let script = format!(
        "cd /tmp; httpd -p 8080; total=0; while :; do \
         echo errors_total $total >next; mv next metrics.txt; \
         total=$((total + {errors})); sleep 1; done"
    );
    let mut shop = running(namespace, "shop", &script);
    shop["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] =
        json!({"httpGet": {"path": "/metrics.txt", "port": 8080}, "periodSeconds": 1});
    shop
}

fn exposed(namespace: &str, name: &str, port: u16) -> Value {
    let mut exposed = service(namespace, name, "ClusterIP");
    exposed["spec"]["ports"] = json!([{"name": "web", "port": port}]);
    exposed
}

/// It scrapes `target` each second.
fn prometheus(namespace: &str, target: &str) -> [Value; 3] {
    let scrape = json!({
        "job_name": "shop",
        "metrics_path": "/metrics.txt",
        "static_configs": [{"targets": [target]}],
    });
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]});
    let mut server = deployment(namespace, "prometheus", PROMETHEUS_IMAGE);
    let pod = &mut server["spec"]["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = 1.into();
    pod["volumes"] = json!([
        {"name": "config", "configMap": {"name": "prometheus"}},
        {"name": "data", "emptyDir": {}},
    ]);
    let container = &mut pod["containers"][0];
    container["args"] = json!(["--config.file=/config/value", "--storage.tsdb.path=/data"]);
    container["readinessProbe"] =
        json!({"httpGet": {"path": "/-/ready", "port": 9090}, "periodSeconds": 1});
    container["volumeMounts"] = json!([
        {"name": "config", "mountPath": "/config"},
        {"name": "data", "mountPath": "/data"},
    ]);
    [
        config_map(namespace, "prometheus", &config.to_string()),
        server,
        exposed(namespace, "prometheus", 9090),
    ]
}

async fn roll_out(fleet: &Fleet, manifest: &Value, soak: &str) -> Result<()> {
    let query = json!({
        "service": format!("{}/prometheus:web", fleet.namespace),
        "query": "sum(rate(errors_total[5s]))",
    });
    let check = json!({"name": "errors", "prometheus": query, "max": 0.5});
    let stage = json!({"name": "canary", "selector": {}, "soak": soak, "checks": [check]});
    let spec = json!({
        "placement": {"selector": {}},
        "policy": {"settle": "1s"},
        "rollout": {"stages": [stage], "onFailure": "Rollback"},
        "manifests": [manifest],
    });
    let apply = fleet.cli(&["apply", "-f", "-"])?;
    let document = work_file("shop", spec).to_string();
    apply.stdin(document).ok().await.map(drop)
}

#[tokio::test]
async fn a_revision_whose_pods_are_ready_but_whose_errors_rise_is_rolled_back() -> Result<()> {
    let node = RealNode::shared().await?;
    node.load(&Image::prometheus().await?, &[PROMETHEUS_IMAGE])
        .await?;
    let fleet = node.fleet().await?;
    let ns = &fleet.namespace;
    // The node has no cluster DNS.
    let front = node.apply(&exposed(ns, "shop", 8080)).await?;
    let target = format!("{}:8080", text(&front["spec"]["clusterIP"]));
    fleet
        .deliver("monitoring", &prometheus(ns, &target))
        .await?;
    let good = shop(ns, 0);
    roll_out(&fleet, &good, "3s").await?;
    fleet.client.wait_for_work("shop", "Healthy").await?;

    roll_out(&fleet, &shop(ns, 10), "40s").await?;
    eventually("the rollback", async || {
        let rollout = fleet.client.work_status("shop").await?.rollout;
        let rollout = rollout.context("there is no rollout")?;
        ensure!(rollout.state == "RolledBack", "{rollout:?}");
        Ok(())
    })
    .await?;
    let events = fleet
        .client
        .events()
        .list_events(v1::ListEventsRequest::default())
        .await?;
    let events = events.into_inner().events;
    let is_breach = |event: &v1::Event| {
        event.reason == "AssignmentFailed" && event.message.contains("over the maximum of 0.5")
    };
    assert!(events.iter().any(is_breach), "{events:?}");
    let command = &good["spec"]["template"]["spec"]["containers"][0]["command"];
    eventually("only the good revision to serve", async || {
        let pods = node.ready_pods(ns, "shop").await?;
        ensure!(pods.len() == 1, "{} pods are Ready", pods.len());
        ensure!(pods[0]["spec"]["containers"][0]["command"] == *command);
        Ok(())
    })
    .await
}
