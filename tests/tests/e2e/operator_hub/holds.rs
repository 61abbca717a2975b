//! Windows and checks in resources, and holds and `Degraded` in their status.

use towline_tests::prelude::*;

use super::{Centre, binding, resource, work_resource};
use crate::support::estate::{Estate, WORK};

/// Closed but for one second in four years.
fn rare_window() -> Value {
    json!({"cron": "0 2 29 2 *", "duration": "1s", "timeZone": "Europe/London"})
}

/// With the namespace `web` bound to the broker's default workspace.
async fn centre_for(broker: &Broker) -> Result<Centre> {
    let centre = Centre::start(&["web"]).await?;
    centre.add_hub("main", broker, json!({})).await?;
    centre.plane.apply(&binding("default", &["web"])).await?;
    Ok(centre)
}

#[tokio::test]
async fn a_registered_clusters_windows_reach_the_broker_and_leave_its_vars_alone() -> Result<()> {
    let broker = Broker::start().await?;
    let centre = centre_for(&broker).await?;
    let resources = centre.resources();
    let shop = |spec: Value| resource("RegisteredCluster", "web", "shop", spec);
    let windowed = shop(json!({"windows": [rare_window()]}));
    centre.plane.apply(&windowed).await?;
    let message = resources.wait_for(&windowed, "Held", "Window").await?;
    assert!(message.contains("closed window"), "{message}");
    let live = centre.plane.get(&windowed).await?;
    assert!(
        text(&live["status"]["holds"][0]["endTime"]).contains("-02-29T02:00"),
        "{live}"
    );

    let set = broker.cli(&["cluster", "set", "shop", "--var", "town=Leeds"])?;
    set.ok().await?;
    for (field, named) in [
        ("timeZone", "windows[0].timeZone"),
        ("zone", "spec.windows[0]"),
    ] {
        let mut window = rare_window();
        window[field] = "Europe/Leeds".into();
        centre
            .plane
            .apply(&shop(json!({"windows": [window]})))
            .await?;
        let message = resources.wait_for(&windowed, "Accepted", "Invalid").await?;
        assert!(message.contains(named), "{message}");
    }
    centre
        .plane
        .apply(&shop(json!({"labels": {"ring": "a"}})))
        .await?;
    resources.wait_for(&windowed, "Held", "Window").await?;
    centre
        .plane
        .apply(&shop(json!({"windows": [], "headroom": {"cpu": "64"}})))
        .await?;
    resources.wait_until(&windowed, "Held", "False").await?;
    let stored = broker
        .cli(&["get", "clusters", "-o", "json"])?
        .json()
        .await?;
    assert_eq!(
        stored["items"][0]["spec"],
        json!({"vars": {"town": "Leeds"}, "headroom": {"cpu": "64"}})
    );
    Ok(())
}

#[tokio::test]
async fn a_work_resource_takes_checks_and_shows_a_freeze_and_a_degraded_cluster() -> Result<()> {
    let estate = Estate::of(&[("a", "")]).await?;
    let centre = centre_for(&estate.broker).await?;
    let resources = centre.resources();
    let till = |version: &str, rollout: Value| {
        let manifests = [config_map("till", "version", version)];
        let spec =
            json!({"placement": {"selector": {}}, "manifests": manifests, "rollout": rollout});
        work_resource("web", WORK, spec)
    };
    let work = till("v1", json!({}));
    centre.plane.apply(&work).await?;
    resources.wait_for(&work, "Ready", "Healthy").await?;
    resources.wait_until(&work, "Held", "False").await?;

    estate["a"].turn("Progressing");
    let plane = &centre.plane;
    plane
        .wait_for_field(&work, "/status/state", "Degraded")
        .await?;
    assert_eq!(plane.get(&work).await?["status"]["clusters"]["degraded"], 1);
    let ready = resources.condition(&work, "Ready").await?;
    assert!(
        ready["status"] == "False" && text(&ready["message"]).contains("a is Degraded"),
        "{ready}"
    );

    let freeze = v1::SetFreezeRequest {
        scope: Some(v1::FreezeScope {
            all: true,
            ..Default::default()
        }),
        reason: "payments are down".into(),
        ..Default::default()
    };
    let mut holds = v1::hold_service_client::HoldServiceClient::new(estate.client.transport());
    holds.set_freeze(freeze).await?;
    let message = resources.wait_for(&work, "Held", "Freeze").await?;
    assert!(message.contains("payments are down"), "{message}");

    let query = json!({"service": "monitoring/prometheus:9090", "query": "vector(0)"});
    let check = json!({"name": "errors", "prometheus": query, "max": 0.5});
    let stage = json!({"name": "all", "soak": "10m", "checks": [check]});
    plane
        .apply(&till("v2", json!({"windows": "Ignore", "stages": [stage]})))
        .await?;
    resources.wait_until(&work, "Accepted", "True").await?;
    let stored = estate.cli("get works -o json")?.json().await?;
    let rollout = &stored["items"][0]["spec"]["rollout"];
    assert_eq!(rollout["windows"], "Ignore");
    assert_eq!(rollout["stages"][0]["checks"], json!([check]));
    Ok(())
}
