//! Raw HTTP to the server of a kubeconfig, for requests that kubectl will not send and answers that
//! it will not leave.

use std::fs;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{Request, Response, Uri, request::Builder};
use http_body_util::{BodyExt, Empty};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::{WebSocketStream, tungstenite::client::IntoClientRequest};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::{Identity, WAIT_TIMEOUT, net::pki::Dialer, objects::text};

#[derive(Clone)]
pub struct Endpoint {
    /// The URL to which paths are added.
    pub server: String,
    pub token: Option<String>,
    ca: String,
    identity: Option<Identity>,
}

/// One HTTP/2 connection. Dropping it closes the socket, whatever is open on it.
pub struct Connection {
    endpoint: Endpoint,
    sender: http2::SendRequest<Empty<Bytes>>,
    _closing: DropGuard,
}

/// Runs a connection's tasks until the token is cancelled. hyper would keep them for as long as any
/// body lives.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl Endpoint {
    pub fn from_kubeconfig(path: &str) -> Result<Self> {
        let yaml = fs::read_to_string(path)?;
        let document = towline_common::model::manifest::documents(&yaml)
            .next()
            .context("the kubeconfig is empty")?;
        let config = document.map_err(|error| anyhow!("{error}"))?.value;
        let cluster = &config["clusters"][0]["cluster"];
        let user = &config["users"][0]["user"];
        let decode =
            |value: &Value| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(text(value))?)?);
        let certificate = decode(&user["client-certificate-data"])?;
        let key = decode(&user["client-key-data"])?;
        Ok(Self {
            server: text(&cluster["server"]).into(),
            token: user["token"].as_str().map(Into::into),
            ca: decode(&cluster["certificate-authority-data"])?,
            identity: (!key.is_empty()).then_some(Identity { certificate, key }),
        })
    }

    /// A GET with the kubeconfig's token.
    pub fn request(&self, path: &str) -> Builder {
        let request = Request::get(format!("{}{path}", self.server));
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// The status code and the body.
    pub async fn send(&self, request: Builder) -> Result<(u16, String)> {
        let response = self.exchange(request).await?;
        Ok((response.status().as_u16(), response.into_body()))
    }

    /// Sends a request over HTTP/1.1, on a connection of its own. It follows no redirect.
    pub async fn exchange(&self, request: Builder) -> Result<Response<String>> {
        let (mut sender, driver) =
            http1::handshake(TokioIo::new(self.dial("http/1.1").await?)).await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let request = request
            .header("host", self.authority()?)
            .body(Empty::<Bytes>::new())?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok(Response::from_parts(
                head,
                String::from_utf8(body.collect().await?.to_bytes().into())?,
            ))
        };
        timeout(WAIT_TIMEOUT, exchange).await?
    }

    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        self.send(self.request(path)).await
    }

    /// With the windows of kubectl's HTTP/2.
    pub async fn connect(&self) -> Result<Connection> {
        let tasks = Tasks(CancellationToken::new());
        let (sender, driver) = http2::Builder::new(tasks.clone())
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(1 << 30)
            .max_frame_size(1 << 20)
            .handshake(TokioIo::new(self.dial("h2").await?))
            .await?;
        tasks.execute(driver);
        Ok(Connection {
            endpoint: self.clone(),
            sender,
            _closing: tasks.0.drop_guard(),
        })
    }

    pub async fn websocket(&self, path: &str) -> Result<WebSocketStream<TlsStream<TcpStream>>> {
        let mut request =
            format!("{}{path}", self.server.replacen("https", "wss", 1)).into_client_request()?;
        request.headers_mut().extend(
            self.request(path)
                .headers_ref()
                .cloned()
                .unwrap_or_default(),
        );
        // The API server refuses a WebSocket that has none.
        request
            .headers_mut()
            .insert("origin", "https://localhost".parse()?);
        Ok(timeout(
            WAIT_TIMEOUT,
            tokio_tungstenite::client_async(request, self.dial("http/1.1").await?),
        )
        .await??
        .0)
    }

    fn authority(&self) -> Result<String> {
        Ok(self
            .server
            .parse::<Uri>()?
            .authority()
            .context("the server has no host")?
            .to_string())
    }

    async fn dial(&self, protocol: &str) -> Result<TlsStream<TcpStream>> {
        Ok(Dialer::new(
            self.authority()?.parse()?,
            &self.ca,
            self.identity.as_ref(),
            protocol,
        )?
        .dial()
        .await?)
    }
}

impl Connection {
    /// Starts a GET that must succeed, and returns its body unread.
    pub async fn open(&self, path: &str) -> Result<Incoming> {
        let request = self.endpoint.request(path).body(Empty::new())?;
        let response: Response<Incoming> =
            timeout(WAIT_TIMEOUT, self.sender.clone().send_request(request)).await??;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let body = body.collect().await?.to_bytes();
            anyhow::bail!(
                "{path}: {}: {}",
                head.status,
                String::from_utf8_lossy(&body)
            );
        }
        Ok(body)
    }
}

/// Reads a body to its end, and returns its length.
pub async fn drain(mut body: Incoming) -> Result<usize> {
    let mut length = 0;
    while let Some(frame) = timeout(WAIT_TIMEOUT, body.frame()).await? {
        length += frame?.data_ref().map_or(0, Bytes::len);
    }
    Ok(length)
}
