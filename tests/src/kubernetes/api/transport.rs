//! HTTP/1 requests to an API server, over a pool of connections.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{WAIT_TIMEOUT, net::pki::Dialer, sandbox::background};

pub(super) const JSON: &str = "application/json";

pub(super) type Connection = http1::SendRequest<Full<Bytes>>;

/// Its clones share one pool.
#[derive(Clone)]
pub(super) struct Transport(Arc<Pool>);

struct Pool {
    dialer: Dialer,
    idle: Mutex<Vec<Connection>>,
}

impl Transport {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self(Arc::new(Pool {
            dialer,
            idle: Mutex::default(),
        }))
    }

    /// Sends a request and reads its whole answer.
    pub(super) async fn request(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes)> {
        let transport = self.clone();
        let owned_path = path.to_owned();
        let media = media.to_owned();
        // A socket dies with the runtime that opened it, and tests with different runtimes share
        // these.
        let exchange = background().spawn(with_timeout(async move {
            let (response, connection) = transport.send(method, &owned_path, &media, body).await?;
            let status = response.status();
            let body = response.into_body().collect().await?.to_bytes();
            transport.0.idle.lock().push(connection);
            Ok((status, body))
        }));
        exchange
            .await?
            .with_context(|| format!("no answer to {path}"))
    }

    /// Starts a GET whose answer is a stream. Its connection does not return to the pool.
    pub(super) async fn open_stream(
        &self,
        path: String,
    ) -> Result<(Response<Incoming>, Connection)> {
        let transport = self.clone();
        let opening = async move { transport.send(Method::GET, &path, JSON, Bytes::new()).await };
        background().spawn(with_timeout(opening)).await?
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<(Response<Incoming>, Connection)> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("host", self.0.dialer.address().to_string())
            .header("content-type", content_type)
            .body(Full::new(body))?;
        let mut connection = self.connection().await?;
        Ok((connection.send_request(request).await?, connection))
    }

    async fn connection(&self) -> Result<Connection> {
        loop {
            let Some(mut idle) = self.0.idle.lock().pop() else {
                break;
            };
            if idle.ready().await.is_ok() {
                return Ok(idle);
            }
        }
        let (connection, driver) =
            http1::handshake(TokioIo::new(self.0.dialer.dial().await?)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

async fn with_timeout<T>(exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(WAIT_TIMEOUT, exchange)
        .await
        .context("the API server took too long")?
}
