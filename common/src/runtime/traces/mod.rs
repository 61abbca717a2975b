//! Exports spans over OTLP when the standard `OTEL_*` variables ask for it.
//!
//! Spans are made at the debug level, so they cost nothing unless they are exported or logged.
//! Their fields hold names, numbers and fixed words alone. Log events are never exported, as their
//! text may come from a member's API server.

mod exporter;
mod settings;

use std::time::Duration;

pub use exporter::TracesError;
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_sdk::{Resource, error::OTelSdkError, trace::SdkTracerProvider};
use tracing::{Level, Subscriber};
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use self::{exporter::Exporter, settings::ExportSettings};

/// How long a program's exit may wait for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Batches spans on a thread of its own, and drops those for which its bounded queue has no room.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// None unless the environment names a collector. It must not be called on a tokio runtime.
    pub fn from_env() -> Result<Option<Self>, TracesError> {
        let variable = |name: &str| std::env::var(name).ok();
        let Some(settings) = ExportSettings::read(variable)? else {
            return Ok(None);
        };
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(Exporter::new(&settings)?)
            .with_resource(resource())
            .build();
        Ok(Some(Self(provider)))
    }

    /// For a command line, which has no log: only the exporter's own warnings are printed.
    pub fn install_without_log(&self) {
        let warnings = tracing_subscriber::fmt::layer()
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .with_filter(Targets::new().with_target(module_path!(), Level::WARN));
        tracing_subscriber::registry()
            .with(warnings)
            .with(self.layer())
            .init();
    }

    pub(super) fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        // The spans of libraries hold headers and paths.
        let own_spans =
            filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("towline"));
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("towline"))
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_filter(own_spans)
    }

    /// Sends the spans that have ended and still wait.
    pub fn flush(self) -> Result<(), OTelSdkError> {
        self.0.shutdown_with_timeout(FLUSH_TIMEOUT)
    }
}

/// What the environment says of this process. The service is named after the program by default.
fn resource() -> Resource {
    let version = KeyValue::new("service.version", crate::VERSION);
    let mut builder = Resource::builder().with_attribute(version);
    if let Some(name) = Resource::builder().build().get(&Key::new("service.name"))
        && let Some(program) = name.as_str().strip_prefix("unknown_service:")
    {
        builder = builder.with_service_name(program.to_owned());
    }
    builder.build()
}
