//! Requests that the API server refuses, and how little follows from them.

use towline_tests::prelude::*;

use super::{Centre, binding, cluster};

async fn usable_join_tokens(client: &Client) -> Result<usize> {
    let tokens = client.tokens().list_tokens(v1::ListTokensRequest::default()).await?.into_inner().tokens;
    let is_usable = |token: &&v1::Token| {
        matches!(token.spec.as_ref().and_then(|spec| spec.kind.as_ref()), Some(v1::token_spec::Kind::Join(_)))
            && token.status.as_ref().is_some_and(|status| status.state == "Active")
    };
    Ok(tokens.iter().filter(is_usable).count())
}

#[tokio::test]
async fn an_import_secret_that_cannot_be_updated_piles_up_no_tokens() -> Result<()> {
    let (centre, broker) = tokio::try_join!(Centre::start(&["web"]), Broker::start())?;
    let (plane, resources, client) = (&centre.plane, centre.resources(), broker.client()?);
    centre.add_hub("main", &broker, json!({})).await?;
    plane.apply(&binding("default", &["web"])).await?;
    let eu = cluster("web", "eu-1");
    plane.apply(&eu).await?;
    resources.wait_for(&eu, "Joined", "AwaitingImport").await?;

    // A token that is due for renewal would do the same, but the lost ones would expire as fast as it did.
    let frozen = json!({"immutable": true, "stringData": {"token": "stale"}});
    plane.patch(&object("v1", "Secret", "web", "eu-1-import"), frozen).await?;
    plane.patch(&eu, json!({"spec": {"tokenTtl": "48h"}})).await?;
    let message = resources.wait_for(&eu, "Accepted", "KubernetesFailed").await?;
    assert!(message.contains("immutable"), "{message}");
    eventually("only the first token to be usable", async || {
        let usable = usable_join_tokens(&client).await?;
        ensure!(usable == 1, "{usable} are");
        Ok(())
    })
    .await
}
