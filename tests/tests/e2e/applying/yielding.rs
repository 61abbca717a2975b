//! The agent shares an object with the API server and with other controllers, with no rule written.

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::time::timeout;
use towline_tests::{Authority, Watch, prelude::*};

use super::support::webhook;
use crate::support::{
    agent::{at_rest, stays_quiet},
    barriers::edit_reconciled,
    member::edit_as,
    works::{deliver_with, report_on},
};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn web(fleet: &Fleet, image: &str, replicas: Option<u32>) -> Value {
    let mut web = deployment(&fleet.namespace, "web", image);
    web["spec"]["replicas"] = replicas.into();
    if let Some(spec) = web["spec"].as_object_mut() {
        spec.retain(|_, value| !value.is_null());
    }
    web
}

/// Requires five replicas in every version of the Deployment up to its present one.
async fn always_five(fleet: &Fleet, mut watch: Watch) -> Result<()> {
    let present = fleet.plane().get(&web(fleet, "", None)).await?;
    loop {
        let (_, seen) = timeout(WAIT_TIMEOUT, watch.next()).await??;
        ensure!(
            seen["spec"]["replicas"] == 5,
            "it had {} replicas",
            seen["spec"]["replicas"]
        );
        if seen["metadata"]["resourceVersion"] == present["metadata"]["resourceVersion"] {
            return Ok(());
        }
    }
}

#[tokio::test]
async fn an_autoscalers_count_outlives_a_new_image_and_a_restart() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut scaler = object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        &fleet.namespace,
        "web",
    );
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    scaler["spec"] = json!({"scaleTargetRef": target, "minReplicas": 5, "maxReplicas": 8});
    fleet
        .deliver("app", &[&web(&fleet, "web:1", Some(2)), &scaler])
        .await?;
    fleet
        .plane()
        .wait_for_field(&web(&fleet, "", None), "/status/availableReplicas", 5)
        .await?;
    let (_, watch) = fleet
        .plane()
        .watch("apps/v1", "Deployment", &fleet.namespace)
        .await?;
    at_rest(&fleet).await?;

    fleet
        .deliver("app", &[&web(&fleet, "web:2", Some(2)), &scaler])
        .await?;
    fleet.agent().restart()?;
    fleet
        .deliver("app", &[&web(&fleet, "web:3", Some(2)), &scaler])
        .await?;
    fleet
        .plane()
        .wait_for_field(&web(&fleet, "", None), IMAGE, "web:3")
        .await?;
    always_five(&fleet, watch).await
}

async fn hand_over_replicas(replicas: Option<u32>, spec: Value) -> Result<()> {
    let fleet = Fleet::one().await?;
    fleet
        .deliver("app", &[web(&fleet, "web:1", Some(5))])
        .await?;
    let (_, watch) = fleet
        .plane()
        .watch("apps/v1", "Deployment", &fleet.namespace)
        .await?;
    for image in ["web:1", "web:2"] {
        deliver_with(&fleet, "app", &[web(&fleet, image, replicas)], spec.clone()).await?;
    }
    always_five(&fleet, watch).await
}

#[tokio::test]
async fn dropping_replicas_from_the_manifest_never_scales_down() -> Result<()> {
    hand_over_replicas(None, json!({})).await
}

#[tokio::test]
async fn starting_to_ignore_replicas_never_scales_down() -> Result<()> {
    let rule = json!({"match": {"kind": "Deployment"}, "ignoreFields": ["/spec/replicas"]});
    hand_over_replicas(Some(1), json!({"rules": [rule]})).await
}

#[tokio::test]
async fn scaling_by_hand_is_repaired() -> Result<()> {
    let fleet = Fleet::one().await?;
    let web = web(&fleet, "web:1", Some(2));
    fleet.deliver("app", &[&web]).await?;
    // This goes through the scale subresource, as an autoscaler does.
    fleet
        .plane()
        .kubectl(&[
            "-n",
            &fleet.namespace,
            "scale",
            "deployment/web",
            "--replicas=4",
        ])?
        .ok()
        .await?;
    fleet
        .plane()
        .wait_for_field(&web, "/spec/replicas", 2)
        .await?;
    fleet
        .plane()
        .patch(&web, json!({"spec": {"replicas": 0}}))
        .await?;
    fleet
        .plane()
        .wait_for_field(&web, "/spec/replicas", 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn values_that_the_server_rewrites_are_not_drift() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let mut web = deployment(ns, "web", "web:1");
    web["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    web["spec"]["template"]["spec"] = json!({
        "hostNetwork": false,
        "nodeSelector": {},
        "containers": [{
            "name": "main",
            "image": "web:1",
            "env": [],
            "ports": [{"containerPort": 8080}],
            "resources": {"requests": {"cpu": 0.25}, "limits": {"cpu": "1000m", "memory": "3072Mi"}},
        }],
    });
    let mut secret = object("v1", "Secret", ns, "login");
    secret["stringData"] = json!({"user": "ours"});
    let mut front = service(ns, "front", "NodePort");
    front["spec"]["clusterIP"] = "".into();
    let bundle = [&web, &secret, &front];

    deliver_with(
        &fleet,
        "app",
        &bundle,
        json!({"policy": {"drift": "Report"}}),
    )
    .await?;
    for object in bundle {
        assert_eq!(report_on(&fleet, "app", object).await?.drift, []);
    }
    fleet.deliver("app", &bundle).await?;
    let audit = fleet.agent().audit()?;
    // Somebody else's annotation makes the agent look at each again.
    for object in bundle {
        fleet
            .plane()
            .patch(
                object,
                json!({"metadata": {"annotations": {"example.test/seen": "yes"}}}),
            )
            .await?;
        edit_reconciled(&fleet, "app", object).await?;
    }
    stays_quiet(&fleet, &audit).await?;

    let container = json!({"name": "main", "resources": {"limits": {"cpu": "1100m"}}});
    edit_as(
        &fleet,
        "editor",
        &web,
        json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
    )
    .await?;
    fleet
        .plane()
        .wait_for_field(
            &web,
            "/spec/template/spec/containers/0/resources/limits/cpu",
            "1",
        )
        .await?;
    edit_as(
        &fleet,
        "editor",
        &secret,
        json!({"stringData": {"user": "edited"}}),
    )
    .await?;
    fleet
        .plane()
        .wait_for_field(&secret, "/data/user", BASE64_STANDARD.encode("ours"))
        .await
        .map(drop)
}

