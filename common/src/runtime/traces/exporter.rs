//! Sends batches of spans to a collector, by gRPC or HTTP.

use std::{
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{ExporterBuildError, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Runtime;
use tonic::transport::{ClientTlsConfig, Identity};

use super::settings::{ExportSettings, Protocol, SettingsError};
use crate::{
    model::text::clip,
    runtime::{
        files,
        net::{TlsSetupError, parse_certificates, parse_key, provider, root_store, system_roots},
    },
};

/// Why the export cannot start. A program goes on without traces.
#[derive(Debug, thiserror::Error)]
pub enum TracesError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("an OTLP client certificate and its key must be given together")]
    HalfAnIdentity,
    #[error("the OTLP certificates: {0}")]
    Tls(#[from] TlsSetupError),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
    #[error("cannot start the exporter's thread: {0}")]
    Runtime(io::Error),
}

#[derive(Debug)]
pub(super) struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// The SDK calls from a plain thread, and also after the program's own runtime has ended.
    /// None only while it is dropped.
    runtime: Option<Runtime>,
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
            runtime: Some(runtime),
            is_failing: AtomicBool::new(false),
        })
    }
}

impl Drop for Exporter {
    /// A name lookup that hangs must not hold up the exit.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Both in PEM.
struct ClientIdentity {
    certificate: String,
    key: String,
}

fn build_otlp(settings: &ExportSettings) -> Result<opentelemetry_otlp::SpanExporter, TracesError> {
    let roots = match &settings.ca_file {
        Some(path) => root_store(parse_certificates(&read(path)?)?)?,
        None => system_roots(),
    };
    let identity = match (&settings.client_certificate_file, &settings.client_key_file) {
        (Some(certificate), Some(key)) => Some(ClientIdentity {
            certificate: read(certificate)?,
            key: read(key)?,
        }),
        (None, None) => None,
        _ => return Err(TracesError::HalfAnIdentity),
    };
    let builder = opentelemetry_otlp::SpanExporter::builder();
    match settings.protocol {
        Protocol::Grpc => {
            let mut tls = ClientTlsConfig::new().trust_anchors(roots.roots);
            if let Some(ClientIdentity { certificate, key }) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            Ok(builder.with_tonic().with_tls_config(tls).build()?)
        }
        Protocol::HttpProtobuf => {
            let connector = HttpsConnectorBuilder::new()
                .with_tls_config(https_config(roots, identity)?)
                .https_or_http()
                .enable_http1()
                .build();
            let client = HyperClient::new(connector, settings.timeout, None);
            Ok(builder.with_http().with_http_client(client).build()?)
        }
    }
}

fn https_config(
    roots: RootCertStore,
    identity: Option<ClientIdentity>,
) -> Result<ClientConfig, TlsSetupError> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(TlsSetupError::Setup)?
        .with_root_certificates(roots);
    let Some(ClientIdentity { certificate, key }) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    builder
        .with_client_auth_cert(parse_certificates(&certificate)?, parse_key(&key)?)
        .map_err(TlsSetupError::Setup)
}

fn read(path: &Path) -> Result<String, TracesError> {
    files::read_text(path).map_err(|cause| TracesError::File {
        path: path.into(),
        cause,
    })
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let runtime = self.runtime.as_ref().ok_or(OTelSdkError::AlreadyShutdown)?;
        let outcome = runtime.block_on(self.otlp.export(batch));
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
