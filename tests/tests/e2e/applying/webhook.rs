//! An admission webhook that is down holds up only the object that it guards.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use towline_tests::{Authority, Identity, Port, prelude::*};

use super::support::webhook;
use crate::support::works::wait_for_verdict;

async fn allow(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let response = json!({"uid": review["request"]["uid"], "allowed": true});
    let answer = json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
    Ok(Response::builder().header("content-type", "application/json").body(answer.to_string().into())?)
}

/// Admits everything until it is dropped. It returns only with an error.
async fn serve(address: SocketAddr, identity: Identity) -> Result<()> {
    let (tls, listener) = (identity.acceptor(&[])?, TcpListener::bind(address).await?);
    let mut connections = JoinSet::new();
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        connections.spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service_fn(allow)).await?)
        });
    }
}

#[tokio::test]
async fn a_webhook_that_is_down_stops_one_object_until_it_returns() -> Result<()> {
    let fleet = Fleet::one().await?;
    let (plane, ns) = (fleet.plane(), &fleet.namespace);
    let (port, authority) = (Port::reserve()?, Authority::new("webhook")?);
    let mut hook = webhook(ns);
    hook["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"guarded": "yes"}});
    hook["webhooks"][0]["clientConfig"] =
        json!({"url": format!("https://{port}/"), "caBundle": BASE64_STANDARD.encode(authority.pem())});
    plane.apply(&hook).await?;
    let (mut guarded, free) = (config_map(ns, "guarded", "1"), config_map(ns, "unguarded", "1"));
    guarded["metadata"]["labels"] = json!({"guarded": "yes"});
    eventually("the webhook to count", async || {
        let answer = plane.post(&format!("/api/v1/namespaces/{ns}/configmaps?dryRun=All"), &guarded).await;
        ensure!(answer.is_err_and(|error| error.to_string().contains("guard.example.test")), "it was admitted");
        Ok(())
    })
    .await?;

    fleet.apply("app", &[&guarded, &free]).await?;
    let status = wait_for_verdict(&fleet, "app", &guarded, "Progressing", "WebhookFailed").await?;
    assert!(status.message.contains("guard.example.test"), "{status:?}");
    fleet.plane().wait_for_field(&free, "/data/value", "1").await?;
    fleet.deliver("other", &[config_map(ns, "other", "1")]).await?;
    fleet.client.work_is("app", "Progressing").await?;

    let recovery = within(secs(30), "the recovery", async || fleet.client.work_is("app", "Healthy").await);
    tokio::select! {
        ended = serve(port.address(), authority.server()?) => ended?,
        status = recovery => assert_eq!(status?.revision, 1),
    }
    plane.get(&guarded).await?;
    plane.delete(&hook).await
}
