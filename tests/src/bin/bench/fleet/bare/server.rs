//! The bare transport's server: it welcomes agents, sends them a payload on request, and answers
//! their reports.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use futures::{StreamExt, stream};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::sync::{Notify, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, body::Body, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;
use towline_common::{
    model::bundle::PackedBundle,
    runtime::net::{parse_certificates, provider},
};
use towline_tests::prelude::*;

#[derive(clap::Args)]
pub(crate) struct Role {
    #[arg(long, hide = true, requires = "bare_address")]
    bare_folder: Option<PathBuf>,
    #[arg(long, hide = true)]
    bare_address: Option<SocketAddr>,
}

type Outbound<T> = mpsc::Sender<Result<T, Status>>;

#[derive(Default)]
struct Server {
    sessions: Mutex<Vec<Outbound<v1::SyncWorkResponse>>>,
    sequence: AtomicU64,
    unanswered: AtomicUsize,
    all_answered: Notify,
}

impl Role {
    /// Set in a server's process.
    pub(crate) fn serve(&self) -> Option<impl Future<Output = Result<()>>> {
        Some(serve(self.bare_folder.clone()?, self.bare_address?))
    }
}

async fn serve(folder: PathBuf, address: SocketAddr) -> Result<()> {
    let read = |name| std::fs::read_to_string(folder.join(name));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(parse_certificates(&read("ca")?)?);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?,
        )
        .with_single_cert(
            parse_certificates(&read("certificate")?)?,
            PrivateKeyDer::from_pem_slice(read("key")?.as_bytes())?,
        )?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.send_tls13_tickets = 0;
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let server = Arc::new(Server::default());
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(8192)?;
    println!("listening");
    loop {
        let (socket, _) = listener.accept().await?;
        let tls = tls.clone();
        let server = server.clone();
        tokio::spawn(async move {
            socket.set_nodelay(true)?;
            let ended = CancellationToken::new();
            let route = |request| server.clone().route(request, ended.clone());
            let stream = TokioIo::new(tls.accept(socket).await?);
            let served = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(stream, hyper::service::service_fn(route));
            anyhow::Ok(ended.run_until_cancelled(served).await.transpose()?)
        });
    }
}

/// Answers a two-way stream: `feed` gets both ends, in a task of its own.
async fn two_way<In, Out, F>(
    request: http::Request<hyper::body::Incoming>,
    feed: impl FnOnce(Streaming<In>, Outbound<Out>) -> F + Send,
) -> http::Response<Body>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
    F: Future<Output = Option<()>> + Send + 'static,
{
    let mut feed = Some(feed);
    let call = service_fn(|request: Request<Streaming<In>>| {
        let (sender, receiver) = mpsc::channel(2);
        if let Some(feed) = feed.take() {
            tokio::spawn(feed(request.into_inner(), sender));
        }
        std::future::ready(Ok(Response::new(ReceiverStream::new(receiver))))
    });
    Grpc::new(ProstCodec::default())
        .streaming(call, request)
        .await
}

impl Server {
    /// `ended` closes the connection. An agent leaves its other streams open when it ends its
    /// reports, and expects the server to end those.
    async fn route(
        self: Arc<Self>,
        request: http::Request<hyper::body::Incoming>,
        ended: CancellationToken,
    ) -> Result<http::Response<Body>, Infallible> {
        Ok(match request.uri().path().rsplit('/').next() {
            Some("SyncWork") => {
                two_way(request, |inbound, outbound| self.sync(inbound, outbound)).await
            }
            Some("ReportStatus") => {
                let answer = |inbound, outbound| async move {
                    let _closes = ended.drop_guard();
                    self.answer(inbound, outbound).await
                };
                two_way(request, answer).await
            }
            Some("SyncServices") => two_way(request, services).await,
            _ => two_way(request, |inbound, outbound| self.drive(inbound, outbound)).await,
        })
    }