#[tokio::test]
async fn an_injected_ca_bundle_stays_whether_the_manifest_has_none_or_a_placeholder() -> Result<()>
{
    let fleet = Fleet::one().await?;
    let mut hooks = [(); 3].map(|()| webhook(&unique("unused")));
    hooks[1]["webhooks"][0]["clientConfig"]["caBundle"] = "".into();
    hooks[2]["webhooks"][0]["clientConfig"]["caBundle"] = BASE64_STANDARD.encode("\n").into();
    fleet.deliver("app", &hooks).await?;

    let audit = fleet.agent().audit()?;
    let bundle = BASE64_STANDARD.encode(Authority::new("injected")?.pem());
    let injection =
        json!({"webhooks": [{"name": "guard.example.test", "clientConfig": {"caBundle": bundle}}]});
    for hook in &mut hooks {
        edit_as(&fleet, "cainjector", hook, injection.clone()).await?;
        edit_reconciled(&fleet, "app", hook).await?;
        hook["webhooks"][0]["timeoutSeconds"] = 3.into();
    }
    stays_quiet(&fleet, &audit).await?;

    fleet.deliver("app", &hooks).await?;
    for hook in &hooks {
        let live = &fleet.plane().get(hook).await?["webhooks"][0];
        assert!(
            live["timeoutSeconds"] == 3 && live["clientConfig"]["caBundle"] == bundle,
            "{live}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_aggregated_cluster_role_keeps_the_rules_that_it_gathered() -> Result<()> {
    let fleet = Fleet::one().await?;
    let role = |prefix| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "",
            &unique(prefix),
        )
    };
    let mut whole = role("whole");
    let mut part = role("part");
    let labels = json!({"example.test/into": fleet.namespace});
    whole["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": labels}]});
    whole["rules"] = json!([]);
    part["metadata"]["labels"] = labels;
    part["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    fleet.deliver("app", &[&whole, &part]).await?;
    fleet
        .plane()
        .wait_for_field(&whole, "/rules", part["rules"].clone())
        .await?;
    at_rest(&fleet).await?;

    whole["metadata"]["labels"] = json!({"release": "2"});
    fleet.deliver("app", &[&whole, &part]).await?;
    fleet
        .plane()
        .wait_for_field(&whole, "/rules", part["rules"].clone())
        .await?;
    at_rest(&fleet).await
}

#[tokio::test]
async fn an_injected_sidecar_outlives_a_new_image_and_a_repair() -> Result<()> {
    let fleet = Fleet::one().await?;
    let live = web(&fleet, "web:1", Some(1));
    fleet.deliver("app", &[&live]).await?;
    let container = |name, image| json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}}});
    let audit = fleet.agent().audit()?;
    edit_as(
        &fleet,
        "mesh-injector",
        &live,
        container("proxy", "proxy:1"),
    )
    .await?;
    edit_reconciled(&fleet, "app", &live).await?;
    stays_quiet(&fleet, &audit).await?;

    fleet
        .deliver("app", &[web(&fleet, "web:2", Some(1))])
        .await?;
    edit_as(&fleet, "editor", &live, container("main", "web:edited")).await?;
    eventually("both containers to be right", async || {
        let live = fleet.plane().get(&live).await?;
        let containers = live["spec"]["template"]["spec"]["containers"]
            .as_array()
            .context("no containers")?;
        let mut images: Vec<_> = containers
            .iter()
            .map(|container| text(&container["image"]))
            .collect();
        images.sort_unstable();
        ensure!(images == ["proxy:1", "web:2"], "{images:?}");
        Ok(())
    })
    .await
}
