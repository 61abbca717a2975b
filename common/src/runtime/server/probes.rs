//! Serves /healthz, /readyz and /metrics over plain HTTP.

use std::{io, net::SocketAddr, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::any,
};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::monitor::Monitor;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves until the handle is dropped.
pub(super) async fn serve(
    monitor: Monitor,
    address: SocketAddr,
) -> io::Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics and probes");
    let router = Router::new()
        .route("/healthz", any("ok\n"))
        .route("/readyz", any(readiness))
        .route("/metrics", any(metrics))
        .fallback((StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"))
        .with_state(monitor);
    Ok(AbortOnDropHandle::new(tokio::spawn(accept(
        listener, router,
    ))))
}

/// This port takes no credential, and `axum::serve` bounds neither the number of connections nor
/// their time.
async fn accept(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service);
        connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
    }
}

async fn readiness(State(monitor): State<Monitor>) -> Response {
    let blockers = monitor.describe_blockers();
    if blockers.is_empty() {
        "ok\n".into_response()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, blockers).into_response()
    }
}

async fn metrics(State(monitor): State<Monitor>) -> Response {
    match monitor.encode_metrics() {
        Ok(text) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
