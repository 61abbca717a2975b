//! The real autoscaler controller, with a stand-in for the external metrics API.

use towline_tests::{Authority, Reply, WebServer, prelude::*};

use super::{add_nodes, fleet_of, runs, sized};
use crate::support::works::{deliver_work, work_for_all};

const API: &str = "external.metrics.k8s.io/v1beta1";

struct Metrics {
    server: WebServer,
    namespace: String,
}

impl Metrics {
    async fn serve(plane: &ControlPlane, namespace: &str) -> Result<Self> {
        let server = WebServer::with_tls(&Authority::new("metrics")?).await?;
        let resources = json!([{"name": "queue", "singularName": "", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]}]);
        let discovery = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API, "resources": resources});
        server.answer(&format!("/apis/{API}"), reply(&discovery));
        let mut service = object("v1", "Service", namespace, "metrics");
        service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
        plane.apply(&service).await?;
        let mut api = object(
            "apiregistration.k8s.io/v1",
            "APIService",
            "",
            "v1beta1.external.metrics.k8s.io",
        );
        api["spec"] = json!({
            "group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": namespace, "name": "metrics", "port": server.address().port()},
        });
        plane.apply(&api).await?;
        let metrics = Self {
            server,
            namespace: namespace.into(),
        };
        metrics.set_load(1);
        Ok(metrics)
    }

    /// As many replicas are needed.
    fn set_load(&self, load: u32) {
        let item = json!({"metricName": "queue", "timestamp": "2026-01-01T00:00:00Z", "value": load.to_string()});
        let list = json!({"apiVersion": API, "kind": "ExternalMetricValueList", "items": [item]});
        self.server.answer(
            &format!("/apis/{API}/namespaces/{}/queue", self.namespace),
            reply(&list),
        );
    }
}

fn reply(body: &Value) -> Reply {
    Reply::ok(body.to_string()).header("content-type", "application/json")
}

fn autoscaler(namespace: &str, min: u32, max: u32) -> Value {
    let mut autoscaler = object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        namespace,
        "web",
    );
    let at_once = json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}]});
    autoscaler["spec"] = json!({
        "minReplicas": min, "maxReplicas": max, "behavior": {"scaleUp": at_once, "scaleDown": at_once},
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "metrics": [{"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "1"}}}],
    });
    autoscaler
}

#[tokio::test]
async fn load_in_one_cluster_draws_room_from_the_others_and_scaling_goes_on_without_the_broker()
-> Result<()> {
    let fleet = fleet_of(&["a", "b", "c"]).await?;
    let mut metrics = Vec::new();
    for member in 0..3 {
        add_nodes(&fleet, member, 1, 32).await?;
        metrics.push(Metrics::serve(&fleet.agents[member].plane, &fleet.namespace).await?);
    }
    let mut web = sized(&fleet.namespace, "web", 1, "1");
    web["spec"]["replicas"] = Value::Null;
    let objects = [&web, &autoscaler(&fleet.namespace, 3, 15)];
    deliver_work(
        &fleet,
        &work_for_all(
            "web",
            &objects,
            json!({"placement": {"selector": {}, "divideReplicas": {}}}),
        ),
    )
    .await?;
    runs(&fleet, &web, &[1, 1, 1]).await?;

    fleet.broker.kill();
    metrics[0].set_load(50);
    metrics[1].set_load(3);
    runs(&fleet, &web, &[5, 3, 1]).await?;
    fleet.broker.restart().await?;
    runs(&fleet, &web, &[11, 3, 1]).await?;
    metrics[0].set_load(2);
    metrics[2].set_load(50);
    runs(&fleet, &web, &[2, 3, 10]).await
}

#[tokio::test]
async fn the_replicas_of_a_cluster_that_leaves_go_to_the_others_at_once() -> Result<()> {
    let fleet = Fleet::two().await?;
    let web = sized(&fleet.namespace, "web", 12, "1m");
    let objects = [&web, &autoscaler(&fleet.namespace, 2, 20)];
    deliver_work(
        &fleet,
        &work_for_all(
            "web",
            &objects,
            json!({"placement": {"selector": {}, "divideReplicas": {}}}),
        ),
    )
    .await?;
    runs(&fleet, &web, &[6, 6]).await?;
    fleet
        .cli(&["cluster", "taint", "us-1", "closed:NoExecute"])?
        .ok()
        .await?;
    runs(&fleet, &web, &[12, 0]).await?;
    let bounds = &fleet.plane().get(objects[1]).await?["spec"];
    ensure!(
        bounds["minReplicas"] == 2 && bounds["maxReplicas"] == 20,
        "{bounds}"
    );
    Ok(())
}
