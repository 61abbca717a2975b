//! CRDs of each age and owner, and the fields that only the newer ones keep.

use std::sync::Arc;

use tokio::try_join;
use towline_tests::prelude::*;

use super::support::*;

const BETA: &str = "multicluster.x-k8s.io/v1beta1";

fn anything() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// An import from before the IP families, the traffic settings and the conditions.
fn early_import() -> Value {
    let text = json!({"type": "string"});
    let objects = json!({"type": "array", "items": anything()});
    let spec = json!({"type": text, "ports": objects, "ips": {"type": "array", "items": text}, "sessionAffinity": text});
    let fields = json!({
        "spec": {"type": "object", "properties": spec},
        "status": {"type": "object", "properties": {"clusters": objects}},
    });
    json!({"type": "object", "properties": fields})
}

/// Returns both CRDs, once the server has established them.
async fn install_crds(
    plane: &ControlPlane,
    manager: &str,
    version: &str,
    import: Value,
) -> Result<Vec<Value>> {
    let mut installed = Vec::new();
    for (kind, schema) in [("ServiceExport", anything()), ("ServiceImport", import)] {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.multicluster.x-k8s.io");
        let mut crd = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "",
            &name,
        );
        crd["spec"] = json!({
            "group": "multicluster.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
            }],
        });
        let apply =
            plane.kubectl(&["apply", "--server-side", "--field-manager", manager, "-f=-"])?;
        apply.stdin(crd.to_string()).ok().await?;
        plane
            .wait_for_field(&crd, "/status/conditions/1/reason", "InitialNamesAccepted")
            .await?;
        installed.push(plane.get(&crd).await?);
    }
    Ok(installed)
}

/// It looks at everything again each second, so a write that is pruned would show as a loop.
async fn join_restless(broker: &Broker, plane: &Arc<ControlPlane>) -> Result<Agent> {
    Agent::builder(broker, plane, "eu-1")
        .options(Options::new().args(["--resync", "1s"]))
        .join()
        .await
}

fn nearby_service() -> Value {
    let mut service = http_service("web");
    service["spec"]["internalTrafficPolicy"] = json!("Local");
    service["spec"]["trafficDistribution"] = json!("PreferClose");
    service
}

async fn wait_for_new_fields(plane: &ControlPlane, api_version: &str) -> Result<()> {
    let import = object(api_version, "ServiceImport", SHOP, "web");
    plane
        .wait_for_field(&import, "/spec/ipFamilies", json!(["IPv4"]))
        .await?;
    plane
        .wait_for_field(&import, "/spec/internalTrafficPolicy", "Local")
        .await?;
    plane
        .wait_for_field(&import, "/spec/trafficDistribution", "PreferClose")
        .await?;
    wait_for_condition(plane, &import, ["Ready", "True", "Ready"])
        .await
        .map(drop)
}

async fn wait_for_hints(plane: &ControlPlane, wanted: Value) -> Result<()> {
    eventually("the hints", async || {
        let slices = imported_slices(plane, "web").await?;
        let endpoint = &slices.first().context("there is no slice")?["endpoints"][0];
        ensure!(
            endpoint["zone"] == "north" && endpoint["hints"] == wanted,
            "{endpoint}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_earlier_agents_crds_are_upgraded_and_imports_follow_the_traffic_settings() -> Result<()>
{
    let ([plane], broker) = try_join!(planes(), Broker::start())?;
    install_crds(&plane, "towline", "v1alpha1", early_import()).await?;
    export(&plane, &nearby_service(), &["10.1.0.1"]).await?;
    let mut zoned = slice("web", "web", &["10.1.0.1"]);
    zoned["endpoints"][0]["zone"] = json!("north");
    plane.apply(&zoned).await?;

    let agent = join_restless(&broker, &plane).await?;
    wait_for_new_fields(&plane, BETA).await?;
    wait_for_new_fields(&plane, MCS).await?;
    wait_for_hints(&plane, json!({"forZones": [{"name": "north"}]})).await?;
    let service = derived(&plane, "web").await?;
    assert_eq!(service["spec"]["trafficDistribution"], "PreferClose");
    assert_eq!(service["spec"]["internalTrafficPolicy"], "Cluster");
    is_quiet_across_resyncs(&agent).await?;

    plane.apply(&http_service("web")).await?;
    let import = plane
        .wait_for_field(&import_of("web"), "/spec/internalTrafficPolicy", "Cluster")
        .await?;
    assert!(import["spec"]["trafficDistribution"].is_null(), "{import}");
    wait_for_hints(&plane, Value::Null).await?;
    let later = derived(&plane, "web").await?;
    assert!(
        uid(&later) == uid(&service) && later["spec"]["trafficDistribution"].is_null(),
        "{later}"
    );
    Ok(())
}

#[tokio::test]
async fn anothers_early_crds_are_left_alone_and_cause_no_writes_until_their_owner_upgrades_them()
-> Result<()> {
    let ([plane], broker) = try_join!(planes(), Broker::start())?;
    let crds = install_crds(&plane, "installer", "v1alpha1", early_import()).await?;
    let agent = join_restless(&broker, &plane).await?;
    export(&plane, &nearby_service(), &["10.1.0.1"]).await?;
    plane
        .wait_for_field(&import_of("web"), "/status/clusters/0/cluster", "eu-1")
        .await?;
    is_quiet_across_resyncs(&agent).await?;
    for crd in &crds {
        plane.untouched(crd).await?;
    }

    install_crds(&plane, "installer", "v1alpha1", anything()).await?;
    wait_for_new_fields(&plane, MCS).await
}

#[tokio::test]
async fn a_member_that_serves_only_v1beta1_exports_and_imports() -> Result<()> {
    let ([plane], broker) = try_join!(planes(), Broker::start())?;
    install_crds(&plane, "installer", "v1beta1", anything()).await?;
    let _agent = join(&broker, &plane, "eu-1").await?;
    plane.apply(&nearby_service()).await?;
    let request = create(&plane, &object(BETA, "ServiceExport", SHOP, "web")).await?;
    wait_for_condition(&plane, &request, ["Ready", "True", "Exported"]).await?;
    wait_for_new_fields(&plane, BETA).await
}
