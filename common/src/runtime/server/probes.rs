//! Metrics, and readiness as a set of named blockers.

use std::{
    collections::BTreeMap, convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus_client::registry::{Metric, Registry};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 64;

#[derive(Clone, Default)]
pub struct Monitor {
    blockers: Arc<Mutex<BTreeMap<&'static str, String>>>,
    registry: Arc<Mutex<Registry>>,
}

impl Monitor {
    /// Returns whether this is news, so that a caller can log a reason once and retry quietly.
    pub fn block(&self, name: &'static str, reason: impl Into<String>) -> bool {
        let reason = reason.into();
        self.blockers.lock().insert(name, reason.clone()) != Some(reason)
    }

    /// Returns whether it had been blocked.
    pub fn unblock(&self, name: &'static str) -> bool {
        self.blockers.lock().remove(name).is_some()
    }

    pub fn blocker(&self, name: &str) -> Option<String> {
        self.blockers.lock().get(name).cloned()
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.lock().is_empty()
    }

    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.registry
            .lock()
            .register(format!("towline_{name}"), help, metric.clone());
        metric
    }

    pub fn collector(&self, collector: impl prometheus_client::collector::Collector) {
        self.registry.lock().register_collector(Box::new(collector));
    }

    pub(super) async fn serve(&self, address: SocketAddr) -> io::Result<AbortOnDropHandle<()>> {
        let listener = TcpListener::bind(address).await?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics and probes");
        let monitor = self.clone();
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                while connections.try_join_next().is_some() {}
                if connections.len() >= MAX_CONNECTIONS {
                    connections.join_next().await;
                }
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let monitor = monitor.clone();
                let service = service_fn(move |request| {
                    std::future::ready(Ok::<_, Infallible>(monitor.answer(request.uri().path())))
                });
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(socket), service);
                connections.spawn(tokio::time::timeout(Duration::from_secs(5), connection));
            }
        })))
    }

    fn answer(&self, path: &str) -> Response<Full<Bytes>> {
        let mut content_type = "text/plain; charset=utf-8";
        let (status, body) = match path {
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match self
                .blockers
                .lock()
                .iter()
                .map(|(name, reason)| format!("{name}: {reason}\n"))
                .collect::<String>()
            {
                blockers if blockers.is_empty() => (StatusCode::OK, "ok\n".into()),
                blockers => (StatusCode::SERVICE_UNAVAILABLE, blockers),
            },
            "/metrics" => {
                content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                let mut text = String::new();
                let encoded =
                    prometheus_client::encoding::text::encode(&mut text, &self.registry.lock());
                (
                    if encoded.is_ok() {
                        StatusCode::OK
                    } else {
                        StatusCode::INTERNAL_SERVER_ERROR
                    },
                    text,
                )
            }
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /healthz or /readyz\n".into(),
            ),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
        response
    }
}
