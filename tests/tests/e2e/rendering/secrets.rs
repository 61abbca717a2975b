//! A cluster's secrets reach that cluster, and no reader.

use base64::{Engine, engine::general_purpose::STANDARD};
use towline_tests::prelude::*;

use crate::support::{
    clusters::set_secret,
    works::{apply_work, deliver_work, template},
};

#[tokio::test]
async fn a_clusters_secret_reaches_it_alone_and_shows_nowhere() -> Result<()> {
    let fleet = Fleet::two().await?;
    let ns = &fleet.namespace;
    let values = [noise(24), noise(24)];
    let login = secret(ns, "login", "${cluster.secrets.key}");
    let settings = config_map(ns, "url", "db://${cluster.secrets.key}");
    for (agent, value) in fleet.agents.iter().zip(&values) {
        set_secret(&fleet, &agent.cluster, Some(value)).await?;
    }
    let rules =
        json!({"rules": [{"match": {"kind": "ConfigMap"}, "feedback": {"url": "$.data.value"}}]});
    deliver_work(
        &fleet,
        &template("shop", &[&login, &settings], rules.clone()),
    )
    .await?;
    for (agent, value) in fleet.agents.iter().zip(&values) {
        assert_eq!(
            agent.plane.get(&login).await?["data"]["password"],
            STANDARD.encode(value)
        );
        assert_eq!(
            agent.plane.get(&settings).await?["data"]["value"],
            format!("db://{value}")
        );
    }
    let mut seen = fleet
        .cli(&["render", "shop", "--cluster", "eu-1"])?
        .ok()
        .await?;
    assert!(seen.contains("db://<redacted by towline>"), "{seen}");
    let again = fleet
        .cli(&["apply", "copy", "-f", "-", "--all"])?
        .stdin(seen.clone());
    again.exits(1).await?.complains_of(&["redaction"])?;
    seen += &fleet
        .cli(&["status", "shop", "--cluster", "eu-1", "-o", "json"])?
        .ok()
        .await?;

    // The API server quotes a label that it refuses.
    let mut refused = settings.clone();
    refused["metadata"]["labels"] = json!({"bad": "${cluster.secrets.key}!"});
    apply_work(&fleet.broker, &template("shop", &[&login, &refused], rules)).await?;
    assert_eq!(
        fleet
            .client
            .wait_for_assignment("shop", "eu-1", "Failed", None)
            .await?
            .reason,
        "Invalid"
    );
    for args in [
        &["status", "shop", "--cluster", "eu-1", "-o", "json"][..],
        &["get", "work", "shop", "-o", "yaml"],
        &["get", "clusters", "-o", "yaml"],
        &["events"],
    ] {
        seen += &fleet.cli(args)?.ok().await?;
    }
    seen.extend([
        fleet.broker.logs(),
        fleet.agents[0].logs(),
        fleet.agents[1].logs(),
    ]);
    assert!(
        values
            .iter()
            .all(|value| !seen.contains(value) && !seen.contains(&STANDARD.encode(value))),
        "{seen}"
    );
    Ok(())
}

#[tokio::test]
async fn a_viewer_gets_secrets_redacted_in_overrides_too_and_cannot_hand_them_back() -> Result<()> {
    let fleet = Fleet::one().await?;
    let ns = &fleet.namespace;
    let plain = noise(24);
    let patched = noise(24);
    let overrides =
        json!([{"clusters": ["eu-1"], "mergePatch": {"stringData": {"extra": patched}}}]);
    apply_work(
        &fleet.broker,
        &template(
            "shop",
            &[&secret(ns, "login", &plain)],
            json!({"overrides": overrides}),
        ),
    )
    .await?;
    let viewer = fleet.client.access_token("default", "viewer").await?;

    let render = ["render", "shop", "--cluster", "eu-1"];
    let get = ["get", "work", "shop", "-o", "json"];
    for args in [&render[..], &get] {
        let whole = fleet.cli(args)?.ok().await?;
        let redacted = fleet.broker.cli_as(&viewer, args)?.ok().await?;
        assert!(
            whole.contains(&plain) && whole.contains(&patched),
            "{whole}"
        );
        assert!(
            redacted.contains("extra")
                && !redacted.contains(&plain)
                && !redacted.contains(&patched),
            "{redacted}"
        );
    }
    let mut copy = fleet.broker.cli_as(&viewer, &get)?.json().await?;
    copy["spec"]["manifests"] = json!([secret(ns, "login", &plain)]);
    let again = fleet.cli(&["apply", "-f", "-"])?.stdin(copy.to_string());
    again
        .exits(1)
        .await?
        .complains_of(&["spec.overrides[0].mergePatch", "redaction"])
}
