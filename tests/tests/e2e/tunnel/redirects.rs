//! A member's redirects, which kubectl would follow with its token.

use std::fs;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use towline_tests::prelude::*;

use super::{User, is_status};

async fn redirect(request: Request<Incoming>) -> http::Result<Response<Empty<Bytes>>> {
    Response::builder()
        .status(307)
        .header("location", &request.headers()["lead-to"])
        .body(Empty::new())
}

/// Redirects each request to the value of its header `lead-to`.
async fn misdirect(listener: TcpListener) {
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(redirect)),
        );
    }
}

#[tokio::test]
async fn a_redirect_stays_on_its_cluster_or_is_refused() -> Result<()> {
    let plane = ControlPlane::shared(0).await?;
    let broker = Broker::start().await?;
    let name = unique("agent");
    let kubeconfig = plane.admin_kubeconfig(&name)?;
    let agent = Agent::builder(&broker, &plane, "eu-1")
        .kubeconfig(&name, &kubeconfig)
        .join()
        .await?;
    let fleet = Fleet::of(broker, vec![agent]).await?;

    // The tunnel reads the kubeconfig at its first request, and so gets the stub for an API server.
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let stub = listener.local_addr()?;
    tokio::spawn(misdirect(listener));
    let mut config: Value = serde_json::from_str(&fs::read_to_string(&kubeconfig)?)?;
    config["clusters"][0]["cluster"]["server"] = format!("http://{stub}").into();
    fs::write(&kubeconfig, config.to_string())?;

    let endpoint = User::editor(&fleet).await?.endpoint()?;
    let led_to = |target: &str| endpoint.request("/version").header("lead-to", target);
    for away in [
        &*format!("http://{stub}/"),
        &format!("//{stub}/"),
        "/../us-1/api",
        "/%2e%2e/us-1/api",
        "../us-1",
    ] {
        is_status(endpoint.send(led_to(away)).await?, 502, "redirect")?;
    }
    for path in ["/openapi/v3/api/v1?hash=1", "/clusters/default/us-1/api"] {
        let answer = endpoint.exchange(led_to(path)).await?;
        assert_eq!(
            answer.headers()["location"],
            format!("/clusters/default/eu-1{path}")
        );
    }
    Ok(())
}
