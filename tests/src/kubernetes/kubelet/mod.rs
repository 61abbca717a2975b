//! A stub kubelet, to which a real API server passes logs, exec, attach and port-forward for one pod.
//!
//! Its container knows `cat`, `sleep` and the two `tar` commands of `kubectl cp`. Attaching is like `cat`, and every
//! port echoes.

mod streams;

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, Authority, Options, objects::object, sandbox::unique};

pub const POD: &str = "app";

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// It stops when dropped.
pub struct Kubelet {
    container: Container,
    _server: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Container {
    log: watch::Sender<String>,
    archive: Arc<Mutex<Vec<u8>>>,
    /// Each upgraded connection holds a receiver, to be counted.
    streams: watch::Sender<()>,
}

impl Kubelet {
    /// What the API server needs, so that an exec reaches the stub as the WebSocket that kubectl opened.
    pub fn api_server_options() -> Options {
        Options::new().args(["--feature-gates=TranslateStreamCloseWebsocketRequests=false"])
    }

    /// Registers a node, and runs the pod [`POD`] on it.
    pub async fn start(api: &Api, namespace: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let name = unique("stub");
        let node = api.apply(&object("v1", "Node", "", &name)).await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
        });
        api.patch_status(&node, status).await?;
        let mut pod = object("v1", "Pod", namespace, POD);
        pod["spec"] =
            json!({"nodeName": name, "containers": [{"name": POD, "image": "example.invalid/app", "stdin": true}]});
        api.apply(&pod).await?;
        api.patch_status(&pod, json!({"phase": "Running"})).await?;

        let container = Container::default();
        let server = tokio::spawn(serve(listener, tls()?, container.clone()));
        Ok(Self { container, _server: AbortOnDropHandle::new(server) })
    }

    /// Adds a line to the container's log.
    pub fn log(&self, line: &str) {
        self.container.log.send_modify(|log| log.extend([line, "\n"]));
    }

    /// The logs being followed, and the upgraded connections.
    pub fn open_streams(&self) -> usize {
        self.container.log.receiver_count() + self.container.streams.receiver_count()
    }
}

/// The API server checks no kubelet's certificate unless it is told to.
fn tls() -> Result<TlsAcceptor> {
    let identity = Authority::new("kubelet")?.server()?;
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let config = ServerConfig::builder_with_provider(towline_common::net::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
    Ok(Arc::new(config).into())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, container: Container) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let (tls, container) = (tls.clone(), container.clone());
        connections.spawn(async move {
            let service = service_fn(|request| std::future::ready(container.answer(request)));
            let stream = TokioIo::new(tls.accept(socket).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).with_upgrades().await?)
        });
    }
}

impl Container {
    fn answer(&self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let uri = request.uri().clone();
        let values = |key: &'static str| {
            uri.query().unwrap_or_default().split('&').filter_map(move |pair| pair.strip_prefix(key))
        };
        let switching =
            Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(header::CONNECTION, "Upgrade");
        let (connection, open) = (hyper::upgrade::on(&mut request), self.streams.subscribe());
        let response = match uri.path().split('/').nth(1) {
            Some("containerLogs") => return Ok(Response::new(self.read_log(values("follow=").eq(["true"])))),
            Some("exec" | "attach") => {
                let key = request.headers().get(header::SEC_WEBSOCKET_KEY).context("this is not a WebSocket")?;
                let (words, archive) = (values("command=").map(Into::into).collect(), self.archive.clone());
                tokio::spawn(async move {
                    let _open = open;
                    streams::command(connection.await?, words, archive).await
                });
                switching
                    .header(header::UPGRADE, "websocket")
                    .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
                    .header(header::SEC_WEBSOCKET_PROTOCOL, "v5.channel.k8s.io")
            }
            Some("portForward") => {
                tokio::spawn(async move {
                    let _open = open;
                    streams::echo_ports(connection.await?).await
                });
                switching.header(header::UPGRADE, "SPDY/3.1").header("x-stream-protocol-version", "portforward.k8s.io")
            }
            _ => Response::builder().status(StatusCode::NOT_FOUND),
        };
        Ok(response.body(Empty::new().boxed_unsync())?)
    }

    fn read_log(&self, follows: bool) -> Body {
        let mut log = self.log.subscribe();
        log.mark_changed();
        let additions = stream::unfold((log, 0), async |(mut log, sent)| {
            log.changed().await.ok()?;
            let text = log.borrow_and_update().clone();
            Some((Ok(Frame::data(Bytes::from(text[sent..].to_owned()))), (log, text.len())))
        });
        StreamBody::new(additions.take(if follows { usize::MAX } else { 1 })).boxed_unsync()
    }
}
