//! Writes that an admission webhook fails hold up only the object that it guards, and are made
//! again.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use towline_tests::{Authority, Identity, Port, prelude::*};

use super::support::webhook;
use crate::support::{agent::restart_writes_nothing, works::wait_for_verdict};

/// Says whether the request of an AdmissionReview is refused as a conflict.
type Judge = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

async fn review(request: Request<Incoming>, conflicts: Judge) -> Result<Response<Full<Bytes>>> {
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let mut response = json!({"uid": review["request"]["uid"], "allowed": true});
    if conflicts(&review["request"]) {
        response["allowed"] = false.into();
        response["status"] =
            json!({"code": 409, "reason": "Conflict", "message": "the object has been modified"});
    }
    let answer =
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(answer.to_string().into())?)
}

/// Answers until it is dropped. It returns only with an error.
async fn serve(address: SocketAddr, identity: Identity, conflicts: Judge) -> Result<()> {
    let tls = identity.acceptor(&[])?;
    let listener = TcpListener::bind(address).await?;
    let mut connections = JoinSet::new();
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        let conflicts = conflicts.clone();
        let service = service_fn(move |request| review(request, conflicts.clone()));
        connections.spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(
                http1::Builder::new()
                    .serve_connection(stream, service)
                    .await?,
            )
        });
    }
}

#[tokio::test]
async fn a_webhook_that_is_down_stops_one_object_until_it_returns() -> Result<()> {
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let port = Port::reserve()?;
    let authority = Authority::new("webhook")?;
    let mut hook = webhook(ns);
    hook["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"guarded": "yes"}});
    hook["webhooks"][0]["clientConfig"] = json!({"url": format!("https://{port}/"), "caBundle": BASE64_STANDARD.encode(authority.pem())});
    plane.apply(&hook).await?;
    let mut guarded = config_map(ns, "guarded", "1");
    let free = config_map(ns, "unguarded", "1");
    guarded["metadata"]["labels"] = json!({"guarded": "yes"});
    eventually("the webhook to count", async || {
        let answer = plane
            .post(
                &format!("/api/v1/namespaces/{ns}/configmaps?dryRun=All"),
                &guarded,
            )
            .await;
        ensure!(
            answer.is_err_and(|error| error.to_string().contains("guard.example.test")),
            "it was admitted"
        );
        Ok(())
    })
    .await?;

    fleet.apply("app", &[&guarded, &free]).await?;
    let status = wait_for_verdict(&fleet, "app", &guarded, "Progressing", "WebhookFailed").await?;
    assert!(status.message.contains("guard.example.test"), "{status:?}");
    fleet
        .plane()
        .wait_for_field(&free, "/data/value", "1")
        .await?;
    fleet
        .deliver("other", &[config_map(ns, "other", "1")])
        .await?;
    fleet.client.work_is("app", "Progressing").await?;

    let recovery = within(secs(30), "the recovery", async || {
        fleet.client.work_is("app", "Healthy").await
    });
    tokio::select! {
        ended = serve(port.address(), authority.server()?, Arc::new(|_| false)) => ended?,
        status = recovery => assert_eq!(status?.revision, 1),
    }
    plane.get(&guarded).await?;
    plane.delete(&hook).await
}

/// A controller that writes the status several times in a row does the same to the second write of
/// a change.
#[tokio::test]
async fn a_change_whose_second_write_keeps_conflicting_is_finished_before_it_is_healthy()
-> Result<()> {
    const CONFLICTS: u32 = 6;
    let fleet = Fleet::one().await?;
    let plane = fleet.plane();
    let ns = &fleet.namespace;
    let port = Port::reserve()?;
    let authority = Authority::new("webhook")?;
    let mut web = deployment(ns, "web", "web:1");
    web["spec"]["replicas"] = 0.into();
    fleet.deliver("app", &[&web]).await?;

    let mut hook = webhook(ns);
    hook["webhooks"][0]["rules"] = json!([{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}]);
    hook["webhooks"][0]["clientConfig"] = json!({"url": format!("https://{port}/"), "caBundle": BASE64_STANDARD.encode(authority.pem())});
    plane.apply(&hook).await?;
    let probe = format!("{}?dryRun=All", plane.path(&web).await?);
    eventually("the webhook to count", async || {
        let answer = plane
            .call(
                http::Method::PATCH,
                &probe,
                "application/merge-patch+json",
                Some(&json!({})),
            )
            .await;
        ensure!(
            answer.is_err_and(|error| error.to_string().contains("guard.example.test")),
            "it was admitted"
        );
        Ok(())
    })
    .await?;

    let second_writes = Arc::new(AtomicU32::new(0));
    let counter = second_writes.clone();
    let agent = fleet.agent().user.clone();
    let conflicts: Judge = Arc::new(move |request| {
        let is_second = request["object"]["spec"] == request["oldObject"]["spec"];
        request["userInfo"]["username"] == agent
            && is_second
            && counter.fetch_add(1, Ordering::Relaxed) < CONFLICTS
    });
    // No apply can express the repeated variable. The server drops the zero, so only the record
    // shows it to be ours.
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "MODE"}, {"name": "MODE"}]);
    web["spec"]["minReadySeconds"] = 0.into();
    let change = async {
        fleet.deliver("app", &[&web]).await?;
        restart_writes_nothing(&fleet, "app").await
    };
    tokio::select! {
        ended = serve(port.address(), authority.server()?, conflicts) => ended?,
        changed = change => changed?,
    }
    assert!(second_writes.load(Ordering::Relaxed) > CONFLICTS);
    plane.delete(&hook).await
}
