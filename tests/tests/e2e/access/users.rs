//! What a user's token shows and does: redaction, revocation, expiry, and fields that the broker
//! does not know.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::{Message, encoding::bytes::encode as append_field};
use tonic::Code;
use towline_tests::{prelude::*, refused};

use super::some_work;
use crate::support::output::end_of;

#[tokio::test]
async fn a_viewer_reads_secrets_redacted_and_the_redaction_cannot_be_applied() -> Result<()> {
    let broker = Broker::start().await?;
    let admin = broker.client()?;
    let marker = "marker-of-a-secret";
    let encoded = BASE64_STANDARD.encode(marker);
    let mut secret = object("v1", "Secret", "shop", "keys");
    (secret["data"], secret["stringData"]) = (json!({"first": encoded}), json!({"second": marker}));
    admin
        .apply(work(
            "app",
            &["eu-1"],
            &[secret, config_map("shop", "settings", "in-plain-sight")],
        ))
        .await?;
    let token = async |role| {
        broker
            .cli(&["token", "create", "--role", role, "--user", "reader"])?
            .ok()
            .await
    };
    let viewer = token("viewer").await?;
    let editor = token("editor").await?;

    let get = ["get", "work", "app", "-o", "yaml"];
    let redacted = broker.cli_as(&viewer, &get)?.ok().await?;
    let whole = broker.cli_as(&editor, &get)?.ok().await?;
    assert!(
        !redacted.contains(marker) && !redacted.contains(&encoded),
        "{redacted}"
    );
    assert!(
        ["redacted", "first", "in-plain-sight"]
            .iter()
            .all(|word| redacted.contains(word)),
        "{redacted}"
    );
    assert!(whole.contains(&encoded), "{whole}");

    let apply = ["apply", "-f", "-"];
    broker
        .cli_as(&editor, &apply)?
        .stdin(redacted)
        .exits(1)
        .await?
        .complains_of(&["redaction"])?;
    broker
        .cli_as(&viewer, &apply)?
        .stdin(whole.clone())
        .exits(1)
        .await?
        .complains_of(&["editor"])?;
    assert!(
        broker
            .cli_as(&editor, &apply)?
            .stdin(whole)
            .ok()
            .await?
            .contains("unchanged")
    );
    assert_eq!(admin.work_status("app").await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn a_wrong_access_token_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let other = Broker::start().await?;
    let stranger = broker.client_as(Some(&other.admin_token()?), None)?;
    refused(
        stranger.apply(some_work("app")).await,
        Code::Unauthenticated,
        &["token", "from another broker"],
    )?;
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn revoking_a_token_ends_the_watches_that_it_opened() -> Result<()> {
    let broker = Broker::start().await?;
    let admin = broker.client()?;
    let token = broker.client()?.access_token("", "viewer").await?;
    admin.apply(some_work("app")).await?;
    let viewer = broker.client_as(Some(&token), None)?;
    let mut watches = Vec::new();
    for method in [
        "WorkService/WatchWorks",
        "ClusterService/WatchClusters",
        "EventService/WatchEvents",
    ] {
        watches.push(viewer.call(method, vec![]).await?);
    }
    let mut command = broker
        .cli_as(&token, &["get", "works", "--watch"])?
        .spawn()?;
    command.wait_for("app").await?;

    broker.revoke(&token).await?;
    for mut watch in watches {
        refused(
            end_of(&mut watch).await,
            Code::Unauthenticated,
            &["revoked"],
        )?;
    }
    refused(
        viewer.work_names().await,
        Code::Unauthenticated,
        &["revoked"],
    )?;
    let output = command.wait().await?;
    assert_eq!(output.code, Some(1), "{output}");
    output.complains_of(&["revoked"])
}

#[tokio::test]
async fn a_call_whose_body_comes_after_the_revocation_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    let token = broker.client()?.access_token("", "viewer").await?;
    let viewer = broker.client_as(Some(&token), None)?;
    let (release, released) = tokio::sync::oneshot::channel();
    let call = viewer.call_slowly("WorkService/ListWorks", async {
        released.await.unwrap_or_default()
    });
    let revoke = async {
        // It follows the slow call's headers on the same connection.
        viewer.work_names().await?;
        broker.revoke(&token).await?;
        release
            .send(Vec::new())
            .ok()
            .context("the call has ended early")
    };
    let (outcome, revoked) = tokio::join!(biased; call, revoke);
    revoked?;
    refused(outcome, Code::Unauthenticated, &["has been revoked"])
}

#[tokio::test]
async fn a_watch_ends_when_its_token_expires() -> Result<()> {
    let broker = Broker::start().await?;
    // On a busy machine a token may expire before its first use.
    let (viewer, mut watch) = eventually("a watch with a brief token", async || {
        let grant = Some(v1::AccessGrant {
            user: "reader".into(),
            role: "viewer".into(),
        });
        let request = v1::CreateAccessTokenRequest {
            grant,
            ttl: "4s".into(),
            ..Default::default()
        };
        let token = broker
            .client()?
            .tokens()
            .create_access_token(request)
            .await?
            .into_inner()
            .secret;
        let viewer = broker.client_as(Some(&token), None)?;
        let watch = viewer.call("WorkService/WatchWorks", vec![]).await?;
        Ok((viewer, watch))
    })
    .await?;
    refused(
        end_of(&mut watch).await,
        Code::Unauthenticated,
        &["expired"],
    )?;
    refused(
        viewer.work_names().await,
        Code::Unauthenticated,
        &["expired"],
    )
}

#[tokio::test]
async fn a_write_with_a_field_from_a_later_release_is_refused_and_changes_nothing() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let field = |number, content: Vec<u8>| {
        let mut encoded = Vec::new();
        append_field(number, &content, &mut encoded);
        encoded
    };
    let known = v1::ApplyWorkRequest {
        work: Some(some_work("app")),
        ..Default::default()
    }
    .encode_to_vec();
    let unknown = field(999, b"careful".to_vec());
    // A message that comes twice is merged, so this lands in work.spec.policy.
    let nested = field(1, field(2, field(5, unknown.clone())));
    for (extra, place) in [(unknown, "ApplyWorkRequest"), (nested, "Policy")] {
        let outcome = client
            .call("WorkService/ApplyWork", [known.clone(), extra].concat())
            .await;
        refused(outcome, Code::InvalidArgument, &["999", place])?;
    }
    assert!(client.work_names().await?.is_empty());

    client.call("WorkService/ApplyWork", known).await?;
    assert_eq!(client.work_names().await?, ["app"]);
    Ok(())
}
