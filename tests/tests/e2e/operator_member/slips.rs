//! A slip in an Agent resource, and what a pass over one costs the API server.

use towline_tests::prelude::*;

use super::{HOME, Site, agent_with};

const NAMESPACE: &str = "towline-system";

#[tokio::test]
async fn a_misspelt_field_installs_nothing() -> Result<()> {
    let site = Site::start().await?;
    site.plane
        .apply(&agent_with(
            "eu-1",
            json!({"joinTokenSecret": "eu-1-token", "clusterrole": "view"}),
        ))
        .await?;
    let message = site.wait_for("eu-1", "ReadyToApply", "InvalidSpec").await?;
    assert!(message.contains("clusterrole"), "{message}");

    site.edit(
        "eu-1",
        json!({"clusterrole": null, "proxy": {"secret": "proxy", "noproxy": "a"}}),
    )
    .await?;
    let message = site.wait_for("eu-1", "ReadyToApply", "InvalidSpec").await?;
    assert!(
        message.starts_with("spec.proxy: ") && message.contains("noproxy"),
        "{message}"
    );
    site.plane
        .absent(&object("apps/v1", "Deployment", NAMESPACE, "towline-agent"))
        .await
}

#[tokio::test]
async fn nodes_are_counted_only_for_a_default_and_not_on_every_pass() -> Result<()> {
    let site = Site::start().await?;
    let audit = site
        .plane
        .audit_of(&format!("system:serviceaccount:{HOME}:{HOME}"))?;
    let node_lists = || {
        audit
            .matching(|call| call.resource == "nodes")
            .map(|calls| calls.len())
    };
    site.plane
        .apply(&agent_with(
            "eu-1",
            json!({"joinTokenSecret": "eu-1-token", "replicas": 1}),
        ))
        .await?;
    site.wait_for("eu-1", "Applied", "Applied").await?;
    assert_eq!(node_lists()?, 0);

    for patience in ["10m", "20m", "30m"] {
        site.edit("eu-1", json!({"replicas": null, "giveUpAfter": patience}))
            .await?;
        site.wait_for("eu-1", "Applied", "Applied").await?;
    }
    // One of all nodes, and one of the control plane's.
    assert_eq!(node_lists()?, 2);
    Ok(())
}