    async fn sync(
        self: Arc<Self>,
        mut inbound: Streaming<v1::SyncWorkRequest>,
        outbound: Outbound<v1::SyncWorkResponse>,
    ) -> Option<()> {
        while !inbound.message().await.ok()??.held_complete {}
        outbound
            .send(Ok(v1::SyncWorkResponse {
                welcome: Some(Default::default()),
                ..Default::default()
            }))
            .await
            .ok()?;
        outbound
            .send(Ok(v1::SyncWorkResponse {
                directives_complete: true,
                ..Default::default()
            }))
            .await
            .ok()?;
        self.sessions.lock().push(outbound);
        inbound.message().await.ok().map(drop)
    }

    async fn answer(
        self: Arc<Self>,
        mut inbound: Streaming<v1::ReportStatusRequest>,
        outbound: Outbound<v1::ReportStatusResponse>,
    ) -> Option<()> {
        // An agent may report on the latest Work again, and counts once.
        let mut counted = 0;
        loop {
            let report = inbound.message().await.ok()??;
            outbound.send(Ok(Default::default())).await.ok()?;
            let latest = self.sequence.load(Ordering::Relaxed);
            if counted == latest || !report.works.iter().any(|work| work.sequence == latest) {
                continue;
            }
            counted = latest;
            if self.unanswered.fetch_sub(1, Ordering::Relaxed) == 1 {
                self.all_answered.notify_one();
            }
        }
    }

    /// Sends the Work to as many agents as `expected_version` says, or else to all. Answers once
    /// they have reported on it.
    async fn drive(
        self: Arc<Self>,
        mut inbound: Streaming<v1::ApplyWorkRequest>,
        outbound: Outbound<v1::ApplyWorkResponse>,
    ) -> Option<()> {
        let request = inbound.message().await.ok()??;
        let mut sessions = self.sessions.lock().clone();
        sessions.retain(|session| !session.is_closed());
        if let Ok(reached) = request.expected_version.parse() {
            sessions.truncate(reached);
        }
        self.unanswered.store(sessions.len(), Ordering::Relaxed);
        let messages = self.messages(request.work?);
        let send = |session: Outbound<_>| {
            let messages = &messages;
            async move {
                for message in messages {
                    // An agent that has gone shows as an answer that never comes.
                    drop(session.send(Ok(message.clone())).await);
                }
            }
        };
        stream::iter(sessions).for_each_concurrent(None, send).await;
        self.all_answered.notified().await;
        outbound.send(Ok(Default::default())).await.ok()
    }

    fn messages(&self, work: v1::Work) -> Vec<v1::SyncWorkResponse> {
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed) + 1;
        let workspace = "default".to_owned();
        let name = format!("work-{sequence}");
        let bundle = PackedBundle::new(&v1::Bundle {
            spec: work.spec,
            ..Default::default()
        });
        let pieces = bundle.bytes.chunks(32 << 10).map(|piece| {
            let data = bundle.bytes.slice_ref(piece);
            let chunks = vec![v1::Chunk {
                workspace: workspace.clone(),
                name: name.clone(),
                data,
                ..Default::default()
            }];
            v1::SyncWorkResponse {
                chunks,
                ..Default::default()
            }
        });
        let mut messages: Vec<_> = pieces.collect();
        let directive = v1::Directive {
            workspace,
            name,
            sequence,
            revision: 1,
            digest: bundle.digest.to_string(),
            ..Default::default()
        };
        messages[0].directives = vec![directive];
        messages[0].directives_complete = true;
        if let Some(last) = messages.last_mut() {
            last.chunks[0].last = true;
        }
        messages
    }
}

async fn services(
    mut inbound: Streaming<v1::SyncServicesRequest>,
    outbound: Outbound<v1::SyncServicesResponse>,
) -> Option<()> {
    loop {
        inbound.message().await.ok()??;
        outbound
            .send(Ok(v1::SyncServicesResponse {
                complete: true,
                ..Default::default()
            }))
            .await
            .ok()?;
    }
}
