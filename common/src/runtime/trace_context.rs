//! Carries a trace from one task or program to the next, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the header.
pub const TRACEPARENT: &str = "traceparent";

/// What makes another span a child of this one. None if this program exports no traces.
pub fn traceparent(span: &Span) -> Option<String> {
    if span.is_disabled() {
        return None;
    }
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(TRACEPARENT)
}

/// Makes `span`, which must not have been entered yet, a child of the span that `traceparent`
/// names. With an empty or malformed one it keeps the parent that it has.
pub fn continue_trace(span: &Span, traceparent: &str) {
    if span.is_disabled() || traceparent.is_empty() {
        return;
    }
    let headers = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    let empty = opentelemetry::Context::new();
    let parent = TraceContextPropagator::new().extract_with_context(&empty, &headers);
    if parent.span().span_context().is_valid() {
        // This fails for a span that is only logged, which has no trace to join.
        let _ = span.set_parent(parent);
    }
}

/// Marks a span that has the field `otel.status_code`. It takes no message, which could quote a Secret.
pub fn mark_failed(span: &Span) {
    span.record("otel.status_code", "error");
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

    fn traceparent_of_child(parent: &str) -> String {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            let span = tracing::debug_span!("child");
            continue_trace(&span, parent);
            traceparent(&span).unwrap()
        })
    }

    #[test]
    fn a_child_keeps_its_parents_trace_and_sampling() {
        for flags in ["01", "00"] {
            let child = traceparent_of_child(&format!("00-{TRACE}-b7ad6b7169203331-{flags}"));
            assert!(child.starts_with(&format!("00-{TRACE}-")), "{child}");
            assert!(child.ends_with(flags), "{child}");
            assert!(!child.contains("b7ad6b7169203331"), "{child}");
        }
    }

    #[test]
    fn a_malformed_parent_starts_a_trace_of_its_own() {
        let child = traceparent_of_child(&format!("00-{TRACE}-nonsense"));
        assert!(!child.contains(TRACE), "{child}");
    }
}
