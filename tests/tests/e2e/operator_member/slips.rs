//! A slip in an Agent resource, and what a pass over one costs the API server.

use towline_tests::prelude::*;

use super::{Site, agent_with};

const NAMESPACE: &str = "towline-system";

#[tokio::test]
async fn a_misspelt_field_installs_nothing() -> Result<()> {
    let site = Site::start(NAMESPACE, &[]).await?;
    site.put_token("eu-1").await?;
    site.plane.apply(&agent_with("eu-1", json!({"joinTokenSecret": "eu-1-token", "clusterrole": "view"}))).await?;
    let message = site.wait_for("eu-1", "ReadyToApply", "InvalidSpec").await?;
    assert!(message.contains("clusterrole"), "{message}");

    site.edit("eu-1", json!({"clusterrole": null, "proxy": {"secret": "proxy", "noproxy": "a"}})).await?;
    let message = site.wait_for("eu-1", "ReadyToApply", "InvalidSpec").await?;
    assert!(message.starts_with("spec.proxy: ") && message.contains("noproxy"), "{message}");
    site.plane.absent(&object("apps/v1", "Deployment", NAMESPACE, "towline-agent")).await
}
