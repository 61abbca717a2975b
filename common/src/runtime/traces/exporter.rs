//! Sends batches of spans to a collector, by gRPC or HTTP.

use std::{
    io,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{ExporterBuildError, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Runtime;
use tonic::transport::ClientTlsConfig;

use super::settings::{ExportSettings, Protocol, SettingsError};
use crate::{
    model::text::clip,
    runtime::{
        files,
        net::{TrustError, parse_certificates, provider, root_store, system_roots},
    },
};

/// Why the export cannot start. A program goes on without traces.
#[derive(Debug, thiserror::Error)]
pub enum TracesError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("the OTLP certificate {}: {cause}", path.display())]
    CaFile { path: PathBuf, cause: io::Error },
    #[error("the OTLP certificate: {0}")]
    Tls(#[from] TrustError),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
    #[error("cannot start the exporter's thread: {0}")]
    Runtime(io::Error),
}

#[derive(Debug)]
pub(super) struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// The SDK calls from a plain thread, and also after the program's own runtime has ended.
    runtime: Runtime,
    is_failing: AtomicBool,
}

impl Exporter {
    pub(super) fn new(settings: &ExportSettings) -> Result<Self, TracesError> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("otlp")
            .enable_all()
            .build()
            .map_err(TracesError::Runtime)?;
        let otlp = {
            let _inside = runtime.enter();
            build_otlp(settings)?
        };
        Ok(Self {
            otlp,
            runtime,
            is_failing: AtomicBool::new(false),
        })
    }
}

fn build_otlp(settings: &ExportSettings) -> Result<opentelemetry_otlp::SpanExporter, TracesError> {
    let roots = trusted_roots(settings)?;
    let builder = opentelemetry_otlp::SpanExporter::builder();
    match settings.protocol {
        Protocol::Grpc => {
            let tls = ClientTlsConfig::new().trust_anchors(roots.roots);
            Ok(builder.with_tonic().with_tls_config(tls).build()?)
        }
        Protocol::HttpProtobuf => {
            let tls = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(TrustError::Setup)?
                .with_root_certificates(roots)
                .with_no_client_auth();
            let connector = HttpsConnectorBuilder::new()
                .with_tls_config(tls)
                .https_or_http()
                .enable_http1()
                .build();
            let client = HyperClient::new(connector, settings.timeout, None);
            Ok(builder.with_http().with_http_client(client).build()?)
        }
    }
}

fn trusted_roots(settings: &ExportSettings) -> Result<RootCertStore, TracesError> {
    let Some(path) = &settings.ca_file else {
        return Ok(system_roots());
    };
    let pem = files::read_text(path).map_err(|cause| TracesError::CaFile {
        path: path.clone(),
        cause,
    })?;
    Ok(root_store(parse_certificates(&pem)?)?)
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.runtime.block_on(self.otlp.export(batch));
        let was_failing = self.is_failing.swap(outcome.is_err(), Ordering::Relaxed);
        match &outcome {
            Err(error) if !was_failing => {
                tracing::warn!("cannot export traces: {}", clip(&error.to_string(), 300));
            }
            Ok(()) if was_failing => tracing::info!("exporting traces again"),
            _ => {}
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
