//! Requests that the API server refuses, and how little follows from them.

use towline_tests::prelude::*;

use super::{Centre, HOME, binding, cluster, hub, resource};

async fn usable_join_tokens(client: &Client) -> Result<usize> {
    let tokens = client
        .tokens()
        .list_tokens(v1::ListTokensRequest::default())
        .await?
        .into_inner()
        .tokens;
    let is_usable = |token: &&v1::Token| {
        matches!(
            token.spec.as_ref().and_then(|spec| spec.kind.as_ref()),
            Some(v1::token_spec::Kind::Join(_))
        ) && token
            .status
            .as_ref()
            .is_some_and(|status| status.state == "Active")
    };
    Ok(tokens.iter().filter(is_usable).count())
}

#[tokio::test]
async fn an_import_secret_that_cannot_be_updated_piles_up_no_tokens() -> Result<()> {
    let (centre, broker) = tokio::try_join!(Centre::start(&["web"]), Broker::start())?;
    let plane = &centre.plane;
    let resources = centre.resources();
    let client = broker.client()?;
    centre.add_hub("main", &broker, json!({})).await?;
    plane.apply(&binding("default", &["web"])).await?;
    let eu = cluster("web", "eu-1");
    plane.apply(&eu).await?;
    resources.wait_for(&eu, "Joined", "AwaitingImport").await?;

    // A token that is due for renewal would do the same, but the lost ones would expire as fast as
    // it did.
    let frozen = json!({"immutable": true, "stringData": {"token": "stale"}});
    plane
        .patch(&object("v1", "Secret", "web", "eu-1-import"), frozen)
        .await?;
    plane
        .patch(&eu, json!({"spec": {"tokenTtl": "48h"}}))
        .await?;
    let message = resources
        .wait_for(&eu, "Accepted", "KubernetesFailed")
        .await?;
    assert!(message.contains("immutable"), "{message}");
    eventually("only the first token to be usable", async || {
        let usable = usable_join_tokens(&client).await?;
        ensure!(usable == 1, "{usable} are");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_hub_whose_secret_cannot_be_read_keeps_its_connection() -> Result<()> {
    let (centre, broker) = tokio::try_join!(Centre::start(&[]), Broker::start())?;
    let plane = &centre.plane;
    let resources = centre.resources();
    centre.add_hub("main", &broker, json!({})).await?;

    let role = plane
        .get(&object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "",
            &format!("{HOME}-hub"),
        ))
        .await?;
    let rules = role["rules"].as_array().into_iter().flatten();
    let others: Vec<_> = rules
        .filter(|rule| rule["resources"][0] != "secrets")
        .collect();
    plane.patch(&role, json!({"rules": others})).await?;
    plane
        .patch(&hub("main"), json!({"spec": {"maxClusters": 5}}))
        .await?;
    resources
        .wait_for(&hub("main"), "Ready", "KubernetesFailed")
        .await?;

    let web = resource("WorkspaceBinding", "", "web", json!({"hub": "main"}));
    plane.apply(&web).await?;
    resources.wait_for(&web, "Ready", "Placed").await?;

    plane.patch(&role, json!({"rules": role["rules"]})).await?;
    resources
        .wait_for(&hub("main"), "Ready", "Connected")
        .await
        .map(drop)
}
