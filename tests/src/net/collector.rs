//! An OTLP receiver that keeps the spans it is sent, by gRPC or HTTP.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use axum::{Router, extract::State, routing::post};
use bytes::Bytes;
use http::StatusCode;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{pki::Identity, port::Port};

const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

/// Ids are in hexadecimal.
#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace: String,
    pub id: String,
    /// Empty for the root of a trace.
    pub parent: String,
    pub attributes: BTreeMap<String, String>,
    pub has_failed: bool,
}

pub struct Collector {
    port: Port,
    scheme: &'static str,
    received: Received,
    _server: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<ExportTraceServiceRequest>>>);

impl Collector {
    /// Without an identity it serves no TLS.
    pub async fn start(identity: Option<&Identity>) -> Result<Self> {
        let tls = match identity {
            Some(identity) => Some(identity.acceptor(&["h2", "http/1.1"])?),
            None => None,
        };
        let port = Port::reserve()?;
        let listener = TcpListener::bind(port.address()).await?;
        let received = Received::default();
        let router = Router::new()
            .route("/v1/traces", post(receive))
            .route_service(GRPC_PATH, TraceServiceServer::new(received.clone()))
            .with_state(received.clone());
        Ok(Self {
            port,
            scheme: if tls.is_some() { "https" } else { "http" },
            received,
            _server: AbortOnDropHandle::new(tokio::spawn(accept(listener, tls, router))),
        })
    }

    /// For `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn endpoint(&self) -> String {
        format!("{}://{}", self.scheme, self.port)
    }

    pub fn spans(&self) -> Vec<Span> {
        let requests = self.received.0.lock();
        let mut spans = Vec::new();
        for batch in requests.iter().flat_map(|request| &request.resource_spans) {
            let resource = batch.resource.clone().unwrap_or_default();
            let service = as_text(&resource.attributes).remove("service.name");
            for span in batch.scope_spans.iter().flat_map(|scope| &scope.spans) {
                spans.push(Span {
                    service: service.clone().unwrap_or_default(),
                    name: span.name.clone(),
                    trace: hex::encode(&span.trace_id),
                    id: hex::encode(&span.span_id),
                    parent: hex::encode(&span.parent_span_id),
                    attributes: as_text(&span.attributes),
                    has_failed: span.status.as_ref().is_some_and(|status| status.code == 2),
                });
            }
        }
        spans
    }

    /// Whether `text` stands anywhere in what was received.
    pub fn has_seen(&self, text: &str) -> bool {
        let requests = self.received.0.lock();
        let mut bodies = requests.iter().map(Message::encode_to_vec);
        bodies.any(|body| String::from_utf8_lossy(&body).contains(text))
    }
}

fn as_text(attributes: &[KeyValue]) -> BTreeMap<String, String> {
    let entry = |attribute: &KeyValue| {
        let text = match attribute.value.clone().and_then(|any| any.value) {
            Some(Value::StringValue(text)) => text,
            Some(Value::IntValue(number)) => number.to_string(),
            other => format!("{other:?}"),
        };
        (attribute.key.clone(), text)
    };
    let by_key: BTreeMap<_, _> = attributes.iter().map(entry).collect();
    assert_eq!(
        by_key.len(),
        attributes.len(),
        "OTLP wants each key once: {attributes:?}"
    );
    by_key
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let tls = tls.clone();
        let router = router.clone();
        connections.spawn(async move {
            match tls {
                Some(tls) => serve(tls.accept(socket).await?, router).await,
                None => serve(socket, router).await,
            }
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> Result<(), tower::BoxError> {
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
}

async fn receive(State(received): State<Received>, body: Bytes) -> StatusCode {
    let Ok(request) = ExportTraceServiceRequest::decode(body) else {
        return StatusCode::BAD_REQUEST;
    };
    received.0.lock().push(request);
    StatusCode::OK
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.0.lock().push(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}
